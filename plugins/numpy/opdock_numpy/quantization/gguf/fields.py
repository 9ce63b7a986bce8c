"""Reading the fields of many blocks at once. Every array here has one row for each block."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opdock.plugin import Array


class Format(NamedTuple):
    elements: int
    size: int
    """In bytes."""
    decode: Callable[[Array], Array]


def half(block: Array, offset: int) -> Array:
    return block[:, offset : offset + 2].view("<f2").astype(np.float32)


def words(data: Array, size: int) -> Array:
    """Little-endian unsigned integers of `size` bytes."""
    return data.view(f"<u{size}").astype(np.int64)


def planes(data: Array, bits: int, width: int = 1) -> Array:
    """Split bytes into fields: for each run of `width` bytes, the lowest field of every byte, then the next."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return ((data.reshape(len(data), -1, 1, width) >> shifts) & (2**bits - 1)).reshape(len(data), -1).astype(np.int16)


def bit_fields(values: Array, bits: int, count: int) -> Array:
    """The lowest `count` fields of each integer."""
    return ((values[..., None] >> bits * np.arange(count)) & (2**bits - 1)).reshape(len(values), -1)


def scaled(scales: Array, codes: Array) -> Array:
    """[block, group, code]: each scale times its own equal share of the codes, in float32."""
    return scales.astype(np.float32)[..., None] * codes.reshape(*scales.shape, -1).astype(np.float32)


def subscales(block_scale: Array, codes: Array) -> Array:
    return block_scale * codes.astype(np.float32)
