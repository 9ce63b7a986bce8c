"""A `StaticShapeProvider` is given one static partition for each shape."""

import numpy as np
import pytest

import opdock
from opdock.diagnostics import explain
from opdock.errors import EPFail, InvalidArgument
from opdock.toolkit import StaticShapeProvider
from support import assert_same, model
from support.engines import operators, wrapping
from support.fake_providers import install, plugin

SPLIT = model("""g (float[n, m] x, float[k] like) => (y, sizes)
<int64[1] two = {2}, int64[1] rest = {-1}, float c = {3}> {
    a = Mul(x, c)  rows = Shape<end = 1>(a)  sizes = Shape(like)
    target = Concat<axis = 0>(rows, two, rest)  b = Reshape(a, target)  y = Softmax(b)
}""")


def feeds(rows):
    return {"x": np.arange(rows * 4, dtype=np.float32).reshape(rows, 4), "like": np.zeros(5, np.float32)}


def opened(monkeypatch, proto, **members):
    models = []
    install(monkeypatch, plugin({"engine": wrapping(models, StaticShapeProvider, **members)}))
    sessions = [opdock.InferenceSession(proto, providers=[name]) for name in ("engine", "cpu-numpy")]

    def check(given):
        assert_same(*(session.run(None, given) for session in sessions))

    return sessions[0], check, models


def test_each_shape_is_compiled_once_and_without_shape_arithmetic(monkeypatch):
    session, check, models = opened(monkeypatch, SPLIT)
    for rows in (1, 3, 1, 3):
        check(feeds(rows))
    assert list(map(operators, models)) == ["Mul Reshape Softmax"] * 2
    assert [dim.dim_value for dim in models[1].graph.output[0].type.tensor_type.shape.dim] == [3, 2, 2]
    assert session.recordings().count == 2
    (launch,) = session.steps(feeds(1))
    assert [node.op_type for node in launch.nodes] == ["Mul", "Reshape", "Softmax"]


def test_the_shape_that_was_unused_for_longest_is_dropped(monkeypatch):
    _, check, models = opened(monkeypatch, SPLIT, most_shapes=2)
    for rows in (1, 2, 1, 3, 1, 2):
        check(feeds(rows))
    assert len(models) == 4


def test_a_fed_shape_argument_counts_by_its_contents(monkeypatch):
    _, check, models = opened(monkeypatch, model("g (float[6] x, int64[2] s) => (y) { y = Reshape(x, s) }"))
    for shape in ([2, 3], [3, 2], [2, 3]):
        check({"x": np.arange(6, dtype=np.float32), "s": np.array(shape)})
    assert [len(each.graph.input) for each in models] == [1, 1]


def test_shapes_that_the_model_cannot_take_do_not_cost_the_session_its_provider(monkeypatch):
    session, check, _ = opened(monkeypatch, model("g (float[n] a, float[m] b) => (y) { [sum] y = Add(a, b) }"))
    with pytest.raises(InvalidArgument, match="Node 'sum'"):
        session.run(None, {"a": np.ones(2, np.float32), "b": np.ones(3, np.float32)})
    check({"a": np.ones(2, np.float32), "b": np.ones(2, np.float32)})
    assert session.placement()[0].provider == "engine"


def test_a_static_model_is_compiled_as_it_loads(monkeypatch):
    assert len(opened(monkeypatch, model("g (float[2] x) => (y) { y = Relu(x) }"))[2]) == 1


@pytest.mark.parametrize(
    "members", [{"compile_static": lambda self, graph: 1 / 0}, {"compile_static": lambda *_: None}]
)
def test_a_shape_that_fails_to_compile_runs_on_the_next_provider(monkeypatch, caplog, members):
    opened(monkeypatch, SPLIT, **members)[1](feeds(2))
    assert "engine failed to compile" in caplog.text


def refuse(self, graph):
    raise RuntimeError("no such layer\n  caused by: Softmax")


def test_explain_shows_the_fallback_that_a_run_would_meet(monkeypatch):
    session, check, _ = opened(monkeypatch, SPLIT, compile_static=refuse)
    check(feeds(2))
    (fallback,) = explain(SPLIT, ["engine"], sizes={"m": 4}).fallbacks
    assert fallback.reason == "engine: failed to compile: no such layer caused by: Softmax"
    assert fallback.nodes == tuple(row.node for row in session.placement() if row.reason == fallback.reason)


@pytest.mark.parametrize("size", ["2", "n"])
def test_an_engines_error_keeps_its_lines(monkeypatch, size):
    install(monkeypatch, plugin({"engine": wrapping([], StaticShapeProvider, compile_static=refuse)}))
    proto = model(f"g (float[{size}] x) => (y) {{ y = Relu(x) }}")
    with pytest.raises(EPFail, match=r"^engine failed to compile: no such layer\n  caused by: Softmax$"):
        opdock.InferenceSession(proto, providers=["engine"], fallback=False).run(None, {"x": np.ones(2, np.float32)})


def test_an_engine_that_gives_no_size_counts_as_its_constants(monkeypatch):
    install(monkeypatch, plugin({"engine": wrapping([], StaticShapeProvider)}))
    proto = model("g (float[n, 3] x) => (y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }")
    assert explain(proto, ["engine"]).partitions[0].weight_bytes == 12
