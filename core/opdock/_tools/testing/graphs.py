"""Graphs of several nodes, run several times, for the faults that no single node shows."""

import copy
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.parser

import opdock
from opdock._session.providers import HOST_PROVIDER
from opdock._tools.testing.comparing import Tolerance, assert_same
from opdock._tools.testing.models import Feeds, describe
from opdock._tools.testing.reloading import results_after_reloading
from opdock._tools.testing.subject import Subject, open_alone

_SHAPE = 2, 4, 6, 8
_CHANGING_SHAPES = _SHAPE, (1, 4, 3, 8), (3, 4, 17, 8), (6, 4, 2, 8), _SHAPE
"""The fourth has as many elements as the first."""
_THREADS, _RUNS_EACH = 4, 8
_STEP = 2.0**-4
_TOLERANCE, _QUANTISED_TOLERANCE = (1e-3, 1e-3), (0, 4 * _STEP)

_QUANTISED = """{y}q = QuantizeLinear({x}, step, zero)  {y}d = DequantizeLinear({y}q, step, zero)
    {y}w = DequantizeLinear(%s, fine)  {y}p = %s({y}d, {y}w)
    {y}r = QuantizeLinear({y}p, step, zero)  {y} = DequantizeLinear({y}r, step, zero)"""
_UNARY = "Abs", "Erf", "HardSigmoid", "Identity", "LeakyRelu", "Neg", "Relu", "Sigmoid", "Softmax", "Tanh"
_LAYERS = {
    **{name: f"{{y}} = {name}({{x}})" for name in _UNARY},
    **{name: f"{{y}} = {name}({{x}}, row)" for name in ("Add", "LayerNormalization", "Max", "Mul", "Sub")},
    **{
        name: f"{{y}} = {name}<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>({{x}})"
        for name in ("AveragePool", "MaxPool")
    },
    "Conv": "{y} = Conv<pads = [1, 1, 1, 1]>({x}, filters)",
    "Conv-quantised": _QUANTISED % ("byte_filters", "Conv"),
    "MatMul": "{y} = MatMul({x}, matrix)",
    "MatMul-quantised": _QUANTISED % ("byte_matrix", "MatMul"),
    "Reshape": "{y} = Reshape({x}, same)",
    "Transpose": "{y}t = Transpose({x})  {y} = Transpose({y}t)",
}
"""Each makes `y` from `x`, with the same shape. The name starts with the operator that the provider must take."""


class _Trial(NamedTuple):
    subject: Subject
    session: opdock.InferenceSession
    model: onnx.ModelProto
    tolerance: Tolerance

    def wanted(self, feeds: Sequence[Feeds]) -> list[Any]:
        reference = open_alone(self.model, HOST_PROVIDER, {}, simplify=False)
        return [reference.run(None, each) for each in feeds]

    def compare(self, got: Any, wanted: Any, fault: str) -> None:
        try:
            assert_same(got, wanted, *self.tolerance)
        except AssertionError as error:
            raise AssertionError(f"{self.subject.name} {fault}.{error}") from None


def _values_read_twice(trial: _Trial) -> None:
    (wanted,) = trial.wanted([feeds := _feeds(0)])
    for results in trial.subject.results(trial.session, trial.model, feeds):
        trial.compare(results, wanted, "is wrong where several nodes read one value, so it may compute in place")


def _changing_shapes(trial: _Trial) -> None:
    feeds = [_feeds(seed, shape) for seed, shape in enumerate(_CHANGING_SHAPES)]
    for each, wanted in zip(feeds, trial.wanted(feeds)):
        trial.compare(trial.session.run(None, each), wanted, f"is wrong as shapes change, at {each['x'].shape}")


def _outputs_kept(trial: _Trial) -> None:
    feeds = [_feeds(seed) for seed in range(3)]
    wanted, kept = trial.wanted(feeds), []
    for each, right in zip(feeds, wanted):
        kept.append(trial.session.run(None, each))
        trial.compare(kept[-1], right, "is wrong in a later run, or has outputs that share memory")
    trial.compare(kept, wanted, "changed an earlier run's outputs, which belong to the caller")
    for output in (output for results in kept for output in results):
        output.fill(np.nan)
    trial.compare(trial.session.run(None, feeds[0]), wanted[0], "is wrong once the caller has written to its outputs")


