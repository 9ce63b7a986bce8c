"""Winograd's method gives what a direct convolution gives, whatever the data."""

import numpy as np
import pytest

from on_device import in_every_setting, kernels_of, noise, open_session
from support import model

pytestmark = pytest.mark.usefixtures("one_gpu_tile")

WEIGHTS = noise(19, 35, 3, 3) / 16


def convolution(weights, pad=1, **options):
    text = f"g (float[n, c, h, w] x) => (float[] y) {{ y = Conv <pads = {[pad] * 4}> (x, weights) }}"
    return open_session(model(text, constants={"weights": weights}), **options)


def assert_as_accurate_as_its_window(session, weights, x, pad=1):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0)] * 2 + [(pad, pad)] * 2), (3, 3), (2, 3))
    with np.errstate(all="ignore"):
        exact = np.einsum("nchwij,ocij->nohw", windows.astype(float), weights)
        size = np.einsum("nchwij,oc->nohw", abs(windows.astype(float)), abs(weights).max((2, 3)))
    (got,), finite = session.run(None, {"x": x}), np.isfinite(exact)
    np.testing.assert_array_equal(got[~finite], exact[~finite])
    assert (abs(got[finite] - exact[finite]) <= 2e-5 * size[finite]).all()


@in_every_setting
def test_a_missing_value_reaches_only_the_windows_that_hold_it(options):
    session, x = convolution(WEIGHTS, **options), noise(2, 35, 13, 18)
    assert "winograd.output" in kernels_of(session, {"x": x})
    for fill in np.nan, np.inf, -9999, 1e9, 1e20, 1e37:
        x[0, :, 0, 0] = x[0, 34, 6, 9] = x[1, 0, 12, 17] = x[1, 3, 4:6, 2:9] = fill
        assert_as_accurate_as_its_window(session, WEIGHTS, x)


@pytest.mark.parametrize("pad", [0, 1, 2, 3])
def test_a_window_of_zeros_gives_zero(pad):
    x = noise(1, 35, 21, 22)
    x[..., 3:9, 5:8] = x[..., 19:, :] = x[..., :, :2] = 0
    assert_as_accurate_as_its_window(convolution(WEIGHTS, pad), WEIGHTS, x, pad)


def test_a_channel_in_large_units_hides_no_fill_value_in_another():
    x, weights = noise(1, 35, 16, 16), WEIGHTS.copy()
    x[:, 0] *= 1e6
    weights[:, 0] /= 1e6
    x[0, 5, 7, 7] = 1e6
    assert_as_accurate_as_its_window(convolution(weights), weights, x)


def test_counts_are_exact():
    mask = (noise(1, 32, 20, 20) > 0).astype(np.float32)
    (counts,) = convolution(np.ones((16, 32, 3, 3), np.float32)).run(None, {"x": mask})
    assert counts[0, 0, 5, 5] == mask[0, :, 4:7, 4:7].sum() and (counts % 1 == 0).all()


def test_an_infinite_weight_gives_infinities():
    weights = WEIGHTS.copy()
    weights[3, 2, 1, 1] = np.inf
    assert_as_accurate_as_its_window(convolution(weights), weights, noise(1, 35, 16, 16))


def test_ordinary_tiles_are_transformed():
    x = noise(1, 35, 17, 18).clip(0)
    (ordinary,), (direct,) = (convolution(WEIGHTS).run(None, {"x": x * scale}) for scale in (1, 2.0**110))
    assert (ordinary != direct / 2.0**110).any((0, 1)).all()
