"""Free dimensions whose names are expressions of others, such as "past_sequence_length + sequence_length"."""

import ast
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any

from opdock.errors import InvalidArgument

_LONGEST_EXPRESSION = 200
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "min": min,
    "max": max,
}
"""Exporters write their expressions with SymPy, in either case."""


class _NotAnExpression(Exception):
    """The text is a name like any other."""


def all_sizes(dimensions: Iterable[str], given: Mapping[str, int]) -> dict[str, int]:
    """The size of each dimension. One that is given keeps its size, since an exporter's expression may be stale."""
    sizes, unknown = dict(given), [name for name in dimensions if name not in given]
    if missing := [f"--dim {name}=N" for name in unknown if not _follows_from(name, [*given, *unknown])]:
        raise InvalidArgument(f"WebNN has only static shapes. Give {' '.join(missing)}.")
    for name in unknown:
        try:
            size = _value(_parsed(name), given)
        except ZeroDivisionError:
            raise InvalidArgument(f"The dimension {name!r} divides by zero. Give it with --dim.") from None
        if size < 0 or size.denominator != 1:
            raise InvalidArgument(f"The dimension {name!r} works out to {size}, which is no size. Give it with --dim.")
        sizes[name] = int(size)
    return sizes


def _follows_from(name: str, others: Iterable[str]) -> bool:
    try:
        _value(_parsed(name), {other: 1 for other in others if other != name})
    except ZeroDivisionError:
        return True
    except _NotAnExpression:
        return False
    return True


def _parsed(name: str) -> ast.expr:
    try:
        if len(name) <= _LONGEST_EXPRESSION and not set(name) & set("'\"#") and name == name.strip():
            return ast.parse(name, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass
    raise _NotAnExpression


def _value(tree: ast.expr, sizes: Mapping[str, int]) -> Fraction:
    match tree:
        case ast.Constant(int(number)):
            return Fraction(number)
        case ast.Name(name) if name in sizes:
            return Fraction(sizes[name])
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            function, operands = _OPERATORS[type(sign)], [operand]
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            function, operands = _OPERATORS[type(sign)], [left, right]
        case ast.Call(ast.Name(name), operands, []) if name.lower() in _FUNCTIONS:
            function = _FUNCTIONS[name.lower()]
        case _:
            raise _NotAnExpression
    try:
        return Fraction(function(*[_value(each, sizes) for each in operands]))
    except TypeError:
        raise _NotAnExpression from None
