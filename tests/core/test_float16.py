"""float16 is computed in float32 and rounded only where the model says so, however the graph is folded or cut."""

import importlib.util

import numpy as np
import pytest

import opdock
from support import model
from support.fake_providers import CountingDevice, claiming, install, plugin

X = np.float16([0.1, 0.2, 0.9, 300])
FACTOR = np.float16(1.3)
PRODUCT = X.astype(np.float32) * np.float32(FACTOR)
CONSTANTS = {"factor": FACTOR, "same": X, "one": np.float16(1), "yes": np.array(True)}
PROVIDERS = ["cpu-numpy", *["cpu-jit"] * bool(importlib.util.find_spec("llvmlite"))]
LEVELS = opdock.GraphOptimizationLevel.ORT_DISABLE_ALL, opdock.GraphOptimizationLevel.ORT_ENABLE_ALL


@pytest.fixture(params=[(name, level) for name in PROVIDERS for level in LEVELS], ids=str)
def run(request):
    def outputs(results, body, **constants):
        options = opdock.SessionOptions()
        name, options.graph_optimization_level = request.param
        text = f"g (float16[n] x, bool flag) => ({results}) {{ {body} }}"
        session = opdock.InferenceSession(
            model(text, constants=CONSTANTS | constants, com_microsoft=1), options, [name]
        )
        return session.run(None, {"x": X, "flag": np.array(True)})

    return outputs


BRANCHES = "<then_branch = t () => (float16[] r) { r = %s }, else_branch = e () => (float16[] s) { s = Neg(x) }>"
WAYS = {
    "computed": "b = Mul(factor, x)",
    "folded": "b = Mul(same, factor)",
    "sorted on the host": "distinct = Unique(x) b = Mul(distinct, factor)",
    "across a partition": "p = Mul(factor, x) b = Unique(p)",
    "out of a branch": f"b = If(flag) {BRANCHES % 'Mul(factor, x)'}",
    "into a branch": f"p = Mul(factor, x) b = If(flag) {BRANCHES % 'Identity(p)'}",
    "folded into a branch": f"p = Mul(factor, same) b = If(flag) {BRANCHES % 'Abs(p)'}",
    "through an inlined branch": f"b = If(yes) {BRANCHES % 'Mul(factor, x)'}",
    "through a function body": "p = Mul(factor, x) b = com.microsoft.QuickGelu <alpha = 1000.0> (p)",
}


@pytest.mark.parametrize("way", WAYS)
def test_a_product_equals_itself(run, way):
    equal, b = run("bool[] equal, float16[] b", f"a = Mul(x, factor) {WAYS[way]} equal = Equal(a, b)")
    assert equal.all()
    assert b.dtype == np.float16 and b.tolist() == PRODUCT.astype(np.float16).tolist()


@pytest.mark.parametrize("source", ["x", "same"])
@pytest.mark.parametrize("square", ["Mul({0}, {0})", 'Einsum <equation = "i,i,->i"> ({0}, {0}, one)'])
def test_an_intermediate_value_does_not_overflow(run, square, source):
    squares, roots = run("float16[] s, float16[] y", f"s = {square.format(source)} y = Sqrt(s)")
    assert squares[-1] == np.inf and roots.tolist() == X.tolist()


@pytest.mark.parametrize("source", ["x", "same"])
@pytest.mark.parametrize(
    "conversion",
    [
        "y = Cast <to = 1> (p)",
        "h = Cast <to = 10> (p) d = Sub(h, p) e = Add(d, p) y = Cast <to = 1> (e)",
        "y = CastLike(p, single)",
        "s = SequenceConstruct(p) c = ConcatFromSequence <axis = 0> (s) y = Cast <to = 1> (c)",
    ],
)
def test_a_conversion_reads_the_rounded_value(run, conversion, source):
    (y,) = run("float[] y", f"p = Mul({source}, factor) {conversion}", single=np.float32(0))
    assert y.tolist() == PRODUCT.astype(np.float16).tolist()


def test_a_cast_to_float16_rounds_even_from_float16(run):
    (lost,) = run("float16[] y", "p = Mul(x, factor) h = Cast <to = 10> (p) y = Sub(p, h)")
    assert lost.tolist() == (PRODUCT - PRODUCT.astype(np.float16)).astype(np.float16).tolist() and lost.any()


def test_the_state_of_a_loop_is_rounded_on_each_trip(run):
    body = "b (int64 i, bool go, float16[] s) => (bool on, float16[] t) { on = Identity(go) t = Mul(s, factor) }"
    (y,) = run("float16[] y", f"p = Mul(x, factor) y = Loop(trips, , p) <body = {body}>", trips=np.array(3))
    assert y.tolist() == (X * FACTOR * FACTOR * FACTOR * FACTOR).tolist()


@pytest.mark.parametrize("inlines", [False, True])
def test_a_provider_with_real_float16_gets_nothing_else(monkeypatch, inlines):
    device, seen = CountingDevice(), []

    class Half(claiming(["Sum"], device, inlines)):
        def compile(self, graph):
            executable = super().compile(graph)
            node = graph.nodes[-1]
            function = executable.functions[node]
            executable.functions[node] = lambda inputs: seen.extend(x.dtype for x in inputs) or function(inputs)
            return executable

    install(monkeypatch, plugin({"half": Half}))
    text = """g (float16[n] x) => (float16[] y) {
        a = Mul(x, factor) b = Mul(same, factor) size = Size(x) count = Cast <to = 10> (size) c = Sqrt(count)
        y = Sum(a, b, c) }"""
    opdock.InferenceSession(model(text, constants=CONSTANTS), providers=["half"]).run(None, {"x": X})
    assert seen == [np.float16] * 3


def test_a_custom_operator_gets_real_float16(monkeypatch):
    install(monkeypatch)
    seen = []
    opdock.custom_op("com.acme.Look")(lambda a, b: seen.extend([a.dtype, b.dtype]) or a)
    text = "g (float16[n] x) => (float16[] y) { a = Mul(x, factor) b = Mul(same, factor) y = com.acme.Look(a, b) }"
    opdock.InferenceSession(model(text, constants=CONSTANTS, com_acme=1)).run(None, {"x": X})
    assert seen == [np.float16] * 2


def test_a_saved_model_keeps_its_types(tmp_path):
    options = opdock.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    text = "g (float16[n] x) => (float16[] y) { b = Mul(same, factor) y = Max(x, b) }"
    (y,) = opdock.InferenceSession(model(text, constants=CONSTANTS), options).run(None, {"x": X})
    np.testing.assert_array_equal(opdock.InferenceSession(tmp_path / "saved.onnx").run(None, {"x": X})[0], y)
