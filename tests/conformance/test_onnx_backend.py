"""onnx's own tests: one node, simple models and the light models that ship with it. Nothing is downloaded."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import DATA_DIR, load_model_tests

import support
from inferred import assert_inference_agrees
from opdock.backend import Backend

with warnings.catch_warnings(action="ignore"):
    NODE_CASES = load_model_tests(kind="node")  # onnx generates them on first use, and keeps them

LOOSER = {
    # These expect particular random draws, which leaves shapes and types to check.
    r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?": {"atol": 1e9},
    # The function body cannot reach the precision that these ask of the operator.
    r"test_logsoftmax_small_.*_expanded(_ver18)?": {"atol": 1e-3},
    # This expects float16 roundings inside operators that we work out in float32.
    r"test_attention_4d_causal_fp16_expanded": {"rtol": 2e-3},
}
TOLERANCES = {
    case.name: limits for pattern, limits in LOOSER.items() for case in NODE_CASES if re.fullmatch(pattern, case.name)
}


class NumpyBackend(Backend):
    @classmethod
    def prepare(cls, model, device="CPU", **kwargs):
        return super().prepare(model, device, providers=["cpu-numpy"], fallback=False)


class Runner(BackendTest):
    @classmethod
    def assert_similar_outputs(cls, ref_outputs, outputs, *arguments, **keywords):
        """onnx takes each tensor of a sequence for a list of outputs, which fails at rank 0."""
        if isinstance(outputs, np.ndarray):
            ref_outputs, outputs = [ref_outputs], [outputs]
        super().assert_similar_outputs(ref_outputs, outputs, *arguments, **keywords)


def suite(backend):
    tests = Runner(backend, __name__, TOLERANCES).exclude("test_gradient_|test_squeezenet_").tests
    for name in [name for name in vars(tests) if name.endswith("_cuda")]:
        delattr(tests, name)
    return tests


TestDefaultProviders = suite(Backend)
TestCpuNumpy = suite(NumpyBackend)


@pytest.fixture(autouse=True, scope="module")
def scratch_for_light_models(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNX_MODELS", str(tmp_path_factory.mktemp("light")))
        yield


@pytest.mark.parametrize("backend", [Backend, NumpyBackend])
def test_squeezenet_agrees_with_onnxruntime_up_to_its_softmax(backend):
    """onnx's test needs 1,000 logits near 1e10 to tie to the last bit, but BLAS rounds some rows differently."""
    proto = onnx.load(Path(DATA_DIR, "light/light_squeezenet.onnx"))
    logits = proto.graph.output[0].name = proto.graph.node.pop().input[0]
    prepared = backend.prepare(proto)
    feeds = {prepared.session.get_inputs()[0].name: np.random.default_rng(0).random((1, 3, 224, 224), np.float32)}
    support.assert_same(prepared.run(feeds)[logits], support.run_peer(proto, feeds)[0])


def native(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def with_constant_arguments(proto, feeds):
    """All tensor inputs but the first become initializers, which gives inference their values."""
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    for declared in list(copy.graph.input[1:]):
        if declared.type.HasField("tensor_type"):
            copy.graph.initializer.append(onnx.numpy_helper.from_array(feeds[declared.name], declared.name))
            copy.graph.input.remove(declared)
    return copy


@pytest.mark.parametrize("case", [case for case in NODE_CASES if "_expanded" not in case.name], ids=lambda c: c.name)
def test_inference_never_contradicts_the_expected_results(case):
    inputs, results = ([native(value) for value in side] for side in case.data_sets[0])
    feeds = {declared.name: value for declared, value in zip(case.model.graph.input, inputs)}
    assert_inference_agrees(with_constant_arguments(case.model, feeds), feeds, results)
