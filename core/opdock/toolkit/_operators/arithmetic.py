"""Elementwise arithmetic, comparison and logic."""

import math
from functools import reduce

import numpy as np

from opdock._ir.types import dtype_from_onnx, dtype_name
from opdock.toolkit._operators.declare import pointwise
from opdock.toolkit._recording.expressions import Element, erf
from opdock.toolkit._recording.type_groups import ELEMENTS, FLOATS, INTEGERS, NUMBERS

# Before version 7 these broadcast by other rules.
for _op_type, _function, _types in (
    ("Add", np.add, NUMBERS),
    ("Sub", np.subtract, NUMBERS),
    ("Mul", np.multiply, NUMBERS),
    ("Div", np.divide, FLOATS),
    ("Less", np.less, NUMBERS),
    ("LessOrEqual", np.less_equal, NUMBERS),
    ("Greater", np.greater, NUMBERS),
    ("GreaterOrEqual", np.greater_equal, NUMBERS),
    ("Equal", np.equal, ELEMENTS),
):
    pointwise(_op_type, _types, since=7)(_function)
for _op_type, _bitwise in ("And", np.bitwise_and), ("Or", np.bitwise_or), ("Xor", np.bitwise_xor):
    pointwise(_op_type, ["bool"], since=7)(_bitwise)
    pointwise(f"Bitwise{_op_type}", INTEGERS)(_bitwise)

pointwise("Not", ["bool"])(np.invert)
pointwise("BitwiseNot", INTEGERS)(np.invert)
pointwise("Neg", NUMBERS)(np.negative)
pointwise("Abs", NUMBERS)(np.absolute)
pointwise("Round", FLOATS)(np.rint)
pointwise("Erf", FLOATS, needs=["function"])(erf)
for _op_type in "Sqrt", "Floor", "Ceil":
    pointwise(_op_type, FLOATS)(getattr(np, _op_type.lower()))
for _op_type in "Exp", "Expm1", "Log", "Log1p", "Sin", "Cos", "Tanh":
    pointwise(_op_type, FLOATS, needs=["function"])(getattr(np, _op_type.lower()))


@pointwise("Where", None)
def select(condition: Element, x: Element, y: Element) -> Element:
    return np.where(condition, x, y)


@pointwise("Reciprocal", FLOATS)
def reciprocal(x: Element) -> Element:
    return 1 / x


@pointwise("Sign", NUMBERS)
def sign(x: Element) -> Element:
    return np.where(is_nan(x), x, (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype))


@pointwise("Pow", FLOATS, needs=["function"], since=7, until=11)
@pointwise("Pow", {"T": FLOATS, "T1": NUMBERS}, needs=["function"], since=12)
def power(x: Element, exponent: Element) -> Element:
    result = np.power(x, exponent.astype(x.dtype))
    if exponent.dtype in FLOATS:
        return result
    return np.where(np.equal(exponent & 1, 1), np.copysign(result, x), result)  # as a float, a large one is even


@pointwise("Max", NUMBERS)
def greatest(*values: Element) -> Element:
    return reduce(np.maximum, values)


@pointwise("Min", NUMBERS)
def least(*values: Element) -> Element:
    return reduce(np.minimum, values)


@pointwise("Sum", FLOATS)
def total(*values: Element) -> Element:
    return reduce(np.add, values)


@pointwise("Mean", FLOATS)
def mean(*values: Element) -> Element:
    return total(*values) / len(values)


@pointwise("Clip", NUMBERS, since=11)
def clip(x: Element, low: Element | None = None, high: Element | None = None) -> Element:
    """A NaN stays, and a bound of NaN is ignored."""
    x = x if low is None else np.where(x < low, low, x)
    return x if high is None else np.where(x > high, high, x)


@pointwise("Clip", FLOATS, until=6)
def clip_by_attributes(x: Element, *, min: float = -math.inf, max: float = math.inf) -> Element:
    return clip(x, min, max)


@pointwise("IsNaN", {"T1": FLOATS})
def is_nan(x: Element) -> Element:
    return np.not_equal(x, x)


@pointwise("IsInf", {"T1": FLOATS})
def is_inf(x: Element, *, detect_positive: int, detect_negative: int) -> Element:
    """Nothing equals NaN."""
    highest, lowest = math.inf if detect_positive else math.nan, -math.inf if detect_negative else math.nan
    return np.equal(x, highest) | np.equal(x, lowest)


@pointwise("Cast", {"T1": ELEMENTS, "T2": ELEMENTS}, since=6)
def cast(x: Element, *, to: int) -> Element:
    return converted(x, dtype_name(dtype_from_onnx(to)))


def converted(x: Element, dtype: str) -> Element:
    """A float goes to a narrow integer through a wider one, and so wraps as it does in NumPy."""
    if dtype == "float16":
        return (x if x.dtype == "float64" else x.astype("float32")).astype("float16").astype("float32")
    if dtype == "bool":
        return np.not_equal(x, 0)
    if x.dtype not in FLOATS or dtype in FLOATS:
        return x.astype(dtype)
    # Out of range the standard says nothing, but to a compiler it would be undefined behaviour.
    through = dtype if dtype == "uint64" else "int64" if dtype in ("int64", "uint32") else "int32"
    low, high = float(np.iinfo(through).min), float(np.iinfo(through).max + 1)
    return np.where((x >= low) & (x < high), x, low).astype(through).astype(dtype)
