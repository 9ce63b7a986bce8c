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
from opdock_jit.codegen.builder import Builder, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Bytes, Callee, Floats, Int, Launchable, Rest
from opdock_jit.codegen.target import Target
from opdock_jit.codegen.values import Expr
from opdock_jit.routines import gemm
from opdock_jit.routines.formula import Finish, finish, output_words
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
    data: Bytes
    blocks: Int
    words: Int
    """Those of one block's fields."""
    x: Floats
    """The rows to multiply, or where to put decoded panels."""
    x_stride: Int
    rows: Int
    columns: Int
    finish: Callee
    output: Rest


def _block(b: Builder, a: _Arguments, strip: Expr, block: Expr) -> Pointer:
    return a.data.viewed_as("uint32") + (strip * a.blocks + block) * (a.words + 2) * _strip(b.target)


def _parameters(block: Pointer, vector: int) -> list[Expr]:
    lanes = block.b.target.lanes
    return [(block + (part * _VECTORS + vector) * lanes).viewed_as("float32").load(lanes) for part in range(2)]


def _fields(b: Builder, a: _Arguments, block: Pointer, bits: int) -> Iterator[tuple[Expr, list[Expr]]]:
    """Each step of depth within a block, with its fields as vectors of floats."""
    lanes, count = b.target.lanes, 32 // bits
    for word in b.range(a.words):
        start = block + (word + 2) * _strip(b.target)
        for line in range(0, _strip(b.target), 16):
            (start + _PREFETCH_AHEAD + line).prefetch()
        words = [(start + vector * lanes).load(lanes) for vector in range(_VECTORS)]
        for field in range(count):
            values = [(each >> field * bits) & (1 << bits) - 1 for each in words]
            yield word * count + field, [value.reinterpret("int32").to("float32") for value in values]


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
                self._add_block(b, a, _block(b, a, strip, index), x + index * a.words * (32 // self.bits), scratch)
            return scratch.load(_strip(b.target))

        scratch.store(long_sum(b, a.blocks, 1, stretch))
        column, origin = strip * _strip(b.target), b.integer(0)
        finish(
            a.finish,
            a.output,
            scratch,
            0,
            (origin, origin, row, column),
            1,
            (a.columns - column).at_most(_strip(b.target)),
        )

    def _add_block(self, b: Builder, a: _Arguments, block: Pointer, x: Pointer, results: Pointer) -> None:
        lanes = b.target.lanes
        sums, inputs = [b.zeros(lanes) for _ in range(_VECTORS)], b.zeros(lanes)
        for step, fields in _fields(b, a, block, self.bits):
            factor = x[step].splat(lanes)
            inputs.value += factor
            for total, field in zip(sums, fields):
                total.value = field.multiply_add(factor, total.value)
        for vector, total in enumerate(sums):
            (scale, zero), result = _parameters(block, vector), results + vector * lanes
            result.store((total.value - zero * inputs.value).multiply_add(scale, result.load(lanes)))


@dataclass(frozen=True)
class DecodeFields(Launchable[_Arguments]):
    bits: int
    name, arguments = "decode", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        target = b.target
        for index in b.range(a.blocks):
            block = _block(b, a, item, index)
            panels = (
                a.x
                + item * a.x_stride * (_strip(target) // target.panel)
                + index * a.words * (32 // self.bits * target.panel)
            )
            parameters = [_parameters(block, vector) for vector in range(_VECTORS)]
            for step, fields in _fields(b, a, block, self.bits):
                for vector, (field, (scale, zero)) in enumerate(zip(fields, parameters)):
                    panel, place = divmod(vector * target.lanes, target.panel)
                    (panels + a.x_stride * panel + step * target.panel + place).store((field - zero) * scale)


def multiply(trace: Trace, x: Tensor, weights: Packed, output: Output) -> None:
    """[rows, depth] by the weights."""
    (rows, depth), columns, (strips, blocks, words, width) = x.shape, output.shape[1], weights.data.shape
    shared = weights.data, blocks, words - 2
    if rows > _MOST_DIRECT_ROWS:
        panels = trace.empty((strips * width // trace.target.panel, depth, trace.target.panel))
        arguments = _Arguments(*shared, panels, panels.strides[0], 0, columns, 0, ())
        trace.launch(DecodeFields(weights.bits), arguments, strips, depth * columns / 3)
        gemm.multiply(trace, x, panels, output)
    else:
        x, output = trace.with_dense_rows(x), output.viewed(lambda view: view.broadcast_to((1, 1, rows, columns)))
        arguments = _Arguments(*shared, x, x.strides[0], rows, columns, Finish(output.formulas), output_words(output))
        trace.launch(MultiplyFields(weights.bits), arguments, strips * rows, rows * depth * columns / 6, width)
