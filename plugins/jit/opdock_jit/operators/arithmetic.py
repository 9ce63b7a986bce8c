"""Elementwise arithmetic, comparison and conversion."""

import math
import operator
from functools import reduce

import numpy as np

from opdock.plugin import Node, dtype_from_onnx, dtype_name
from opdock.toolkit.recording import AS_FLOAT32, ELEMENTS, FLOATS, NUMBERS
from opdock_jit.codegen import functions
from opdock_jit.codegen.values import Expr, bits
from opdock_jit.operators.registry import pointwise

# Before version 7 these broadcast by other rules.
for _op_type, _function, _types in (
    ("Add", operator.add, NUMBERS),
    ("Sub", operator.sub, NUMBERS),
    ("Mul", operator.mul, NUMBERS),
    ("Div", operator.truediv, FLOATS),
    ("Less", operator.lt, NUMBERS),
    ("LessOrEqual", operator.le, NUMBERS),
    ("Greater", operator.gt, NUMBERS),
    ("GreaterOrEqual", operator.ge, NUMBERS),
    ("Equal", Expr.equals, ELEMENTS),
    ("And", operator.and_, ["bool"]),
    ("Or", operator.or_, ["bool"]),
    ("Xor", operator.xor, ["bool"]),
):
    pointwise(_op_type, _types, since=7)(_function)

pointwise("Neg", NUMBERS)(operator.neg)
pointwise("Abs", NUMBERS)(operator.abs)
pointwise("Not", ["bool"])(operator.invert)
pointwise("Where", ELEMENTS)(Expr.select)
for _op_type in ("Exp", "Expm1", "Log", "Log1p", "Erf", "Sin", "Cos"):
    pointwise(_op_type)(getattr(functions, _op_type.lower()))


@pointwise("Sqrt", FLOATS)
def sqrt(x: Expr) -> Expr:
    return x.intrinsic("sqrt")


@pointwise("Reciprocal", FLOATS)
def reciprocal(x: Expr) -> Expr:
    return 1 / x


@pointwise("Floor", FLOATS)
def floor(x: Expr) -> Expr:
    return x.intrinsic("floor")


@pointwise("Ceil", FLOATS)
def ceil(x: Expr) -> Expr:
    return x.intrinsic("ceil")


@pointwise("Round", FLOATS)
def round_to_even(x: Expr) -> Expr:
    return x.intrinsic("rint")


def _single_exponent(node: Node) -> str | None:
    exponent = node.operands[1].dtype
    return (
        None if exponent is not None and dtype_name(exponent) in AS_FLOAT32 else "its kernel takes a float32 exponent"
    )


@pointwise("Pow", since=7, where=_single_exponent)
def power(x: Expr, exponent: Expr) -> Expr:
    result = x.b.variable(x * x)
    with x.b.when(exponent.differs(2).any()), x.b.cases() as case:
        with case(exponent.differs(3).any()):
            result.value = x.intrinsic("pow", exponent)
        with case():
            result.value *= x
    return result.value


@pointwise("Max", NUMBERS)
def greatest(*values: Expr) -> Expr:
    return reduce(Expr.maximum, values)


@pointwise("Min", NUMBERS)
def least(*values: Expr) -> Expr:
    return reduce(Expr.minimum, values)


@pointwise("Sum", FLOATS)
def total(*values: Expr) -> Expr:
    return reduce(operator.add, values)


@pointwise("Clip", NUMBERS, since=11)
def clip(x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    x = x if low is None else x.at_least(low)
    return x if high is None else x.at_most(high)


@pointwise("Clip", FLOATS, until=6)
def clip_by_attributes(x: Expr, *, min: float = -math.inf, max: float = math.inf) -> Expr:
    return x.at_least(min).at_most(max)


@pointwise("IsNaN", {"T1": FLOATS})
def is_nan(x: Expr) -> Expr:
    return x.differs(x)


def _rounds_once(node: Node) -> str | None:
    narrows = node.operands[0].dtype == np.float64 and node.results[0].dtype == np.float16
    return "its kernel would round float64 twice on the way to float16" if narrows else None


@pointwise("Cast", {"T1": ELEMENTS, "T2": ELEMENTS}, since=6, where=_rounds_once)
def cast(x: Expr, *, to: int) -> Expr:
    dtype = dtype_name(dtype_from_onnx(to))
    if dtype == "float16":
        return x.to("float32").to("float16").to("float32")
    if not x.is_float or "int" not in dtype:
        return x.to(dtype)
    # Out of range the standard says nothing, but to LLVM it would be undefined behaviour.
    through = dtype if dtype == "uint64" else "int32" if bits(dtype) < 32 or dtype == "int32" else "int64"
    low, high = np.iinfo(through).min, np.iinfo(through).max
    return ((x >= low) & (x < high + 1)).select(x, low).to(through).to(dtype)
