"""com.microsoft's MatMulNBits and GatherBlockQuantized. Other forms than these run through the operators' bodies."""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from opdock._ir.graph import Node
from opdock._ir.types import Array
from opdock.toolkit._operators.families.binding import using
from opdock.toolkit._recording.epilogues import Epilogue, Output
from opdock.toolkit._recording.operator_set import OperatorSet
from opdock.toolkit._recording.sizes import ceil_div
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.type_groups import AS_FLOAT32
from opdock.toolkit._recording.weights import Packing

_INT8_LEVEL = 4
"""The `accuracy_level` that permits activations in int8."""
_ODD_BLOCKS = "its kernel needs fields of 2, 4 or 8 bits, in blocks of a multiple of 16"


class FewBits(NamedTuple):
    pack: Callable[[Any, Array, Array, Array | None, int, int], Any]
    """`(store, fields, scales, zero_points, bits, block_size)`. Its result must allow weak references.

    The fields are [column, byte], lowest bits first, and may end within a block. The others are [column, block].
    Without zero points, each is the middle of the fields' range.
    """
    multiply: Callable[[Any, Tensor, Any, Output, bool], None]
    """`(trace, x, packed, output, allows_int8)`, where `x` is [rows, depth]."""
    look_up: Callable[[Any, Any, int, int, Tensor], Tensor]
    """`(trace, packed, columns, depth, indices)` gives those columns as rows. An index out of range gives zeros."""


def add_few_bits(operators: OperatorSet, routines: FewBits) -> None:
    """The store needs a `WeightCache` as its `shared`, through which a table and a product share their weights."""
    domain = {"domain": "com.microsoft", "until": 1}
    product, table = {"T1": AS_FLOAT32}, {"T1": ("uint8", "int4", "uint4"), "T2": AS_FLOAT32}
    operators.producer("MatMulNBits", product, where=_is_plain_product, **domain)(using(routines, MatMulNBits))
    operators.operator("GatherBlockQuantized", table, where=_is_plain_table, **domain)(
        using(routines, GatherBlockQuantized)
    )


def _constants(node: Node, *positions: int) -> Any:
    """The fields, the scales and the zero points, or None if one that is given is not constant."""
    arrays = [node.constant(at) for at in positions]
    return None if any(array is None and node.input(at) for array, at in zip(arrays, positions)) else arrays


def _packed(
    pack: Callable[..., Any], store: Any, constants: Any, columns: int, depth: int, bits: int, block: int
) -> Any:
    """A table that is tied to a product is the same memory in another shape, and so is packed once for both."""
    fields, scales, zero_points = (None if array is None else array.reshape(columns, -1) for array in constants)

    def make() -> Any:
        assert fields is not None and scales is not None
        if fields.dtype != np.uint8:
            return pack(store, _in_bytes(fields), scales, _for_nibbles(zero_points, fields, scales), bits, block)
        is_packed = zero_points is not None and zero_points.dtype == np.uint8
        points = _unpacked(zero_points, bits)[:, : ceil_div(depth, block)] if is_packed else zero_points
        return pack(store, fields, scales, points, bits, block)

    return store.shared.get((fields, scales, zero_points), (pack, bits, block), make)


def _unpacked(packed: Any, bits: int) -> Array:
    fields = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (1 << bits) - 1
    return fields.reshape(len(packed), -1)


def _unsigned(nibbles: Array) -> Array:
    """int4 is raised by 8."""
    return (nibbles.view(np.uint8) & 15) ^ (8 if nibbles.dtype.name == "int4" else 0)


def _in_bytes(nibbles: Array) -> Array:
    packed, high = _unsigned(nibbles[:, ::2]), _unsigned(nibbles[:, 1::2])
    packed[:, : high.shape[1]] |= high << 4
    return packed


def _for_nibbles(zero_points: Array | None, nibbles: Array, scales: Array) -> Array:
    return _unsigned(np.zeros(scales.shape, nibbles.dtype) if zero_points is None else zero_points)


