"""Comparing results."""

from typing import Any

import numpy as np

from opdock._ir.types import is_float

Tolerance = tuple[float, float]
"""Relative and absolute, as for `numpy.allclose`."""


def assert_same(got: Any, want: Any, rtol: float = 1e-4, atol: float = 1e-5) -> None:
    """Shapes and element types match, and numbers within the tolerance. Only an `atol` of 1 or more frees integers."""
    if isinstance(want, list | tuple):
        np.testing.assert_equal(len(got), len(want), "The numbers of values differ.")
        for one, other in zip(got, want):
            assert_same(one, other, rtol, atol)
        return
    if want is None or isinstance(want, dict):
        np.testing.assert_equal(got, want)
        return
    want = np.asarray(want)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        raise AssertionError(f"Got {got.dtype}{list(got.shape)}, and expected {want.dtype}{list(want.shape)}.")
    if want.dtype.kind == "c":
        np.testing.assert_allclose(got, want, rtol, atol)
    elif is_float(want.dtype) or (atol >= 1 and want.dtype.kind in "biu"):
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)
    else:
        np.testing.assert_array_equal(got, want)
