"""How far two results are apart, and how far rounding could take them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from opdock._ir.types import DType, dtype_name, is_float

_TOLERANCES = {"float64": 1e-9, "complex128": 1e-9, "float32": 1e-4, "complex64": 1e-4, "float16": 1e-2}
_COARSE_TOLERANCE = 5e-2
_STANDS_FOR_INFINITY = 1e30
"""Masks hold such numbers, beside which any error in the other elements would vanish."""
_JITTER = {"float64": 1e-14, "float32": 2e-6, "float16": 1e-3, "bfloat16": 8e-3}


class Difference(NamedTuple):
    """Errors as fractions of the expected result's largest element. Another shape, or a stray NaN, counts as 1."""

    largest: float
    root_mean_square: float


def difference(got: Any, expected: Any) -> Difference:
    if isinstance(expected, dict) and isinstance(got, dict) and got.keys() == expected.keys():
        return difference(np.array([got[key] for key in expected]), np.array(list(expected.values())))
    if isinstance(expected, list) and isinstance(got, list) and len(got) == len(expected):
        return max(map(difference, got, expected), default=Difference(0, 0))
    if not (isinstance(got, np.ndarray) and isinstance(expected, np.ndarray)):
        return Difference(0, 0) if got is expected else Difference(1, 1)
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return Difference(1, 1)
    with np.errstate(all="ignore"):
        unequal = (got != expected) & ((got == got) | (expected == expected))
        if not unequal.any():
            return Difference(0, 0)
        errors = np.ones(np.count_nonzero(unequal)) if got.dtype.kind in "OUS" else _errors(got, expected, unequal)
    return Difference(float(errors.max()), float(np.sqrt(np.square(errors, dtype=float).sum() / got.size)))


def _errors(got: Any, expected: Any, unequal: Any) -> Any:
    wide = np.float32 if got.dtype == np.float32 else complex if got.dtype.kind == "c" else float
    sizes = np.abs(expected.astype(wide, copy=False))
    scale = np.max(sizes, initial=0, where=sizes < _STANDS_FOR_INFINITY)
    errors = np.abs(got[unequal].astype(wide) - expected[unequal].astype(wide)) / np.maximum(sizes[unequal], scale)
    return np.clip(np.nan_to_num(errors, nan=1), 1e-30, 1)  # large integers that differ may be one float


def holds_floats(value: Any) -> bool:
    return any(map(_is_inexact, dtypes_in(value)))


def _is_inexact(dtype: DType) -> bool:
    return is_float(dtype) or dtype.kind == "c"


def dtypes_in(value: Any) -> set[DType]:
    if isinstance(value, list):
        return set().union(*map(dtypes_in, value))
    if isinstance(value, dict):
        return (
            {np.dtype(np.float32)} if any(isinstance(item, float | np.floating) for item in value.values()) else set()
        )
    return {value.dtype} if isinstance(value, np.ndarray) else set()


def default_tolerance(dtypes: Iterable[DType]) -> float:
    """That of the narrowest floating-point type that a result has been through."""
    names = map(dtype_name, filter(_is_inexact, dtypes))
    return max((_TOLERANCES.get(name, _COARSE_TOLERANCE) for name in names), default=0)


def jittered(value: Any, trial: int) -> Any:
    """The value as other rounding might have left it. Equal elements stay equal, and multiples of a half stay exact."""
    if not isinstance(value, np.ndarray) or dtype_name(value.dtype) not in _JITTER:
        return value
    with np.errstate(all="ignore"):
        wide = value.astype(float)
        noise = np.sin(np.frexp(wide)[0] * (1e9 + 1e8 * trial)) * _JITTER[dtype_name(value.dtype)]
        moved = np.asarray(wide * (1 + noise)).astype(value.dtype)
        return np.where((wide % 0.5 == 0) | ~np.isfinite(moved), value, moved)
