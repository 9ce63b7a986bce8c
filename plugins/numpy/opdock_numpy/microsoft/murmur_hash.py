"""MurmurHash3 of strings. Numbers are hashed by the operator's body."""

import numpy as np

from opdock.plugin import Array
from opdock_numpy.microsoft import DOMAIN
from opdock_numpy.registry import kernel


@kernel("MurmurHash3", domain=DOMAIN, types={"T1": ["string"]})
def murmur_hash(x: Array, *, positive: int, seed: int) -> Array:
    encoded = [text.encode(errors="surrogateescape") for text in x.flat]
    by_length: dict[int, list[int]] = {}
    for index, data in enumerate(encoded):
        by_length.setdefault(len(data), []).append(index)
    hashes = np.empty(len(encoded), np.uint32)
    for length, indices in by_length.items():
        padded = b"".join(encoded[index] + bytes(4 - length % 4) for index in indices)
        hashes[indices] = _hash(np.frombuffer(padded, "<u4").reshape(len(indices), -1), length, seed)
    return hashes.reshape(x.shape).view(np.uint32 if positive == 1 else np.int32)


def _hash(words: Array, length: int, seed: int) -> Array:
    """Of each row, whose last word holds the bytes that fill no whole one."""
    *whole, rest = (_rotated(words * 0xCC9E2D51, 15) * 0x1B873593).T
    state: Array = np.full(len(words), seed & 0xFFFFFFFF, np.uint32)
    for word in whole:
        state = _rotated(state ^ word, 13) * 5 + 0xE6546B64
    state ^= rest ^ length
    state = (state ^ state >> 16) * 0x85EBCA6B
    state = (state ^ state >> 13) * 0xC2B2AE35
    return state ^ state >> 16


def _rotated(words: Array, bits: int) -> Array:
    return words << bits | words >> 32 - bits
