"""The product for a few rows, as when a decoder adds a token. It is bound by reading the weights.

They are decoded in registers as they stream by. Each item prepares the rows for itself, which costs less than a launch
and its barrier would, so there are about as few items as threads.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from opdock.toolkit.recording import Output, Tensor, ceil_div
from opdock_jit.codegen.arguments import Int
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.few_bits.arithmetic import Arithmetic
from opdock_jit.routines.few_bits.layout import Packed
from opdock_jit.routines.few_bits.strips import Rows, Strips, block_at, prepare_row, walk_depth
from opdock_jit.routines.formula import Finished
from opdock_jit.runtime.joining import Tiling
from opdock_jit.runtime.trace import Trace

_MOST_COLUMNS = 2048
"""Of one item."""
_STREAMS = 3
"""An item reads so many stretches of its strips side by side. One alone cannot use all of a core's bandwidth."""
_PREFETCH_BYTES = 1024
_BYTES_PER_CYCLE = 8


class _Arguments(NamedTuple):
    weights: Strips
    x: Rows
    columns: Int
    items: Int
    finish: Finished


@dataclass(frozen=True)
class MultiplyVectors(Launchable[_Arguments]):
    arithmetic: Arithmetic
    name, arguments = "few_bits", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        arithmetic, layout, zero = self.arithmetic, self.arithmetic.layout, b.integer(0)
        (rows, depth), groups, width = a.x.shape, a.weights.shape[1] * layout.groups, layout.width
        first, last = (a.weights.shape[0] * index // a.items for index in (item, item + 1))
        length = (last - first + (_STREAMS - 1)) // _STREAMS
        for strip in b.range(first, last, length):
            for line in range(0, _PREFETCH_BYTES, 64):
                (a.weights + strip * a.weights.strides[0] + line).prefetch()
        results, records = scratch, scratch + rows * _MOST_COLUMNS
        for row in b.range(rows):
            x, start = a.x + row * a.x.strides[0], records + row * groups * arithmetic.record
            prepare_row(arithmetic, x, depth, groups, start, arithmetic.record)
        totals = b.array("float64", _STREAMS * width)
        for turn in b.range(length):
            streams = (last - first - turn + length - 1) // length
            for row in b.range(rows):
                sums = results + row * _MOST_COLUMNS + turn * width
                for index, group in walk_depth(layout, a.weights.shape[1], sums, totals, streams, length * width):
                    record = records + (row * groups + index * layout.groups + group) * arithmetic.record
                    for step in b.range(0, streams * length, length):
                        block = block_at(layout, a.weights, first + turn + step, index)
                        block.prefetch(group, _PREFETCH_BYTES)
                        arithmetic.accumulate([record], partial(arithmetic.decode, block, group), [sums + step * width])
        columns = (last * width).at_most(a.columns) - first * width
        a.finish(results, _MOST_COLUMNS, (zero, zero, zero, first * width), rows, columns)


def multiply(trace: Trace, arithmetic: Arithmetic, x: Tensor, weights: Packed, output: Output) -> None:
    (strips, blocks, _), layout, rows = weights.data.shape, weights.layout, x.shape[0]
    items = min(strips, trace.threads * ceil_div(strips * layout.width, trace.threads * _MOST_COLUMNS))
    records = rows * blocks * layout.groups
    cycles = weights.data.size // _BYTES_PER_CYCLE + strips * records * arithmetic.cycles // 2
    arguments = _Arguments(weights.data, x, columns=output.shape[-1], items=items, finish=(output, "float32"))
    scratch, tiling = rows * _MOST_COLUMNS + records * arithmetic.record, Tiling(x, output, (items,))
    trace.launch(MultiplyVectors(arithmetic), arguments, items, cycles, scratch, tiling=tiling)
