"""The node tests that come with onnx."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

from opdock._tools.testing.comparing import Tolerance, assert_same
from opdock._tools.testing.models import Feeds
from opdock._tools.testing.subject import Subject
from opdock._tools.testing.suite import first_match

_BFLOAT16_RTOL = 2**-6  # two units in the last place, which onnx's own runner allows
_BEYOND_ANY_PROVIDER = {
    # These expect particular random draws, which leaves shapes and types to check.
    r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?": (0.0, 1e9),
    # The function body cannot reach the precision that these ask of the operator.
    r"test_logsoftmax_small_.*_expanded(_ver18)?": (1e-3, 1e-3),
    # This expects float16 roundings inside operators that are worked out in float32.
    r"test_attention_4d_causal_fp16_expanded": (2e-3, 1e-7),
}


@dataclass(frozen=True)
class NodeTest:
    name: str
    model: onnx.ModelProto
    case: TestCase
    is_declared = False

    @property
    def operator(self) -> str:
        """The tests of expanded functions count as one operator."""
        nodes = self.model.graph.node
        return nodes[0].op_type if len(nodes) == 1 else ""

    def examples(self) -> list[tuple[Feeds, list[Any]]]:
        """Feeds, each with the outputs that they must give."""
        names = [declared.name for declared in self.model.graph.input]
        return [(dict(zip(names, _native(given))), _native(wanted)) for given, wanted in self.case.data_sets or ()]

    def offer(self, subject: Subject) -> None:
        subject.offer(self.model, simplify=True)

    def run(self, subject: Subject, tolerance: Tolerance | None) -> None:
        session = subject.open(self.model, simplify=True)
        for feeds, wanted in self.examples():
            for results in subject.results(session, self.model, feeds):
                self.compare(results, wanted, tolerance)

    def compare(self, results: Sequence[Any], wanted: Sequence[Any], tolerance: Tolerance | None = None) -> None:
        rtol, atol = tolerance or first_match(_BEYOND_ANY_PROVIDER, self.name) or (self.case.rtol, self.case.atol)
        for got, want in zip(results, wanted, strict=True):
            coarse = isinstance(want, np.ndarray) and want.dtype.name == "bfloat16"
            assert_same(got, want, max(rtol, _BFLOAT16_RTOL) if coarse else rtol, atol)


@cache
def all_node_tests() -> list[NodeTest]:
    """onnx generates them, which takes about ten seconds."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    return sorted((NodeTest(case.name, case.model, case) for case in cases if case.model), key=lambda test: test.name)


def _native(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [_native(item) for item in value]
    if value is None or isinstance(value, dict):
        return value
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array
