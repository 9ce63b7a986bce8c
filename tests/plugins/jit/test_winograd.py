"""Winograd's method gives what a direct convolution gives, whatever the data."""

import numpy as np
import pytest

import opdock
from support import model

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def convolution(weights, pad=1):
    text = f"g (float[n, c, h, w] x) => (float[] y) {{ y = Conv <pads = {[pad] * 4}> (x, weights) }}"
    return model(text, constants={"weights": weights})


def convolved(weights, x, pad=1, **options):
    session = opdock.InferenceSession(convolution(weights, pad), providers=[("cpu-jit", options)], fallback=False)
    return session.run(None, {"x": x})[0]


def assert_as_accurate_as_its_window(weights, x, pad=1, **options):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0)] * 2 + [(pad, pad)] * 2), (3, 3), (2, 3))
    with np.errstate(all="ignore"):
        exact = np.einsum("nchwij,ocij->nohw", windows.astype(float), weights)
        size = np.einsum("nchwij,oc->nohw", abs(windows.astype(float)), abs(weights).max((2, 3)))
    got, finite = convolved(weights, x, pad, **options), np.isfinite(exact)
    np.testing.assert_array_equal(got[~finite], exact[~finite])
    assert (abs(got[finite] - exact[finite]) <= 2e-5 * size[finite]).all()


@pytest.mark.parametrize("vector_width", [4, 8, 16])
@pytest.mark.parametrize("fill", [np.nan, np.inf, -9999, 1e20, 1e37])
def test_a_missing_value_reaches_only_the_windows_that_hold_it(fill, vector_width):
    x = normal(2, 19, 13, 18)
    x[0, :, 0, 0] = x[0, 18, 6, 9] = x[1, 0, 12, 17] = x[1, 3, 4:6, 2:9] = fill
    assert_as_accurate_as_its_window(normal(70, 19, 3, 3) / 16, x, vector_width=vector_width)


@pytest.mark.parametrize("pad", [0, 1, 2, 3])
def test_a_window_of_zeros_gives_zero(pad):
    x = normal(1, 16, 21, 22)
    x[..., 3:9, 5:8] = x[..., 19:, :] = x[..., :, :2] = 0
    assert_as_accurate_as_its_window(normal(16, 16, 3, 3), x, pad)


def test_a_channel_in_large_units_hides_no_fill_value_in_another():
    x, weights = normal(1, 16, 16, 16), normal(16, 16, 3, 3)
    x[:, 0] *= 1e6
    weights[:, 0] /= 1e6
    x[0, 5, 7, 7] = 1e6
    assert_as_accurate_as_its_window(weights, x)


def test_counts_are_exact():
    mask = (normal(1, 16, 20, 20) > 0).astype(np.float32)
    counts = convolved(np.ones((16, 16, 3, 3), np.float32), mask)
    assert counts[0, 0, 5, 5] == mask[0, :, 4:7, 4:7].sum() and (counts % 1 == 0).all()


def test_a_causal_mask_keeps_later_pixels_out():
    weights, x = normal(16, 16, 3, 3), normal(1, 16, 16, 16)
    weights[:, :, 2] = 0
    before = convolved(weights, x)
    x[:, :, 6:] = normal(1, 16, 10, 16)
    np.testing.assert_array_equal(convolved(weights, x)[:, :, :6], before[:, :, :6])


def test_an_infinite_weight_gives_infinities():
    weights = normal(16, 16, 3, 3)
    weights[3, 2, 1, 1] = np.inf
    assert_as_accurate_as_its_window(weights, normal(1, 16, 16, 16))


@pytest.mark.parametrize(("winograd", "kernel"), [(True, "winograd"), (False, "gemm")])
def test_the_option_chooses_the_method(winograd, kernel):
    session = opdock.InferenceSession(
        convolution(normal(16, 16, 3, 3)), providers=[("cpu-jit", {"winograd": winograd})]
    )
    assert kernel in {launch.kernel for launch in session.steps({"x": normal(1, 16, 16, 16)})}


def test_ordinary_tiles_are_transformed():
    weights, x = normal(16, 16, 3, 3), normal(1, 16, 17, 18).clip(0)
    differs = (convolved(weights, x) != convolved(weights, x, winograd=False)).any((0, 1))
    assert differs.all()
