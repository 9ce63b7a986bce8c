"""From a number of steps to the integer that stands for it."""

import numpy as np

from opdock_jit.codegen.values import Expr

_ROUNDER = 1.5 * 2**23
"""Adding it rounds a float32 to the even integer, which is then in the low bits of the sum."""
_SMALLEST_SCALE, _LARGEST_SCALE = 2.0**-50, 2.0**50
"""Within these, nothing overflows or underflows on the way to a quotient."""


def round_to_steps(steps: Expr, zero_point: Expr) -> Expr:
    """In the zero point's type, of 8 or 16 bits. NaN becomes 0."""
    return _rounded(_held(steps, zero_point, 1), zero_point)


def divide_into_steps(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
    """`round_to_steps` of the exact quotient, for a scale that stays the same throughout a loop.

    Division is slow. A product with the reciprocal, corrected once by its fused remainder, has the same bits.
    """
    if not x.b.target.fuses_multiply_add:
        return round_to_steps(x / scale, zero_point)
    steps, reciprocal = x.b.variable(x), 1 / scale
    with x.b.cases() as case:
        with case((~((scale > _SMALLEST_SCALE) & (scale < _LARGEST_SCALE))).any()):
            steps.value = _held(x / scale, zero_point, 1)
        with case():
            held = _held(x, zero_point, scale)
            guess = held * reciprocal
            steps.value = guess.intrinsic("fma", -scale, held).intrinsic("fma", reciprocal, guess)
    return _rounded(steps.value, zero_point)


def _held(x: Expr, zero_point: Expr, scale: Expr | int) -> Expr:
    """Within the values that the steps stand for."""
    limits, centre = np.iinfo(zero_point.dtype), zero_point.astype("float32")
    low, zero, high = ((step - centre) * scale for step in (limits.min, 0, limits.max))
    x = x.equals(x).select(x, zero) if limits.min else x
    return (x > low).select(x, low).at_most(high)


def _rounded(steps: Expr, zero_point: Expr) -> Expr:
    return (steps + _ROUNDER).reinterpret("int32").astype(zero_point.dtype) + zero_point
