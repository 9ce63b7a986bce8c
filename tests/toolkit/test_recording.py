"""The provider of docs/recording.md, run as the page gives it."""

from types import SimpleNamespace

import numpy as np
import pytest

import opdock
from opdock.errors import InvalidArgument
from opdock.testing import sweep, whole_graphs
from support import assert_same, model, python, run
from support.fake_providers import install
from support.manual import ROOT, run_examples

NAMES = run_examples("docs/recording.md")
HOOKS = "OPDOCK_API", "opdock_providers", "opdock_kernels"
NETWORK = model(
    """g (float[N, 6] x, int64[2] rows) => (float[] y, float16[] half, int64[] sizes) <float[2] scales = {1, 1.5}> {
        t = Transpose(x)
        p = MatMul(t, x)
        sum = Add(p, bias)
        bounded = Tanh(sum)
        both = Concat <axis = 0> (bounded, x)
        some = Gather(both, rows)
        y = Resize <mode = "linear"> (some, "", scales)
        half = Gather(table, rows)
        sizes = Shape(both)
    }""",
    constants={"bias": np.arange(6, dtype=np.float32), "table": np.arange(4, dtype=np.float16)},
)


def offer(monkeypatch):
    install(monkeypatch, SimpleNamespace(**{name: NAMES[name] for name in HOOKS}))


@pytest.fixture(autouse=True)
def recorded(monkeypatch):
    offer(monkeypatch)


@pytest.fixture
def session():
    return opdock.InferenceSession(NETWORK, providers=["recorded"], fallback=False)


def feeds(rows):
    return {"x": np.random.default_rng(rows).standard_normal((rows, 6), np.float32), "rows": np.array([3, -1])}


def test_it_gives_numpys_results_as_the_shapes_change(session):
    for rows in 5, 2, 5, 9:
        assert_same(session.run(None, feeds(rows)), run(NETWORK, feeds(rows)), atol=1e-5)


def test_a_kernel_can_refuse_data_on_a_provider_that_has_only_gather_to_fail_with():
    text = "g (float[N] x) => (y) { y = ai.onnx.ml.OneHotEncoder<cats_int64s = [4, 2], zeros = 0>(x) }"
    assert run(model(text, ai_onnx_ml=1), {"x": np.float32([2])}, "recorded")[0].tolist() == [[0, 1]]
    with pytest.raises(InvalidArgument, match="OneHotEncoder"):
        run(model(text, ai_onnx_ml=1), {"x": np.float32([2, 3])}, "recorded")


with pytest.MonkeyPatch.context() as patch:
    offer(patch)
    TestEveryOperator = sweep("recorded", sample=400, at_least=400)
    TestWholeGraphs = whole_graphs("recorded", sample=40)
    TestNormalizations = sweep("recorded", only=".*Normalization-.*", forms=["empty"], at_least=10)

NEW_OPERATOR = """
import numpy as np
from opdock.toolkit._operators.declare import operator

@operator("Hardmax", needs=["reduction"], since=13)
def hardmax(trace, x, *, axis):
    return trace.mapped(lambda x, peak: np.where(x < peak, 0.0, 1.0), x, trace.reduce("max", x, [axis % x.rank]))
"""


def test_an_operator_that_is_added_in_one_file_runs_on_every_recording_provider(tmp_path):
    (tmp_path / "hardmax.py").write_text(NEW_OPERATOR)
    code = f"""if True:
        import numpy as np, pytest, opdock, opdock.toolkit._operators as operators
        operators.__path__.append({str(tmp_path)!r})
        from support import node_model, run
        from support.fake_providers import install, plugin
        from support.manual import run_examples
        names = run_examples("docs/recording.md")
        built_in = {{"cpu-jit", "opencl-gpu"}} & set(opdock.get_available_providers())
        hardmax = node_model("Hardmax", [np.float32([[1, 3, 2]])])
        results = [run(*hardmax, provider) for provider in built_in]
        install(pytest.MonkeyPatch(), plugin({{"recorded": names["Recorded"]}}, {{"recorded": names["OPERATORS"]}}))
        print({{str(y.tolist()) for y, in [*results, run(*hardmax, "recorded")]}})
    """
    assert python("-c", code, cwd=ROOT / "tests").stdout == "{'[[0.0, 1.0, 0.0]]'}\n"


def test_the_transpose_is_free_and_the_epilogue_is_fused(session):
    first = next(session.steps(feeds(5)))
    assert (first.kernel, [node.op_type for node in first.nodes]) == ("matmul", ["MatMul", "Add", "Tanh"])


def test_the_faster_trace_makes_softmax_one_launch(monkeypatch):
    proto = model("g (float[N, 6] x) => (y) { y = Softmax(x) }")
    given, counts = {"x": feeds(5)["x"]}, []
    for trace in NAMES["NumpyTrace"], NAMES["FasterTrace"]:
        monkeypatch.setitem(NAMES, "NumpyTrace", trace)
        steps = opdock.InferenceSession(proto, providers=["recorded"], fallback=False).steps(given)
        counts.append(len(list(steps)))
        assert_same(steps.outputs, run(proto, given), atol=1e-6)
    assert counts == [6, 1]
