"""One recording of an operator serves all sizes."""

import numpy as np
import pytest

import opdock
from opdock._tools.testing.models import hide_sizes
from opdock_jit.executable import JitExecutable
from support import assert_same, count_calls, model, node_model, run

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def below(limit, *shape):
    return RNG.integers(-limit, limit, shape)


def recordings_of(monkeypatch, proto, all_feeds):
    """How many cpu-jit makes for these feeds, whose results it checks."""
    runs = count_calls(monkeypatch, JitExecutable, "run")
    session = opdock.InferenceSession(proto, providers=["cpu-jit", "cpu-numpy"])
    for feeds in all_feeds:
        for got, want in zip(session.run(None, feeds), run(proto, feeds), strict=True):
            assert_same(got, want, 1e-4, 1e-4)
    assert len(runs) == len(all_feeds), "each run is one partition"
    return runs[0][0].recordings.count


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("GatherElements", lambda m, n: [floats(3, m, n), below(n, 3, m, m)], {"axis": 2}),
        ("GatherND", lambda m, n: [floats(m, n, 3), below(m, n, 2)], {}),
        ("GatherND", lambda m, n: [floats(3, m, n), below(m, 3, n, 1)], {"batch_dims": 1}),
        ("ScatterElements", lambda m, n: [floats(m, n), below(n, m, m), floats(m, m)], {"axis": 1}),
        ("ScatterND", lambda m, n: [floats(m, n), below(m, n, 1), floats(n, n)], {"reduction": "add"}),
        ("CumSum", lambda m, n: [below(9, m, n), 1], {"constant": [1]}),
        ("CumSum", lambda m, n: [floats(m, n), 0], {"constant": [1], "reverse": 1, "exclusive": 1}),
        ("ArgMax", lambda m, n: [floats(m, n)], {"axis": 1}),
        ("ArgMin", lambda m, n: [below(3, m, n)], {"select_last_index": 1}),
        ("TopK", lambda m, n: [floats(3, n), [m]], {"outputs": 2}),
        ("Div", lambda m, n: [below(99, m, n), below(9, n) | 1], {}),
        ("Mod", lambda m, n: [below(99, m, n), 7], {"constant": [1]}),
        ("Pow", lambda m, n: [below(9, m, n), below(3, n) + 3], {}),
        ("ReduceSum", lambda m, n: [below(99, m, n), [1]], {"constant": [1]}),
        ("ReduceMax", lambda m, n: [below(9, m, n) > 7, [0]], {"constant": [1]}),
        ("OneHot", lambda m, n: [below(n, m), n, np.float32([0, 1])], {}),
        ("EyeLike", lambda m, n: [floats(m, n)], {"k": 1}),
        ("Trilu", lambda m, n: [floats(m, n), m], {}),
        ("Einsum", lambda m, n: [floats(3, m, 4), floats(3, n, 4)], {"equation": "bqd,bkd->bqk"}),
        ("Einsum", lambda m, n: [floats(m), floats(n)], {"equation": "i,j->ij"}),
        ("GridSample", lambda m, n: [floats(2, 3, m, n), floats(2, n, m, 2)], {}),
        ("Tile", lambda m, n: [floats(m, n), [m, 2]], {}),
        ("DepthToSpace", lambda m, n: [floats(1, 8, m, n)], {"blocksize": 2}),
        ("Pad", lambda m, n: [floats(m, n), [1, 2, 3, m]], {"mode": "reflect"}),
        ("Pad", lambda m, n: [floats(m), [n, 1]], {"mode": "reflect"}),
        ("Pad", lambda m, n: [floats(m), [1, n]], {"mode": "wrap"}),
    ],
)
def test_one_recording_serves_an_operator_at_all_sizes(monkeypatch, op_type, inputs, options):
    models = [node_model(op_type, inputs(m, 2 * m + 31), **options) for m in range(9, 25, 3)]
    proto = models[0][0]
    hide_sizes([each for each in proto.graph.input if models[0][1][each.name].shape != models[1][1][each.name].shape])
    assert recordings_of(monkeypatch, proto, [feeds for _, feeds in models]) == 1


@pytest.mark.parametrize(
    "bounds", ["half, n, one", "half, n, three", "m, n, one", "n, m, back", "n, half, back", "n, m, three"]
)
def test_one_recording_serves_a_range_of_floats_between_sizes(monkeypatch, bounds):
    text = f"""g (float[rows, columns] x) => (float[] y) {{
        shape = Shape(x) sizes = Cast <to = 1> (shape) m = Gather(sizes, first) n = Gather(sizes, second)
        places = Range({bounds}) total = ReduceMax <keepdims = 0> (x) y = Mul(places, total)
    }}"""
    numbers = {name: np.float32(value) for name, value in {"half": -0.5, "one": 1, "three": 3, "back": -2}.items()}
    proto = model(text, constants={"first": 0, "second": 1, **numbers})
    assert recordings_of(monkeypatch, proto, [{"x": floats(m, 2 * m + 31)} for m in range(9, 16)]) == 1
