"""Remainders, and the integer arithmetic that can refuse its operands."""

from collections.abc import Callable

import numpy as np

from opdock.toolkit.recording import FLOATS, INTEGERS, Tensor, broadcast_shapes
from opdock_jit.codegen.values import Expr
from opdock_jit.operators.registry import operator, pointwise
from opdock_jit.runtime.trace import Trace


@operator("Div", INTEGERS, since=7)
def divide_toward_zero(trace: Trace, x: Tensor, y: Tensor) -> Tensor:
    """Narrower types wrap, as they do in C."""
    _check_divisor(trace, x, y)
    if x.dtype in ("int32", "int64") and _may_hold(y, lambda known: known == -1):
        trace.refuse(f"dividing the least {x.dtype} by -1 overflows", _overflows, x, y)
    return trace.mapped(Expr.quotient, x, y, dtype=x.dtype)


@operator("Mod", INTEGERS)
def integer_modulo(trace: Trace, x: Tensor, y: Tensor, *, fmod: int) -> Tensor:
    _check_divisor(trace, x, y)
    return trace.mapped(_truncated_rest if fmod else _floored_rest, x, y, dtype=x.dtype)


@pointwise("Mod", FLOATS)
def modulo(x: Expr, y: Expr, *, fmod: int) -> Expr:
    return _truncated_rest(x, y) if fmod else _floored_rest(x, y)


@operator("Pow", {"T": INTEGERS, "T1": INTEGERS}, since=12)
def integer_power(trace: Trace, x: Tensor, exponent: Tensor) -> Tensor:
    if _may_hold(exponent, lambda known: known < 0):
        trace.refuse("zero to a negative integer power", _is_pole, x, exponent)
    return trace.mapped(_whole_power, x, exponent, dtype=x.dtype)


def _may_hold(x: Tensor, test: Callable[..., np.ndarray]) -> bool:
    """Whether the test can be true of an element. A constant shows that now."""
    return x.buffer.array is None or bool(test(x.buffer.array).any())


def _check_divisor(trace: Trace, x: Tensor, y: Tensor) -> None:
    if 0 not in broadcast_shapes(x.shape, y.shape) and _may_hold(y, lambda known: known == 0):
        trace.refuse("integer division by zero", _is_zero, y)


def _is_zero(x: Expr) -> Expr:
    return x.equals(0)


def _overflows(x: Expr, y: Expr) -> Expr:
    return x.equals(np.iinfo(x.dtype).min) & y.equals(-1)


def _is_pole(x: Expr, exponent: Expr) -> Expr:
    return x.equals(0) & (exponent < 0)


def _truncated_rest(x: Expr, y: Expr) -> Expr:
    """It has the dividend's sign."""
    return Expr(x.b, x.b.ir.frem(x.ir, y.ir), x.dtype, x.lanes) if x.is_float else x - x.quotient(y) * y


def _floored_rest(x: Expr, y: Expr) -> Expr:
    """It has the divisor's sign."""
    rest = _truncated_rest(x, y)
    zero = rest.intrinsic("copysign", y) if x.is_float else rest
    return rest.equals(0).select(zero, ((rest < 0) ^ (y < 0)).select(rest + y, rest))


def _whole_power(x: Expr, exponent: Expr) -> Expr:
    """It wraps. With a negative exponent, only 1 and -1 give more than a fraction."""
    b = x.b
    power, factor = b.variable(x.like(1)), b.variable(x)
    left = b.variable(abs(exponent).astype(f"u{exponent.dtype.removeprefix('u')}"))
    with b.repeat_while(lambda: left.value.differs(0).any()):
        power.value = (left.value & 1).equals(1).select(power.value * factor.value, power.value)
        factor.value, left.value = factor.value.squared(), left.value >> 1
    return ((exponent < 0) & abs(x).differs(1)).select(0, power.value)
