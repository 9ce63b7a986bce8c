"""Elementary functions on float32 vectors. NaN and infinities propagate.

Each docstring states a bound on the relative error, for results that are not subnormal. The polynomials
are Chebyshev interpolants, fitted when a routine is built.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from opdock.toolkit import recording
from opdock_jit.codegen.values import Expr

_LN2_HIGH = 355 / 512  # so few bits that its product with any exponent is exact
_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in the low bits


@cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> tuple[float, ...]:
    fitted = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return tuple(map(float, fitted.convert(kind=np.polynomial.Polynomial).coef))


def _polynomial(x: Expr, function: Callable[[float], float], low: float, high: float, degree: int) -> Expr:
    *coefficients, leading = _fit(function, low, high, degree)
    result = x.like(leading)
    for coefficient in reversed(coefficients):
        result = result.multiply_add(x, coefficient)
    return result


def _of_square(function: Callable[[float], float]) -> Callable[[float], float]:
    """For an odd function f, the g with f(x) = x g(x²)."""
    return lambda square: function(math.sqrt(square)) / math.sqrt(square)


def _exp_parts(x: Expr) -> tuple[Expr, Expr]:
    """The m and the integer n with exp(x) = m 2ⁿ."""
    shifted = x.multiply_add(1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    rest = whole.multiply_add(_LN2_HIGH - math.log(2), whole.multiply_add(-_LN2_HIGH, x))
    slope = _polynomial(rest, lambda r: math.expm1(r) / r, -0.347, 0.347, 5)
    return slope.multiply_add(rest, 1), shifted.reinterpret("int32") - x.like(_ROUNDER).reinterpret("int32")


def _power_of_two(exponent: Expr) -> Expr:
    return ((exponent + 127) << 23).reinterpret("float32")


@Expr.implements(np.exp)
def exp(x: Expr) -> Expr:
    """Within 2e-7. float64 is left to the C library."""
    if x.dtype == "float64":
        return x.intrinsic("exp")
    mantissa, exponent = _exp_parts(x.at_least(-104).at_most(89))
    half = exponent >> 1  # two steps reach both the subnormals and infinity
    return mantissa * _power_of_two(half) * _power_of_two(exponent - half)


def exp_of_negative(x: Expr) -> Expr:
    """A cheaper `exp` for x <= 0, which gives 0 in place of subnormals."""
    mantissa, exponent = _exp_parts(x.at_least(-88))
    return mantissa * _power_of_two(exponent)


@Expr.implements(np.expm1)
def expm1(x: Expr) -> Expr:
    """Within 5e-7."""
    near_zero = x * _polynomial(x, lambda r: math.expm1(r) / r, -0.5, 0.5, 7)
    return (abs(x) < 0.5).select(near_zero, exp(x) - 1)


@Expr.implements(np.log)
def log(x: Expr) -> Expr:
    """Within 3e-7. float64 is left to the C library."""
    if x.dtype == "float64":
        return x.intrinsic("log")
    subnormal = x < 2.0**-126
    pattern = subnormal.select(x * 2.0**24, x).reinterpret("int32")
    exponent = (pattern - x.like(math.sqrt(0.5)).reinterpret("int32")) >> 23
    mantissa = (pattern - (exponent << 23)).reinterpret("float32")
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, _of_square(lambda s: 2 * math.atanh(s)), 0, 0.0295, 3)
    result = (exponent.astype("float32") - subnormal.select(24.0, 0.0)).multiply_add(math.log(2), series)
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


@Expr.implements(np.log1p)
def log1p(x: Expr) -> Expr:
    """Within 5e-7."""
    rounded = x + 1
    corrected = log(rounded) * (x / (rounded - 1))  # the quotient undoes the rounding
    return (rounded.equals(1) | x.equals(math.inf)).select(x, corrected)


@Expr.implements(np.power)
def power(x: Expr, exponent: Expr) -> Expr:
    result = x.b.variable(x * x)
    with x.b.when(exponent.differs(2).any()), x.b.cases() as case:
        with case(exponent.differs(3).any()):
            result.value = x.intrinsic("pow", exponent)
        with case():
            result.value *= x
    return result.value


@Expr.implements(recording.sigmoid)
def sigmoid(x: Expr) -> Expr:
    """Within 3e-7."""
    small = (exp if x.dtype == "float64" else exp_of_negative)(-abs(x))
    return (x < 0).select(small, 1) / (small + 1)


@Expr.implements(np.tanh)
def tanh(x: Expr) -> Expr:
    """Within 3e-7."""
    near_zero = x * _polynomial(x * x, _of_square(math.tanh), 0, 0.25, 4)
    small = exp_of_negative(abs(x) * -2)
    return (abs(x) < 0.5).select(near_zero, ((1 - small) / (1 + small)).intrinsic("copysign", x))


@Expr.implements(recording.erf)
def erf(x: Expr) -> Expr:
    """Within 3e-7."""
    near_zero = x * _polynomial(x * x, _of_square(math.erf), 0, 1, 6)
    rest = exp_of_negative(_polynomial(abs(x).at_most(4) - 1, lambda t: math.log(math.erfc(t + 1)), 0, 3, 7))
    return (abs(x) < 1).select(near_zero, (1 - rest).intrinsic("copysign", x))


@Expr.implements(recording.normal_cdf)
def normal_cdf(x: Expr) -> Expr:
    """Within 2e-7 of the true value, as an absolute error. It is Gelu's factor, at half the cost of `erf`."""
    far = 5.75
    logarithm = _polynomial(abs(x).at_most(far), lambda t: math.log(math.erfc(t / math.sqrt(2)) / 2), 0, far, 10)
    mantissa, exponent = _exp_parts(logarithm)
    tail = (abs(x) > far).select(0, mantissa * _power_of_two(exponent))
    return (x < 0).select(tail, 1 - tail)


@Expr.implements(np.sin)
def sin(x: Expr) -> Expr:
    """Within 3e-7."""
    return _sine(x, "sin", 0)


@Expr.implements(np.cos)
def cos(x: Expr) -> Expr:
    """Within 3e-7."""
    return _sine(x, "cos", 0.5)


def _sine(x: Expr, name: str, phase: float) -> Expr:
    """sin(x + phase π). The half turns are taken off in float64, and huge angles are left to the C library."""
    result = x.b.variable(x)
    with x.b.cases() as case:
        with case((~(abs(x) < 1e4)).any()):
            result.value = x.intrinsic(name)
        with case():
            turns = x.multiply_add(1 / math.pi, phase).intrinsic("rint")
            high = float(np.float32(math.pi))
            wide = (turns - phase).astype("float64")
            rest = wide.multiply_add(high - math.pi, wide.multiply_add(-high, x.astype("float64"))).astype("float32")
            sine = rest * _polynomial(rest * rest, _of_square(math.sin), 0, 2.5, 5)
            result.value = (sine.reinterpret("int32") ^ (turns.astype("int32") << 31)).reinterpret("float32")
    return result.value
