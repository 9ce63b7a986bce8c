"""From a number of steps to the integer that stands for it."""

import numpy as np

from opdock_jit.codegen.values import Expr

_ROUNDER = 1.5 * 2**23
"""Adding it rounds a float32 to the even integer, which is then in the low bits of the sum."""
_FURTHEST = 2.0**17


def round_to_steps(steps: Expr, zero_point: Expr) -> Expr:
    """In the zero point's type, of 8 or 16 bits. NaN becomes 0."""
    limits, held = np.iinfo(zero_point.dtype), steps.at_most(_FURTHEST)
    held = (held > -_FURTHEST).select(held, -_FURTHEST)
    offset = zero_point.astype("int32") - int(np.float32(_ROUNDER).view(np.int32))
    whole = (held + _ROUNDER).reinterpret("int32") + offset
    if limits.min:
        whole = steps.equals(steps).select(whole, 0)
    return whole.intrinsic("smax", limits.min).intrinsic("smin", limits.max).astype(zero_point.dtype)
