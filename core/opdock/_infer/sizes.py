"""Arithmetic on sizes that may be symbols. Equal expressions get equal names, so their equality can be seen.

| Name | Size |
|---|---|
| `a|b` | a broadcast with b |
| `a+b` | their sum |
| `a*b` | their product |
| `a?b` | a, or b if a is 0: what Reshape makes of a size in its target |

A name has one kind of operator, and its operands that have their own are in parentheses. No size is negative.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from opdock._ir.types import Dim, Shape

_OPERATORS = "|+*?"
_MOST_JOINED = 8
_LONGEST_NAME = 200
_LARGEST_NUMBER = 2**48
"""Arithmetic on larger ones might wrap around in a run."""


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    return tuple(map(broadcast, *((1,) * (rank - len(dims)) + dims for dims in shapes)))


def broadcast(*dims: Dim) -> Dim:
    choices = set(dims) - {1}
    if len(choices) < 2:
        return choices.pop() if choices else 1
    numbers = [dim for dim in choices if isinstance(dim, int)]
    if len(numbers) > 1:
        raise ValueError("the sizes do not broadcast")
    if numbers or None in choices:
        return numbers[0] if numbers else None
    symbols = {symbol for dim in choices for symbol in _operands(dim, "|")}
    # a?b differs from a only where a is 0, and 0 wins a broadcast.
    plain = {symbol for symbol in symbols if parsed(symbol)[0] != "?"}
    symbols = plain | {symbol for symbol in symbols if not _unless_replaced(symbol) <= plain}
    return _named("|", sorted(symbols, key=str)) if len(symbols) <= _MOST_JOINED else None


def total(added: Sequence[Dim], subtracted: Sequence[Dim] = ()) -> Dim:
    """A sum. With symbols in it, it is known only if it is sure not to be negative."""
    (plus, symbols), (minus, cancelled) = _separated(added, "+"), _separated(subtracted, "+")
    symbols.subtract(cancelled)
    return None if None in symbols else _combined("+", sum(plus) - sum(minus), symbols, neutral=0)


def product(factors: Sequence[Dim]) -> Dim:
    return quotient(factors, ())


def quotient(factors: Sequence[Dim], divisors: Sequence[Dim]) -> Dim:
    """The product of `factors` over that of `divisors`, if it is sure to leave no remainder."""
    (above, symbols), (below, cancelled) = _separated(factors, "*"), _separated(divisors, "*")
    symbols.subtract(cancelled)
    number, rest = divmod(math.prod(above), math.prod(below))
    if rest or None in symbols:
        return None
    return _combined("*", number, symbols, neutral=1) if number else 0


def unless_zero(size: Dim, otherwise: Dim) -> Dim:
    if isinstance(size, int):
        return size or otherwise
    if size is None or otherwise is None:
        return None
    if otherwise == 0 or _causes_of_zero(size) <= _causes_of_zero(otherwise):
        return size
    return _named("?", [size, otherwise])


def same_unless_zero(*dims: Dim) -> bool:
    """Whether the sizes are equal, but for a Reshape that may have replaced a 0."""
    return None not in dims and len({_unless_replaced(dim) for dim in dims}) == 1


@lru_cache(maxsize=4096)
def parsed(dim: Dim) -> tuple[str, Shape]:
    """A size's operator and operands. A number or a plain symbol has "" and itself."""
    operator, operands, start, depth = "", [], 0, 0
    name = dim if isinstance(dim, str) else ""
    for at, character in enumerate(name):
        depth += (character == "(") - (character == ")")
        if not depth and character in _OPERATORS:
            operands.append(name[start:at])
            operator, start = character, at + 1
    return (operator, tuple(map(_bare, [*operands, name[start:]]))) if operator else ("", (dim,))


def _operands(dim: Dim, operator: str) -> Shape:
    own, operands = parsed(dim)
    return operands if own == operator else (dim,)


def _separated(dims: Sequence[Dim], operator: str) -> tuple[list[int], Counter[Dim]]:
    """The numbers and the symbols that the operator would join."""
    operands = [operand for dim in dims for operand in _operands(dim, operator)]
    numbers = [operand for operand in operands if isinstance(operand, int)]
    return numbers, Counter(operand for operand in operands if not isinstance(operand, int))


def _combined(operator: str, number: int, symbols: Counter[Dim], neutral: int) -> Dim:
    if -symbols or abs(number) > _LARGEST_NUMBER or (+symbols and number < 0):
        return None
    operands = sorted([*symbols.elements(), *[number] * (number != neutral)], key=str)
    return _named(operator, operands) if operands else neutral


def _unless_replaced(dim: Dim) -> frozenset[Dim]:
    """The sizes that this one is the broadcast of, if no Reshape has replaced a 0."""
    operator, operands = parsed(dim)
    if operator == "?":
        return _unless_replaced(operands[0])
    return frozenset().union(*map(_unless_replaced, operands)) if operator == "|" else frozenset([dim])


def _causes_of_zero(dim: Dim) -> set[Dim]:
    """A size is 0 exactly where one of these is."""
    operator, operands = parsed(dim)
    if operator in ("|", "*"):
        return set().union(*map(_causes_of_zero, operands))
    is_positive = any(isinstance(operand, int) and operand > 0 for operand in operands)
    return set() if is_positive else {dim}


def _named(operator: str, operands: Iterable[Dim]) -> Dim:
    first, *others = operands
    if not others:
        return first
    name = operator.join(f"({operand})" if parsed(operand)[0] else str(operand) for operand in (first, *others))
    return name if len(name) <= _LONGEST_NAME else None


def _bare(operand: str) -> Dim:
    return int(operand) if operand.isdigit() else operand[1:-1] if operand.startswith("(") else operand
