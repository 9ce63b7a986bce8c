"""Joining, splitting, matching and normalising strings."""

from collections.abc import Callable, Sequence

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import choose
from opdock_numpy.registry import kernel
from opdock_numpy.text.regex import Regex


@kernel("StringConcat")
def string_concat(x: Array, y: Array) -> Array:
    return np.asarray(x + y, object)


@kernel("StringSplit")
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    def split(text: str) -> list[str]:
        if not delimiter:
            return text.rstrip().split(None, maxsplit)
        return text.split(delimiter, maxsplit) if text else []

    pieces = list(map(split, x.flat))
    return padded_tokens(pieces, x.shape, ""), np.array(list(map(len, pieces)), np.int64).reshape(x.shape)


def padded_tokens(tokens: Sequence[list[str]], shape: tuple[int, ...], padding: str) -> Array:
    """A list of tokens for each element of `shape`, as a tensor with one more axis."""
    width = max(map(len, tokens), default=0)
    return np.array([row + [padding] * (width - len(row)) for row in tokens], object).reshape(*shape, width)


@kernel("RegexFullMatch")
class RegexFullMatch:
    def __init__(self, *, pattern: str = "") -> None:
        self._regex = Regex(pattern)

    def __call__(self, x: Array) -> Array:
        return np.fromiter(map(self._regex.matches, x.flat), bool, x.size).reshape(x.shape)


@kernel("StringNormalizer")
class StringNormalizer:
    """Cases follow Unicode, as Python's `str` does, whatever the `locale`."""

    def __init__(self, *, case_change_action: str, is_case_sensitive: int, stopwords: Sequence[str] = ()) -> None:
        changes: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
        self._change = choose(changes, case_change_action, "case_change_action")
        self._fold = changes["NONE" if is_case_sensitive else "LOWER"]
        self._stopwords = frozenset(map(self._fold, stopwords))

    def __call__(self, x: Array) -> Array:
        if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
            raise ValueError("the input's shape must be [C] or [1, C]")
        kept = [self._change(word) for word in x.flat if self._fold(word) not in self._stopwords]
        return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)