def _threads(trial: _Trial) -> None:
    feeds = [_feeds(seed) for seed in range(_THREADS)]
    wanted, fault = trial.wanted(feeds), "is wrong when runs overlap, so it may keep a run's state in its executable"
    stepped = [trial.session.steps(each) for each in feeds]  # these overlap whatever the threads' timing
    while not all([run.advance(0) for run in stepped]):  # noqa: C419  # each must take its step
        pass
    trial.compare([run.outputs for run in stepped], wanted, fault)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(_THREADS) as pool:
            results = list(pool.map(lambda each: copy.deepcopy(trial.session.run(None, each)), feeds * _RUNS_EACH))
    finally:
        sys.setswitchinterval(interval)
    trial.compare(results, wanted * _RUNS_EACH, fault)


def _saved_and_loaded(trial: _Trial) -> None:
    (wanted,) = trial.wanted([feeds := _feeds(0)])
    later = trial.subject.open(trial.model, simplify=False, fallback=True)
    results = results_after_reloading(trial.session._planner, later._planner, feeds)
    trial.compare(results, wanted, "is wrong once its work has been saved and loaded")


class _Scenario(NamedTuple):
    play: Callable[[_Trial], None]
    outputs: str
    dims: Sequence[Any] = _SHAPE


_SCENARIOS = {
    "residual": _Scenario(_values_read_twice, "y"),
    "shapes": _Scenario(_changing_shapes, "y", ("batch", 4, "height", 8)),
    "outputs": _Scenario(_outputs_kept, "a, b, c"),
    "threads": _Scenario(_threads, "y"),
    "saved": _Scenario(_saved_and_loaded, "y"),
}


@dataclass(frozen=True)
class GraphTest:
    """Three layers of one kind. The Adds that join them fall back if the provider has none."""

    scenario: str
    layer: str
    is_declared = False

    @property
    def name(self) -> str:
        return f"{self.scenario}-{self.layer}"

    @property
    def operator(self) -> str:
        return self.layer.partition("-")[0]

    def offer(self, subject: Subject) -> None:
        subject.offer(self._model(), simplify=False, op_type=self.operator, fallback=True)

    def run(self, subject: Subject, tolerance: Tolerance | None) -> None:
        model = self._model()
        session = subject.open(model, simplify=False, op_type=self.operator, fallback=True)
        limits = tolerance or (_TOLERANCE if self.layer == self.operator else _QUANTISED_TOLERANCE)
        try:
            _SCENARIOS[self.scenario].play(_Trial(subject, session, model, limits))
            subject.check_compiled(session)
        except Exception as error:
            error.add_note(f"The model was:\n{describe(model)}")
            raise

    def _model(self) -> onnx.ModelProto:
        scenario, layer = _SCENARIOS[self.scenario], _LAYERS[self.layer].format
        model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
            layers (float[{", ".join(map(str, scenario.dims))}] x) => ({scenario.outputs}) {{
                {layer(x="x", y="a")}  {layer(x="a", y="b")}  {layer(x="x", y="c")}
                inner = Add(b, a)  outer = Add(c, x)  both = Add(inner, outer)  y = Add(both, b)
            }}""")
        read = {name for node in model.graph.node for name in node.input}
        weights = (onnx.numpy_helper.from_array(array, name) for name, array in _weights().items() if name in read)
        model.graph.initializer.extend(weights)
        return model


def graph_tests() -> list[GraphTest]:
    return [GraphTest(scenario, layer) for scenario in _SCENARIOS for layer in sorted(_LAYERS)]


def _feeds(seed: int, shape: Sequence[int] = _SHAPE) -> Feeds:
    return {"x": np.random.default_rng(seed).standard_normal(shape, np.float32)}


def _weights() -> dict[str, Any]:
    rng = np.random.default_rng(0)
    return {
        "row": rng.standard_normal(8, np.float32),
        "filters": rng.standard_normal((4, 4, 3, 3), np.float32) / 6,
        "matrix": rng.standard_normal((8, 8), np.float32) / 3,
        "byte_filters": rng.integers(-50, 50, (4, 4, 1, 1), np.int8),
        "byte_matrix": rng.integers(-30, 30, (8, 8), np.int8),
        "step": np.array(_STEP, np.float32),
        "fine": np.array(2.0**-7, np.float32),
        "zero": np.array(128, np.uint8),
        "same": np.zeros(4, np.int64),
    }
