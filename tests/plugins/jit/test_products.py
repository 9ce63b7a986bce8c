"""Float products whose weights or images take a path of their own."""

import numpy as np
import pytest

from opdock_jit.codegen.target import Target
from support import assert_same, model, run
from support.guard_zones import run_each_guarded


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_equals_numpy(monkeypatch, proto, *inputs, **options):
    stream = [{"x": x} for x in inputs]
    for feeds, results in zip(stream, run_each_guarded(monkeypatch, proto, stream, **options), strict=True):
        assert_same(results, run(proto, feeds), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("storage", ["float16", "bfloat16"])
def test_narrow_weights_are_widened_for_many_rows(monkeypatch, storage):
    monkeypatch.setattr(Target, "widens_for_free", False)
    proto = model("g (float[n,300] x) => (y) { y = MatMul(x, w) }", constants={"w": as_stored(storage, 300, 213)})
    assert_equals_numpy(monkeypatch, proto, noise(5, 300), noise(1001, 300), noise(50, 300))


def as_stored(storage, *shape):
    return noise(*shape).astype(storage).astype(np.float32)


@pytest.mark.parametrize("columns", [48, 80, 112])
def test_an_odd_number_of_vectors_with_a_bias_and_bounds(monkeypatch, columns):
    constants = {"w": noise(24, columns), "bias": noise(columns)}
    proto = model("g (float[n,24] x) => (y) { p = MatMul(x, w) s = Add(p, bias) y = Relu(s) }", constants=constants)
    assert_equals_numpy(monkeypatch, proto, noise(11, 24), noise(46, 24), vector_width=16)


def test_three_colour_planes_of_any_width(monkeypatch):
    text = "g (float[1,3,h,w] x) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, k) }"
    images = (noise(1, 3, 5, width) for width in (3, 16, 17, 47, 300))
    assert_equals_numpy(monkeypatch, model(text, constants={"k": noise(32, 3, 3, 3)}), *images)


def test_a_filter_of_nothing_but_tiny_weights_keeps_its_subnormal_ones():
    filters = np.float32([[1e-40, 1e-39], [1e-40, 2]]).reshape(2, 2, 1, 1)
    proto = model("g (float[1,2,1,1] x) => (y) { y = Conv(x, k) }", constants={"k": filters})
    (y,) = run(proto, {"x": np.full((1, 2, 1, 1), 1e30, np.float32)}, "cpu-jit")
    np.testing.assert_allclose(y.ravel(), [1.1e-9, 2e30], rtol=1e-4)
