"""com.microsoft's MatMulNBits and GatherBlockQuantized. Other forms than these run through the operators' bodies."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit.recording import AS_FLOAT32, Epilogue, Packing, Tensor, ceil_div
from opdock_jit.operators.registry import operator, producer
from opdock_jit.packing import JitWeights
from opdock_jit.routines.few_bits.layout import Packed, pack
from opdock_jit.routines.few_bits.lookup import look_up
from opdock_jit.routines.few_bits.product import multiply
from opdock_jit.runtime.trace import Trace

_INT8_LEVEL = 4
"""The `accuracy_level` that permits activations in int8."""
_ODD_BLOCKS = "its kernel needs fields of 2, 4 or 8 bits, in blocks of a multiple of 16"


def _constants(node: Node, *positions: int) -> Any:
    """The fields, the scales and the zero points, or None if one that is given is not constant."""
    arrays = [node.constant(at) for at in positions]
    return None if any(array is None and node.input(at) for array, at in zip(arrays, positions)) else arrays


def _packed(store: JitWeights, constants: Any, columns: int, depth: int, bits: int, block: int) -> Packed:
    """A table that is tied to a product is the same memory in another shape, and so is packed once for both."""
    fields, scales, zero_points = (None if array is None else array.reshape(columns, -1) for array in constants)

    def make() -> Packed:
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


@producer("MatMulNBits", {"T1": AS_FLOAT32}, domain="com.microsoft", where=_is_plain_product)
class MatMulNBits(Packing):
    def __init__(self, *, K: int, N: int, block_size: int, bits: int, accuracy_level: int) -> None:
        self._depth, self._columns, self._block, self._bits = K, N, block_size, bits
        self._allows_int8 = accuracy_level == _INT8_LEVEL

    def pack(self, node: Node, store: JitWeights) -> Collection[int]:
        self._weights = _packed(store, _constants(node, 1, 2, 3), self._columns, self._depth, self._bits, self._block)
        return 1, 2, 3

    def __call__(self, trace: Trace, epilogue: Epilogue, a: Tensor, *others: Tensor | None) -> Tensor:
        if a.shape[-1:] != (self._depth,):
            raise ValueError(f"the last axis of A must have the size K, which is {self._depth}")
        if len(others) > 4 and others[4] is not None:
            epilogue = epilogue.after(np.add, others[4])
        y, rows = trace.empty((*a.shape[:-1], self._columns), epilogue.dtype()), math.prod(a.shape[:-1])
        output = epilogue.into(y).viewed(lambda view: trace.reshaped(view, (rows, self._columns)))
        multiply(trace, trace.reshaped(a, (rows, self._depth)), self._weights, output, self._allows_int8)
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


@operator(
    "GatherBlockQuantized",
    {"T1": ("uint8", "int4", "uint4"), "T2": AS_FLOAT32},
    domain="com.microsoft",
    where=_is_plain_table,
)
class GatherBlockQuantized(Packing):
    def __init__(self, *, bits: int, block_size: int) -> None:
        self._bits, self._block = bits, block_size

    def pack(self, node: Node, store: JitWeights) -> Collection[int]:
        constants = _constants(node, 0, 2, 3)
        self._rows, self._depth, bits = _table_geometry(constants[0], self._bits)
        self._table = _packed(store, constants, self._rows, self._depth, bits, self._block)
        return 0, 2, 3

    def __call__(self, trace: Trace, data: None, indices: Tensor, *others: None) -> Tensor:
        return look_up(trace, self._table, self._rows, self._depth, indices)
