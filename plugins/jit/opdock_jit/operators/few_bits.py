"""com.microsoft's MatMulNBits. Other forms than this one run through the operator's body."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit.recording import AS_FLOAT32, Epilogue, Packing, Tensor
from opdock_jit.operators.registry import producer
from opdock_jit.routines import few_bits
from opdock_jit.runtime.trace import Trace
from opdock_jit.runtime.weights import WeightStore


def _has_whole_blocks(node: Node) -> str | None:
    fields, scales, zero_points = map(node.constant, (1, 2, 3))
    depth, columns, block, bits = (node.attributes[name] for name in ("K", "N", "block_size", "bits"))
    if fields is None or scales is None or (zero_points is None and node.input(3)) or node.input(4):
        return "its kernel needs constant weights and no g_idx"
    whole = bits in (2, 4, 8) and min(depth, columns, block) > 0 and block % 16 == 0 == depth % block
    if not whole or node.attributes.get("weight_prepacked") or 8 * fields.size != depth * columns * bits:
        return "its kernel needs whole blocks of 2, 4 or 8 bits"
    return None


@producer("MatMulNBits", {"T1": AS_FLOAT32}, domain="com.microsoft", where=_has_whole_blocks)
class MatMulNBits(Packing):
    def __init__(self, *, K: int, N: int, block_size: int, bits: int) -> None:
        self._depth, self._columns, self._blocks, self._bits = K, N, K // block_size, bits

    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        constants: Any = map(node.constant, (1, 2, 3))
        fields, scales, zero_points = constants
        shape = self._columns, self._blocks
        self._weights = few_bits.pack(
            store, fields.reshape(*shape, -1), scales.reshape(shape), self._zero_points(zero_points), self._bits
        )
        return 1, 2, 3

    def _zero_points(self, given: Array | None) -> Array:
        if given is None:
            return np.full((self._columns, self._blocks), 1 << self._bits - 1)
        if given.dtype == np.uint8:  # packed like the weights
            shifted = given.reshape(self._columns, -1, 1) >> np.arange(0, 8, self._bits, dtype=np.uint8)
            given = (shifted & (1 << self._bits) - 1).reshape(self._columns, -1)[:, : self._blocks]
        return given.reshape(self._columns, self._blocks)

    def __call__(self, trace: Trace, epilogue: Epilogue, a: Tensor, *others: Tensor | None) -> Tensor:
        if a.shape[-1:] != (self._depth,):
            raise ValueError(f"the last axis of A must have the size K, which is {self._depth}")
        if len(others) > 4 and others[4] is not None:
            epilogue = epilogue.after(np.add, others[4])
        y, rows = trace.empty((*a.shape[:-1], self._columns), epilogue.dtype()), math.prod(a.shape[:-1])
        output = epilogue.into(y).viewed(lambda view: trace.reshaped(view, (rows, self._columns)))
        few_bits.multiply(trace, trace.reshaped(a, (rows, self._depth)), self._weights, output)
        return y
