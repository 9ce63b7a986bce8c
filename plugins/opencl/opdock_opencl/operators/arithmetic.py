"""Arithmetic that can refuse its operands, shifts, and the rarer functions that OpenCL has built in."""

from opdock.plugin import Node
from opdock.toolkit.recording import FLOATS, INTEGERS, NUMBERS
from opdock_opencl.codegen.terms import Snippet, Term
from opdock_opencl.operators.registry import pointwise

for _op_type in "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan":
    pointwise(_op_type, FLOATS)(Snippet(_op_type, "x", f"{_op_type.lower()}(x)"))

# A CPU traps on a divisor of 0, and on the least integer over -1.
_SAFELY = "const T by = y == (T)0 || (y < (T)0 && y == (T)-1) ? (T)1 : y;"
_BY_ZERO = "y == (T)0", "integer division by zero"
_FLOORED = "rest != (T)0 && (rest < (T)0) != (y < (T)0) ? rest + y : rest"
_REMAINDERS = {
    ("float", 1): Snippet("Mod", "x y", "fmod(x, y)"),
    ("float", 0): Snippet("Mod", "x y", f"const T rest = fmod(x, y); rest == 0 ? copysign(rest, y) : {_FLOORED}"),
    ("int", 1): Snippet("Mod", "x y", f"{_SAFELY} x % by", refuses=_BY_ZERO),
    ("int", 0): Snippet("Mod", "x y", f"{_SAFELY} const T rest = x % by; {_FLOORED}", refuses=_BY_ZERO),
}

_QUOTIENT = Snippet("Div", "x y", f"{_SAFELY} by == y ? x / by : -x", refuses=_BY_ZERO)
_IS_LEAST = "x == (T)1 << (T)(8 * sizeof(T) / LANES - 1)"
_DIVIDEND = Snippet("Div", "x y", "x", refuses=(f"y == (T)-1 && {_IS_LEAST}", "the least integer over -1 overflows"))


@pointwise("Div", INTEGERS, since=7)
def whole_quotient(x: Term, y: Term) -> Term:
    """Narrower types wrap, as they do in C."""
    return _QUOTIENT(_DIVIDEND(x, y) if x.dtype in ("int32", "int64") else x, y)


@pointwise("Mod", NUMBERS)
def remainder(x: Term, y: Term, *, fmod: int) -> Term:
    return _REMAINDERS["float" if x.dtype.startswith("float") else "int", int(bool(fmod))](x, y)


# OpenCL takes the amount modulo the width, where ONNX shifts everything out.
_IS_FAR = "y < (T)0 || y >= (T)(8 * sizeof(T) / LANES)"
_SHIFTS = {
    "LEFT": Snippet("BitShift", "x y", f"{_IS_FAR} ? (T)0 : (T)(x << y)"),
    "RIGHT": Snippet("BitShift", "x y", f"{_IS_FAR} ? (x < (T)0 ? (T)-1 : (T)0) : (T)(x >> y)"),
}


def _has_direction(node: Node) -> str | None:
    return None if node.attributes["direction"] in _SHIFTS else "its direction is neither LEFT nor RIGHT"


@pointwise("BitShift", INTEGERS, where=_has_direction)
def shift(x: Term, amount: Term, *, direction: str) -> Term:
    return _SHIFTS[direction](x, amount)


_WHOLE_POWER = Snippet(
    "Pow",
    "x y",
    "T power = (T)1, factor = x;"
    "for (T left = y < 0 ? -y : y; !ALL(left <= 0); left >>= 1, factor *= factor)"
    "    power = (left & 1) != 0 ? power * factor : power;"
    "y < 0 && x != 1 && x != -1 ? 0 : power",
    refuses=("x == 0 && y < 0", "zero to a negative integer power"),
)


@pointwise("Pow", {"T": INTEGERS, "T1": INTEGERS}, since=12)
def whole_power(x: Term, exponent: Term) -> Term:
    return _WHOLE_POWER(x.astype("int64"), exponent.astype("int64")).astype(x.dtype)
