"""Counting n-grams."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from opdock.plugin import Array
from opdock_numpy.lookup import Lookup
from opdock_numpy.registry import kernel


class _Grams:
    """The pool's n-grams of one length, found token by token: a prefix is known by the last n-gram that has it."""

    def __init__(self, grams: Array, first: int, radix: int) -> None:
        self.length, self.first, self._radix = grams.shape[1], first, radix
        self._levels = []
        prefixes = np.zeros(len(grams), np.int64)
        for tokens in grams.T:
            self._levels.append(Lookup(prefixes * radix + tokens))
            prefixes = self._levels[-1](prefixes * radix + tokens)

    def find(self, tokens: Array, stride: int) -> tuple[Array, Array]:
        """The row and the n-gram's number, for each occurrence whose tokens are `stride` apart."""
        rows, starts = np.nonzero(tokens[:, : tokens.shape[1] - (self.length - 1) * stride] >= 0)
        prefixes = np.zeros(len(rows), np.int64)
        for offset, level in enumerate(self._levels):
            prefixes = level(prefixes * self._radix + tokens[rows, starts + offset * stride])
            rows, starts, prefixes = (column[prefixes >= 0] for column in (rows, starts, prefixes))
        return rows, prefixes + self.first


@kernel("TfIdfVectorizer")
class TfIdfVectorizer:
    def __init__(
        self,
        *,
        mode: str,
        min_gram_length: int,
        max_gram_length: int,
        max_skip_count: int,
        ngram_counts: Sequence[int],
        ngram_indexes: Sequence[int],
        pool_strings: Sequence[str] = (),
        pool_int64s: Sequence[int] = (),
        weights: Sequence[float] = (),
    ) -> None:
        if mode not in ("TF", "IDF", "TFIDF"):
            raise ValueError(f"unknown mode {mode!r}")
        if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
            raise ValueError("the n-gram lengths must be in order from 1 up, and max_skip_count at least 0")
        pool = np.array(pool_strings, object) if pool_strings else np.array(pool_int64s, np.int64)
        self._token, self._max_stride, self._counts_once = Lookup(pool), max_skip_count + 1, mode == "IDF"
        self._grams, total = [], 0
        for length, (start, end) in enumerate(pairwise([*ngram_counts, len(pool)]), 1):
            if not 0 <= start <= end or (end - start) % length:
                raise ValueError(f"ngram_counts does not divide the pool into {length}-grams")
            if min_gram_length <= length <= max_gram_length and end > start:
                self._grams.append(_Grams(self._token(pool[start:end]).reshape(-1, length), total, len(pool) + 1))
            total += (end - start) // length
        if len(ngram_indexes) != total or min(ngram_indexes, default=-1) < 0 or len(weights) not in (0, total):
            raise ValueError(f"ngram_indexes and weights need a valid entry for each of the {total} n-grams")
        self._columns = np.array(ngram_indexes)
        self._weights = np.ones(self._columns.max() + 1, np.float32)
        if weights and mode != "TF":
            self._weights[self._columns] = weights

    def __call__(self, x: Array) -> Array:
        if x.ndim > 2:
            raise ValueError(f"the input has rank {x.ndim}; expected 1 or 2")
        tokens = self._token(np.atleast_2d(x))
        counts = np.zeros((len(tokens), len(self._weights)), np.float32)
        for rows, grams in self._occurrences(tokens):
            np.add.at(counts, (rows, self._columns[grams]), np.float32(1))
        if self._counts_once:
            np.minimum(counts, 1, out=counts)
        counts *= self._weights
        return counts if x.ndim == 2 else counts[0]

    def _occurrences(self, tokens: Array) -> Iterator[tuple[Array, Array]]:
        for grams in self._grams:
            widest = 1 if grams.length == 1 else min(self._max_stride, (tokens.shape[1] - 1) // (grams.length - 1))
            for stride in range(1, widest + 1):
                yield grams.find(tokens, stride)
