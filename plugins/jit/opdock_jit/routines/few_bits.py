"""Products by weights of 2, 4 or 8 bits, with a scale and a zero point for each block of depth.

For a few rows, as when a decoder adds a token, the weights are decoded in registers as they stream by. For
more they are decoded into the arena, and the product is an ordinary one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opdock.plugin import Array
from opdock.toolkit.recording import Output, Tensor, ceil_div
from opdock_jit.codegen.arguments import Floats, Floats4D, Int, View
from opdock_jit.codegen.builder import Builder, dot, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.target import Target
from opdock_jit.codegen.values import Expr
from opdock_jit.routines import gemm
from opdock_jit.routines.formula import Finished
from opdock_jit.routines.sums import long_sum
from opdock_jit.runtime.trace import Trace
from opdock_jit.runtime.weights import WeightStore

_MOST_DIRECT_ROWS = 4
_VECTORS = 4
_PREFETCH_AHEAD = 512


def _strip(target: Target) -> int:
    return _VECTORS * target.lanes


class Packed(NamedTuple):
    data: Tensor
    """[strip, block, word, column] of 32 bits each: a block's scales, its zero points, and then its fields."""
    bits: int
    block_size: int


def pack(store: WeightStore, fields: Array, scales: Array, zero_points: Array, bits: int) -> Packed:
    """`fields` are [column, block, byte], lowest bits first. The others are [column, block]."""
    columns, _, size = fields.shape
    width = _strip(store.target)
    parts = [np.asarray(part, np.float32).view(np.uint32)[..., None] for part in (scales, zero_points)]
    words = np.concatenate([*parts, np.ascontiguousarray(fields).view("<u4")], axis=2)
    data = store.zeros((ceil_div(columns, width), *words.shape[1:], width), words.dtype)
    for strip, start in enumerate(range(0, columns, width)):
        data[strip, :, :, : columns - start] = words[start : start + width].transpose(1, 2, 0)
    return Packed(Tensor.constant(data), bits, size * 8 // bits)


class _Arguments(NamedTuple):
    data: Floats4D
    x: Floats
    x_stride: Int
    rows: Int
    columns: Int
    finish: Finished


class _DecodeArguments(NamedTuple):
    data: Floats4D
    panels: Floats
    panel_stride: Int


def _block(data: View, strip: Expr, block: Expr) -> Pointer:
    return data.viewed_as("uint32") + dot((strip, block), data.strides)


def _words(data: View) -> Expr:
    """Those of one block's fields."""
    return data.shape[2] - 2


def _parameters(block: Pointer, vector: int) -> list[Expr]:
    lanes = block.b.target.lanes
    return [(block + (part * _VECTORS + vector) * lanes).viewed_as("float32").load(lanes) for part in range(2)]


def _fields(b: Builder, data: View, block: Pointer, bits: int) -> Iterator[tuple[Expr, list[Expr]]]:
    """Each step of depth within a block, with its fields as vectors of floats."""
    lanes, count = b.target.lanes, 32 // bits
    for word in b.range(_words(data)):
        start = block + (word + 2) * _strip(b.target)
        for line in range(0, _strip(b.target), 16):
            (start + _PREFETCH_AHEAD + line).prefetch()
        words = [(start + vector * lanes).load(lanes) for vector in range(_VECTORS)]
        for field in range(count):
            values = [(each >> field * bits) & (1 << bits) - 1 for each in words]
            yield word * count + field, [value.reinterpret("int32").astype("float32") for value in values]


@dataclass(frozen=True)
class MultiplyFields(Launchable[_Arguments]):
    bits: int
    name, arguments = "few_bits", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        strip, row = unravel(item, [a.rows])
        x = a.x + row * a.x_stride

        def stretch(start: Expr, stop: Expr) -> Expr:
            scratch.clear(b.integer(_strip(b.target)))
            for index in b.range(start, stop):
                self._add_block(
                    b, a, _block(a.data, strip, index), x + index * _words(a.data) * (32 // self.bits), scratch
                )
            return scratch.load(_strip(b.target))

        scratch.store(long_sum(b, a.data.shape[1], 1, stretch))
        column, origin = strip * _strip(b.target), b.integer(0)
        a.finish(
            scratch,
            0,
            (origin, origin, row, column),
            1,
            (a.columns - column).at_most(_strip(b.target)),
        )

    def _add_block(self, b: Builder, a: _Arguments, block: Pointer, x: Pointer, results: Pointer) -> None:
        lanes = b.target.lanes
        sums, inputs = [b.zeros(lanes) for _ in range(_VECTORS)], b.zeros(lanes)
        for step, fields in _fields(b, a.data, block, self.bits):
            factor = x[step].splat(lanes)
            inputs.value += factor
            for total, field in zip(sums, fields):
                total.value = field.multiply_add(factor, total.value)
        for vector, total in enumerate(sums):
            (scale, zero), result = _parameters(block, vector), results + vector * lanes
            result.store((total.value - zero * inputs.value).multiply_add(scale, result.load(lanes)))


@dataclass(frozen=True)
class DecodeFields(Launchable[_DecodeArguments]):
    bits: int
    name, arguments = "decode", _DecodeArguments

    def item(self, b: Builder, a: _DecodeArguments, item: Expr, scratch: Pointer) -> None:
        target = b.target
        for index in b.range(a.data.shape[1]):
            block = _block(a.data, item, index)
            panels = (
                a.panels
                + item * a.panel_stride * (_strip(target) // target.panel)
                + index * _words(a.data) * (32 // self.bits * target.panel)
            )
            parameters = [_parameters(block, vector) for vector in range(_VECTORS)]
            for step, fields in _fields(b, a.data, block, self.bits):
                for vector, (field, (scale, zero)) in enumerate(zip(fields, parameters)):
                    panel, place = divmod(vector * target.lanes, target.panel)
                    (panels + a.panel_stride * panel + step * target.panel + place).store((field - zero) * scale)


def multiply(trace: Trace, x: Tensor, weights: Packed, output: Output) -> None:
    """[rows, depth] by the weights."""
    (rows, depth), columns, (strips, _, _, width) = x.shape, output.shape[1], weights.data.shape
    if rows > _MOST_DIRECT_ROWS:
        panels = trace.empty((strips * width // trace.target.panel, depth, trace.target.panel))
        decoding = _DecodeArguments(weights.data, panels, panel_stride=panels.strides[0])
        trace.launch(DecodeFields(weights.bits), decoding, strips, depth * columns // 3)
        gemm.multiply(trace, x, panels, output)
    else:
        x, output = trace.with_dense_rows(x), output.viewed(lambda view: view.broadcast_to((1, 1, rows, columns)))
        arguments = _Arguments(weights.data, x, x.strides[0], rows=rows, columns=columns, finish=(output, "float32"))
        trace.launch(MultiplyFields(weights.bits), arguments, strips * rows, rows * depth * columns // 6, width)
