"""How the weights lie in memory: NumPy writes them, and generated code reads them.

Columns come in strips of two vectors, and a strip is its blocks in order. A block has a scale for each column, then
the zero points if there are any, and then the fields. Those are the model's own words, a lane for each column.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opdock.plugin import Array
from opdock.toolkit.recording import Tensor, ceil_div
from opdock_jit.codegen.byte_dots import TILE_VECTORS
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.values import Expr
from opdock_jit.runtime.weights import WeightStore

_BFLOAT16 = "uint16"
"""Stored as the upper half of a float32."""
_SLICE_BYTES = 1 << 18
"""Packing takes so many at a time, so that its temporaries stay in the cache."""
_LINE = 64


@dataclass(frozen=True)
class Layout:
    bits: int
    block_size: int
    lanes: int
    scales: str
    zero_points: str | None
    """None if all are the `centre`."""

    @property
    def width(self) -> int:
        """The columns of a strip."""
        return TILE_VECTORS * self.lanes

    @property
    def centre(self) -> int:
        return 1 << self.bits - 1

    @property
    def group(self) -> int:
        """The depth that kernels take in one step. A block is a whole number of groups."""
        return 16 if self.block_size % 32 else 32

    @property
    def groups(self) -> int:
        return self.block_size // self.group

    @property
    def fields_in_word(self) -> int:
        return 32 // self.bits

    @property
    def group_bytes(self) -> int:
        return self.width * self.group * self.bits // 8

    @property
    def zero_points_at(self) -> int:
        return self.width * np.dtype(self.scales).itemsize

    @property
    def fields_at(self) -> int:
        return self.zero_points_at + (self.width * np.dtype(self.zero_points).itemsize if self.zero_points else 0)

    @property
    def block_bytes(self) -> int:
        return self.fields_at + self.groups * self.group_bytes


@dataclass(frozen=True, eq=False)
class Packed:
    data: Tensor
    """[strip, block, byte]"""
    layout: Layout


def pack(store: WeightStore, fields: Array, scales: Array, zero_points: Array | None, bits: int, size: int) -> Packed:
    """`fields` are [column, byte], lowest bits first, and may end within a block. The others are [column, block]."""
    floats = (_BFLOAT16, "float16") if store.target.converts_float16 else (_BFLOAT16,)
    is_centred = zero_points is None or all((part == 1 << bits - 1).all() for part in _slices(zero_points))
    points = None if zero_points is None or is_centred else _narrowest(zero_points, "uint8", *floats)
    layout = Layout(bits, size, store.target.lanes, _narrowest(scales, *floats), points)
    (columns, blocks), width = scales.shape, layout.width
    data, is_blank = store.room((ceil_div(columns, width), blocks, layout.block_bytes), np.dtype(np.uint8))
    step = ceil_div(_SLICE_BYTES, data[0].size)
    for first in range(0, len(data), step) if is_blank else ():
        strips, taken = data[first : first + step], slice(first * width, (first + step) * width)
        _interleave(strips[..., : layout.zero_points_at], _stored(scales[taken], layout.scales), width, layout.scales)
        if zero_points is not None and points:
            place = strips[..., layout.zero_points_at : layout.fields_at]
            _interleave(place, _stored(zero_points[taken], points), width, points)
        _interleave(strips[..., layout.fields_at :], fields[taken], width, "uint32")
    return Packed(Tensor.constant(data), layout)


def _interleave(target: Array, source: Array, width: int, dtype: str) -> None:
    """Copy [column, ...] into the bytes of [strip, block, element, column]. What it lacks is zero."""
    strips, blocks, size = target.shape
    source = np.ascontiguousarray(source).view(np.uint8)
    lacking = strips * width - len(source), blocks * size // width - source.shape[1]
    if any(lacking):
        source = np.pad(source, [(0, count) for count in lacking])
    elements = source.view(dtype).reshape(strips, width, blocks, -1)
    target.view(dtype).reshape(strips, blocks, -1, width)[...] = elements.transpose(0, 2, 3, 1)


def _slices(values: Array) -> Iterator[Array]:
    step = ceil_div(_SLICE_BYTES, 4 * values.shape[1])
    return (values[first : first + step] for first in range(0, len(values), step))


def _narrowest(values: Array, *candidates: str) -> str:
    """The first type that holds all of them exactly, or else float32."""

    def holds(dtype: str, part: Array) -> bool:
        stored = _stored(part, dtype)
        return np.array_equal(part, (stored.astype(np.uint32) << 16).view(np.float32) if dtype == _BFLOAT16 else stored)

    return next((dtype for dtype in candidates if all(holds(dtype, part) for part in _slices(values))), "float32")


def _stored(values: Array, dtype: str) -> Array:
    with np.errstate(all="ignore"):
        return (np.asarray(values, np.float32).view(np.uint32) >> 16 if dtype == _BFLOAT16 else values).astype(dtype)


class Block:
    """Reads one block of a strip."""

    def __init__(self, layout: Layout, start: Pointer) -> None:
        self._layout, self._start = layout, start

    def scales(self, column: Expr | int, lanes: int) -> Expr:
        return _as_floats((self._start.viewed_as(self._layout.scales) + column).load(lanes))

    def zero_points(self, column: Expr | int, lanes: int) -> Expr:
        layout = self._layout
        if layout.zero_points is None:
            return self._start.b.constant(layout.centre, "float32", lanes)
        return _as_floats(((self._start + layout.zero_points_at).viewed_as(layout.zero_points) + column).load(lanes))

    def fields(self, group: Expr, index: Expr | int, column: Expr | int, lanes: int) -> Expr:
        """The word at `index` of a group."""
        layout = self._layout
        start = (self._start + group * layout.group_bytes + layout.fields_at).viewed_as("uint32")
        return (start + column + index * layout.width).load(lanes)

    def dequantized(self, fields: Expr, column: Expr | int, lanes: int) -> Expr:
        """The weights whose fields are the lowest bits of these words."""
        steps = (fields & (1 << self._layout.bits) - 1).reinterpret("int32").astype("float32")
        return (steps - self.zero_points(column, lanes)) * self.scales(column, lanes)

    def prefetch(self, group: Expr, distance: int) -> None:
        """A group's share of the block that lies so many bytes ahead."""
        share = ceil_div(self._layout.block_bytes, self._layout.groups)
        for line in range(0, share, _LINE):
            (self._start + group * share + (distance + line)).prefetch()


def _as_floats(stored: Expr) -> Expr:
    if stored.dtype == _BFLOAT16:
        return (stored.astype("uint32") << 16).reinterpret("float32")
    return stored.astype("float32")
