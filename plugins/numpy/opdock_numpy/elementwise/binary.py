"""Arithmetic, comparison and logic on two or more tensors."""

from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import TypeAlias

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import choose, normalize_axis
from opdock_numpy.registry import arithmetic, kernel
from opdock_numpy.type_groups import FLOATS, INTEGERS

_Binary: TypeAlias = Callable[[Array, Array], Array]


def _binary(op_type: str, types: Mapping[str, Collection[str]] | None = None) -> Callable[[_Binary], _Binary]:
    """Declare an operator that dates from before opset 7, when broadcasting had to be asked for."""

    def declare(function: _Binary) -> _Binary:
        def broadcast_on_request(a: Array, b: Array, *, broadcast: int, axis: int | None = None) -> Array:
            if not broadcast and a.shape != b.shape:
                raise ValueError("before opset 7, the shapes must be equal unless the broadcast attribute is set")
            if axis is not None and b.size != 1:
                b = b.reshape(b.shape + (1,) * (a.ndim - normalize_axis(axis, a.ndim) - b.ndim))
            return function(a, np.broadcast_to(b, a.shape))

        broadcast_on_request.__name__ = f"{function.__name__}_broadcast_on_request"
        arithmetic(op_type, until=6, types=types)(broadcast_on_request)
        return arithmetic(op_type, since=7, types=types)(function)

    return declare


_binary("Add")(np.add)
_binary("Sub")(np.subtract)
_binary("Mul")(np.multiply)
_binary("Div", {"T": FLOATS})(np.divide)
_binary("Equal")(np.equal)
_binary("Greater")(np.greater)
_binary("Less")(np.less)
_binary("And")(np.logical_and)
_binary("Or")(np.logical_or)
_binary("Xor")(np.logical_xor)
arithmetic("GreaterOrEqual")(np.greater_equal)
arithmetic("LessOrEqual")(np.less_equal)
kernel("BitwiseAnd")(np.bitwise_and)
kernel("BitwiseOr")(np.bitwise_or)
kernel("BitwiseXor")(np.bitwise_xor)


@_binary("Div", {"T": INTEGERS})
def divide_toward_zero(a: Array, b: Array) -> Array:
    # Narrower types wrap, as they do in C. These trap there.
    if a.dtype in (np.int32, np.int64) and (b == -1).any() and ((a == np.iinfo(a.dtype).min) & (b == -1)).any():
        raise OverflowError(f"dividing the least {a.dtype} by -1 overflows")
    return (a - integer_modulo(a, b, fmod=1)) // b


@arithmetic("Mod", types={"T": FLOATS})
def modulo(a: Array, b: Array, *, fmod: int) -> Array:
    return np.fmod(a, b) if fmod else np.remainder(a, b)


@kernel("Mod", types={"T": INTEGERS})
def integer_modulo(a: Array, b: Array, *, fmod: int) -> Array:
    if a.size and not b.all():
        raise ZeroDivisionError("integer division by zero")
    return modulo(a, b, fmod=fmod)


@_binary("Pow", {"T": FLOATS})
def power(base: Array, exponent: Array) -> Array:
    if exponent.size == 1 and exponent.ndim <= base.ndim and exponent.item() in (2, 3, 4):
        square = base * base  # twenty times as fast as pow
        return square if exponent.item() == 2 else square * (base if exponent.item() == 3 else square)
    return np.power(base, exponent)


@arithmetic("Pow", since=12, types={"T": INTEGERS})
def integer_power(base: Array, exponent: Array) -> Array:
    """Whole exponents give exact results. Any other result is truncated toward zero."""
    if ((base == 0) & (exponent < 0)).any():
        raise ZeroDivisionError("zero to a negative integer power")
    exact = np.power(base.astype(np.uint64), np.abs(exponent).astype(np.uint64)).astype(base.dtype)
    is_exact = (exponent == np.trunc(exponent)) & ((exponent >= 0) | (np.abs(base) == 1))
    return np.where(is_exact, exact, np.power(base.astype(np.float64), exponent).astype(base.dtype))


@kernel("BitShift")
def bit_shift(x: Array, amount: Array, *, direction: str) -> Array:
    return choose({"LEFT": np.left_shift, "RIGHT": np.right_shift}, direction, "direction")(x, amount)


@arithmetic("Sum")
def total(first: Array, *rest: Array) -> Array:
    return reduce(np.add, rest, first)


@arithmetic("Mean")
def mean(*terms: Array) -> Array:
    return total(*terms) / len(terms)


@arithmetic("Max")
def maximum(first: Array, *rest: Array) -> Array:
    return reduce(np.maximum, rest, first)


@arithmetic("Min")
def minimum(first: Array, *rest: Array) -> Array:
    return reduce(np.minimum, rest, first)


@kernel("Where")
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)
