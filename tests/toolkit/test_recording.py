"""The provider of docs/recording.md, run as the page gives it."""

import numpy as np
import pytest

import opdock
from support import assert_same, model, run
from support.fake_providers import install, plugin
from support.manual import run_examples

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


@pytest.fixture
def session(monkeypatch):
    names = run_examples("docs/recording.md")
    install(monkeypatch, plugin({"recorded": names["Recorded"]}, {"recorded": names["OPERATORS"]}))
    return opdock.InferenceSession(NETWORK, providers=["recorded"], fallback=False)


def feeds(rows):
    return {"x": np.random.default_rng(rows).standard_normal((rows, 6), np.float32), "rows": np.array([3, -1])}


def test_it_gives_numpys_results_as_the_shapes_change(session):
    for rows in 5, 2, 5, 9:
        assert_same(session.run(None, feeds(rows)), run(NETWORK, feeds(rows)), atol=1e-5)


def test_the_transpose_is_free_and_the_epilogue_is_fused(session):
    first = next(session.steps(feeds(5)))
    assert (first.kernel, [node.op_type for node in first.nodes]) == ("matmul", ["MatMul", "Add", "Tanh"])
