"""Arithmetic on sizes that may be symbols. Equal expressions get equal names, so their equality can be seen.

| Name | Size |
|---|---|
| `a|b` | a broadcast with b |
| `a*b` | their product |
| `a?b` | a, or b if a is 0: what Reshape makes of a size in its target |
"""

import math
from collections import Counter
from collections.abc import Sequence

from opdock._ir.types import Dim, Shape

_MOST_JOINED = 8
_LONGEST_NAME = 200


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
    symbols = {symbol for dim in choices for symbol in str(dim).split("|")}
    # a?b differs from a only where a is 0, and 0 wins a broadcast.
    enclosed = set(map(_enclosed, choices))
    symbols -= {symbol for symbol in symbols if "?" in symbol and symbol.partition("?")[0] in enclosed}
    return "|".join(sorted(symbols)) if len(symbols) <= _MOST_JOINED else None


def quotient(total: Sequence[Dim], factors: Sequence[Dim]) -> Dim:
    """The product of `total` over that of `factors`."""
    symbols = Counter(dim for dim in total if not isinstance(dim, int))
    symbols.subtract(dim for dim in factors if not isinstance(dim, int))
    dividend, divisor = (math.prod(dim for dim in dims if isinstance(dim, int)) for dims in (total, factors))
    number, rest = divmod(dividend, divisor)
    left = [*symbols.elements(), *[number] * (number != 1)]
    if rest or None in (*total, *factors) or -symbols:
        return None
    if not symbols.total() or len(left) == 1:
        return left[0] if left else 1
    return _bounded("*".join(sorted(map(_enclosed, left))))


def unless_zero(size: Dim, otherwise: Dim) -> Dim:
    if isinstance(size, int):
        return size or otherwise
    if size is None or otherwise is None:
        return None
    if otherwise in (size, 0) or ("|" not in str(otherwise) and _enclosed(size) in str(otherwise).split("*")):
        return size
    return _bounded(f"{_enclosed(size)}?{_enclosed(otherwise)}")


def same_unless_zero(*dims: Dim) -> bool:
    """Whether the sizes are equal, but for a Reshape that may have replaced a 0."""
    return len({str(dim).partition("?")[0] if "|" not in str(dim) else _enclosed(dim) for dim in dims}) == 1


def _enclosed(dim: Dim) -> str:
    """A name as a part of another, in which its own operators no longer count."""
    name = str(dim)
    return f"({name.translate(_INERT)})" if name.translate(_INERT) != name else name


def _bounded(name: str) -> str | None:
    return name if len(name) <= _LONGEST_NAME else None


_INERT = str.maketrans("|*?", ",.;")