def _fit(constants: Any, columns: int, blocks: int, bits: int) -> bool:
    """Whether there is a scale and a zero point for each block."""
    _, scales, zero_points = constants
    each = ceil_div(blocks * bits, 8) if zero_points is not None and zero_points.dtype == np.uint8 else blocks
    return scales.size == columns * blocks > 0 and (zero_points is None or zero_points.size == columns * each)


def _is_plain_product(node: Node) -> str | None:
    depth, columns, block, bits = (node.attributes[name] for name in ("K", "N", "block_size", "bits"))
    if not (constants := _constants(node, 1, 2, 3)) or node.input(4) or node.attributes.get("weight_prepacked"):
        return "its kernel needs constant weights that are not prepacked, and no g_idx"
    if bits not in (2, 4, 8) or min(depth, columns, block) < 1 or block % 16:
        return _ODD_BLOCKS
    blocks = ceil_div(depth, block)
    fits = 8 * constants[0].size == columns * blocks * block * bits and _fit(constants, columns, blocks, bits)
    return None if fits else "its weights do not fit K and N"


class MatMulNBits(Packing):
    routines: FewBits

    def __init__(self, *, K: int, N: int, block_size: int, bits: int, accuracy_level: int) -> None:
        self._depth, self._columns, self._block, self._bits = K, N, block_size, bits
        self._allows_int8 = accuracy_level == _INT8_LEVEL

    def pack(self, node: Node, store: Any) -> Collection[int]:
        constants = _constants(node, 1, 2, 3)
        self._weights = _packed(
            self.routines.pack, store, constants, self._columns, self._depth, self._bits, self._block
        )
        return 1, 2, 3

    def __call__(self, trace: Trace, epilogue: Epilogue, a: Tensor, *others: Tensor | None) -> Tensor:
        if a.shape[-1:] != (self._depth,):
            raise ValueError(f"the last axis of A must have the size K, which is {self._depth}")
        if len(others) > 4 and others[4] is not None:
            epilogue = epilogue.after(np.add, others[4])
        y, rows = trace.empty((*a.shape[:-1], self._columns), epilogue.dtype()), math.prod(a.shape[:-1])
        output = epilogue.into(y).viewed(lambda view: trace.reshaped(view, (rows, self._columns)))
        self.routines.multiply(trace, trace.reshaped(a, (rows, self._depth)), self._weights, output, self._allows_int8)
        return y


def _table_geometry(data: Array, bits: int) -> tuple[int, int, int]:
    """Its rows, their length, and the bits of a field."""
    rows, length = data.shape
    return (rows, length * 8 // bits, bits) if data.dtype == np.uint8 else (rows, length, 4)


def _is_plain_table(node: Node) -> str | None:
    attributes, constants = node.attributes, _constants(node, 0, 2, 3)
    axes = attributes["gather_axis"] in (0, -2) and attributes["quantize_axis"] in (1, -1)
    if not constants or not axes or any(array is not None and array.ndim != 2 for array in constants):
        return "its kernel takes rows from a constant matrix that is quantised along them"
    if attributes["bits"] not in (2, 4, 8) or attributes["block_size"] < 1 or attributes["block_size"] % 16:
        return _ODD_BLOCKS
    rows, depth, bits = _table_geometry(constants[0], attributes["bits"])
    fits = len(constants[1]) == rows and _fit(constants, rows, ceil_div(depth, attributes["block_size"]), bits)
    return None if fits else "its scales or zero points do not fit its data"


class GatherBlockQuantized(Packing):
    routines: FewBits

    def __init__(self, *, bits: int, block_size: int) -> None:
        self._bits, self._block = bits, block_size

    def pack(self, node: Node, store: Any) -> Collection[int]:
        constants = _constants(node, 0, 2, 3)
        self._rows, self._depth, bits = _table_geometry(constants[0], self._bits)
        self._table = _packed(self.routines.pack, store, constants, self._rows, self._depth, bits, self._block)
        return 0, 2, 3

    def __call__(self, trace: Trace, data: None, indices: Tensor, *others: None) -> Tensor:
        return self.routines.look_up(trace, self._table, self._rows, self._depth, indices)
