"""Integer division and powers. What ONNX makes an error is checked, and kept from WebNN, which leaves it undefined."""

import numpy as np

from opdock_webnn import MLOperand
from opdock_webnn.api.operands import DATA_TYPES, FLOATS
from opdock_webnn.provider.kernels.registry import kernel, lacks
from opdock_webnn.provider.translator import Translator

_INTEGERS = [name for name in DATA_TYPES if name not in FLOATS]
_TRAPPING = ("int32", "int64")
"""Dividing the least of these by -1 overflows. Narrower types wrap."""


@kernel("Div", types=_INTEGERS, since=7)
def divide(b: Translator, x: MLOperand, divisor: MLOperand) -> MLOperand:
    safe = _nonzero(b, divisor)
    if x.data_type in _TRAPPING and _may_hold(b, divisor, -1):
        overflows = b.logical_and(_is(b, x, np.iinfo(x.data_type).min), _is(b, divisor, -1))
        b.forbid(overflows, f"dividing the least {x.data_type} by -1 overflows")
        safe = _one_where(b, overflows, safe)
    return b.div(x, safe)


@kernel("Mod", types=_INTEGERS)
def modulo(b: Translator, x: MLOperand, divisor: MLOperand, *, fmod: int) -> MLOperand:
    safe = _nonzero(b, divisor)
    if x.data_type in _TRAPPING and _may_hold(b, divisor, -1):
        safe = _one_where(b, _is(b, divisor, -1), safe)
    rest = b.sub(x, b.mul(b.div(x, safe), safe))
    if fmod or x.data_type.startswith("u"):
        return rest
    opposed = b.lesser(b.mul(b.sign(rest), b.sign(divisor)), b.scalar(0, x))
    return b.where(opposed, b.add(rest, divisor), rest)


@kernel("Pow", types=("int32", "int64"), since=12)
def power(b: Translator, x: MLOperand, exponent: MLOperand) -> MLOperand:
    """To a negative power, all but 1 and -1 are truncated to 0."""
    if exponent.data_type in FLOATS:
        raise lacks("power of an integer with a float")
    if exponent.data_type.startswith("u") or (exponent in b.known and (b.known[exponent] >= 0).all()):
        return b.pow(x, b.typed(exponent, x.data_type))
    exponent, zero = b.typed(exponent, x.data_type), b.scalar(0, x)
    inverts = b.lesser(exponent, zero)
    b.forbid(b.logical_and(inverts, _is(b, x, 0)), "zero to a negative integer power")
    vanishes = b.logical_and(inverts, b.not_equal(b.abs(x), b.scalar(1, x)))
    least = b.scalar(np.iinfo(x.data_type).min + 2, x)  # as even as the least of all, which has no magnitude
    magnitude = b.abs(b.where(_is(b, exponent, np.iinfo(x.data_type).min), least, exponent))
    return b.pow(b.where(vanishes, zero, x), magnitude)


def _nonzero(b: Translator, divisor: MLOperand) -> MLOperand:
    if not _may_hold(b, divisor, 0):
        return divisor
    is_zero = _is(b, divisor, 0)
    b.forbid(is_zero, "integer division by zero")
    return _one_where(b, is_zero, divisor)


def _may_hold(b: Translator, x: MLOperand, number: int) -> bool:
    return x not in b.known or bool((b.known[x] == number).any())


def _is(b: Translator, x: MLOperand, number: int) -> MLOperand:
    return b.equal(x, b.scalar(number, x))


def _one_where(b: Translator, condition: MLOperand, x: MLOperand) -> MLOperand:
    return b.where(condition, b.scalar(1, x), x)
