"""Arithmetic, comparison and logic, with broadcasting."""

from functools import reduce

from opdock.plugin import Node
from opdock.toolkit.recording import ELEMENTS, FLOATS, INTEGERS, NUMBERS
from opdock_opencl.codegen.terms import Snippet, Term
from opdock_opencl.operators.registry import SELECTABLE, pointwise

_MOST_INPUTS = 20

ADD, SUBTRACT, MULTIPLY, DIVIDE = (
    Snippet(op_type, "x y", f"x {sign} y") for op_type, sign in zip(("Add", "Sub", "Mul", "Div"), "+-*/")
)
_GREATEST, _LEAST = Snippet("Max", "x y", "GREATER(x, y)"), Snippet("Min", "x y", "LESSER(x, y)")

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

# Before version 7 these broadcast by other rules.
for _snippet, _types in (
    *((snippet, NUMBERS) for snippet in (ADD, SUBTRACT, MULTIPLY)),
    (DIVIDE, FLOATS),
    (Snippet("PRelu", "x slope", "x < (T)0 ? x * slope : x"), NUMBERS),
    (Snippet("Equal", "x y", "x == y", test=True), ELEMENTS),
    (Snippet("Less", "x y", "x < y", test=True), NUMBERS),
    (Snippet("LessOrEqual", "x y", "x <= y", test=True), NUMBERS),
    (Snippet("Greater", "x y", "x > y", test=True), NUMBERS),
    (Snippet("GreaterOrEqual", "x y", "x >= y", test=True), NUMBERS),
):
    pointwise(_snippet.__name__, _types, since=7)(_snippet)
for _op_type, _sign in ("And", "&"), ("Or", "|"), ("Xor", "^"):
    pointwise(_op_type, ["bool"], since=7)(Snippet(_op_type, "x y", f"x {_sign} y"))
    pointwise(f"Bitwise{_op_type}", INTEGERS)(Snippet(f"Bitwise{_op_type}", "x y", f"x {_sign} y"))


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


_POWER = Snippet("Pow", "x y", "ALL(y == 2) ? x * x : ALL(y == 3) ? x * x * x : pow(x, y)")
_PARITY = Snippet("Pow", "x", "x & (T)1")
_SIGNED_IF_ODD = Snippet("Pow", "power base odd", "odd != 0 ? copysign(power, base) : power")
_WHOLE_POWER = Snippet(
    "Pow",
    "x y",
    "T power = (T)1, factor = x;"
    "for (T left = y < 0 ? -y : y; !ALL(left <= 0); left >>= 1, factor *= factor)"
    "    power = (left & 1) != 0 ? power * factor : power;"
    "y < 0 && x != 1 && x != -1 ? 0 : power",
    refuses=("x == 0 && y < 0", "zero to a negative integer power"),
)


@pointwise("Pow", FLOATS, since=7, until=11)
@pointwise("Pow", {"T": FLOATS, "T1": NUMBERS}, since=12)
def power(x: Term, exponent: Term) -> Term:
    result = _POWER(x, exponent.converted(x.dtype))
    if exponent.dtype in FLOATS:
        return result
    # As a float, a large exponent is always even.
    return _SIGNED_IF_ODD(result, x, _PARITY(exponent).converted(x.dtype))


@pointwise("Pow", {"T": INTEGERS, "T1": INTEGERS}, since=12)
def whole_power(x: Term, exponent: Term) -> Term:
    return _WHOLE_POWER(x.converted("int64"), exponent.converted("int64")).converted(x.dtype)


def _has_few_inputs(node: Node) -> str | None:
    """A device need only take 1,024 bytes of arguments."""
    return None if len(set(node.operands)) <= _MOST_INPUTS else f"its kernel takes up to {_MOST_INPUTS} inputs"


@pointwise("Max", NUMBERS, where=_has_few_inputs)
def maximum(*terms: Term) -> Term:
    return reduce(_GREATEST, terms)


@pointwise("Min", NUMBERS, where=_has_few_inputs)
def minimum(*terms: Term) -> Term:
    return reduce(_LEAST, terms)


@pointwise("Sum", FLOATS, where=_has_few_inputs)
def summed(*terms: Term) -> Term:
    return reduce(ADD, terms)


@pointwise("Mean", FLOATS, where=_has_few_inputs)
def mean(*terms: Term) -> Term:
    return DIVIDE(summed(*terms), y=len(terms))


@pointwise("Where", SELECTABLE)
def where(condition: Term, x: Term, y: Term) -> Term:
    mask = condition.converted(f"int{8 * x.item_size}")  # a vector's condition must be as wide as its values
    return x.block.value(x.dtype, f"{mask} != ({x.block.vector(mask.dtype)})0 ? {x} : {y}")
