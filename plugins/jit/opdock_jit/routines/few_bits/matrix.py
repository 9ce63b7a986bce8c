"""The product for many rows, as for a prompt. It is bound by arithmetic.

One launch prepares the rows, in bands of [group, row, word]. In a second, an item is a band by some strips. It decodes
one group of a strip at a time, and multiplies every tile of the band by that.
"""

from dataclasses import dataclass
from typing import NamedTuple

from opdock.toolkit.recording import Output, Tensor, ceil_div, maximum, minimum, round_up
from opdock_jit.codegen.arguments import Floats4D, Int
from opdock_jit.codegen.builder import Builder, dot, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.few_bits.arithmetic import Arithmetic
from opdock_jit.routines.few_bits.layout import Packed
from opdock_jit.routines.few_bits.strips import Rows, Strips, block_at, prepare_row, walk_depth
from opdock_jit.routines.formula import Finished, epilogue_cycles
from opdock_jit.runtime.trace import Trace, even_blocks

_MOST_ROWS = 144
"""Of a band. Its sums for one strip stay in the first-level cache."""
_MOST_COLUMNS = 64
_SUMS_STRIDE = _MOST_COLUMNS + 16
"""An odd number of cache lines, so that one strip's sums spread over all of the cache's sets."""
_ITEMS_PER_THREAD = 12
_PREFETCH_BYTES = 2048


class _PrepareArguments(NamedTuple):
    x: Rows
    bands: Floats4D


@dataclass(frozen=True)
class PrepareRows(Launchable[_PrepareArguments]):
    """An item is a row. Those that only fill the last tile are zeros."""

    arithmetic: Arithmetic
    name, arguments = "few_bits_rows", _PrepareArguments

    def item(self, b: Builder, a: _PrepareArguments, item: Expr, scratch: Pointer) -> None:
        band, row = unravel(item, [a.bands.shape[2]])
        records = a.bands + dot((band, b.integer(0), row), a.bands.strides)
        depth = (item < a.x.shape[0]).select(a.x.shape[1], 0)
        prepare_row(self.arithmetic, a.x + item * a.x.strides[0], depth, a.bands.shape[1], records, a.bands.strides[1])


class _Arguments(NamedTuple):
    weights: Strips
    bands: Floats4D
    rows: Int
    columns: Int
    span: Int
    """The strips of one item."""
    spans: Int
    finish: Finished


@dataclass(frozen=True)
class MultiplyMatrix(Launchable[_Arguments]):
    arithmetic: Arithmetic
    tile_rows: int
    name, arguments = "few_bits", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        arithmetic, layout, zero = self.arithmetic, self.arithmetic.layout, b.integer(0)
        band, span = unravel(item, [a.spans])
        top, first, width = band * a.bands.shape[2], span * a.span, layout.width
        rows, last = (a.rows - top).at_most(a.bands.shape[2]), (first + a.span).at_most(a.weights.shape[0])
        decoded, results = scratch, scratch + arithmetic.parts * width
        totals = (results + _MOST_ROWS * _SUMS_STRIDE).viewed_as("float64")
        padded = (rows + (self.tile_rows - 1)) // self.tile_rows * self.tile_rows
        for strip in b.range(first, last):
            sums = results + (strip - first) * width
            for index, group in walk_depth(layout, a.weights.shape[1], sums, totals, padded, _SUMS_STRIDE):
                block = block_at(layout, a.weights, strip, index)
                block.prefetch(group, _PREFETCH_BYTES)
                for column in arithmetic.columns:
                    for part in range(arithmetic.parts):
                        (decoded + part * width + column).store(arithmetic.decode(block, group, part, column))
                records = a.bands + dot((band, index * layout.groups + group), a.bands.strides)
                for row in b.range(0, rows, self.tile_rows):
                    self._tile(records + row * arithmetic.record, decoded, sums + row * _SUMS_STRIDE)
        columns = (last * width).at_most(a.columns) - first * width
        a.finish(results, _SUMS_STRIDE, (zero, zero, top, first * width), rows, columns)

    def _tile(self, records: Pointer, decoded: Pointer, sums: Pointer) -> None:
        layout, rows = self.arithmetic.layout, range(self.tile_rows)
        self.arithmetic.accumulate(
            [records + row * self.arithmetic.record for row in rows],
            lambda part, column: (decoded + (part * layout.width + column)).load(layout.lanes),
            [sums + row * _SUMS_STRIDE for row in rows],
        )


def multiply(trace: Trace, arithmetic: Arithmetic, tile_rows: int, x: Tensor, weights: Packed, output: Output) -> None:
    (strips, blocks, _), layout, rows = weights.data.shape, weights.layout, x.shape[0]
    groups, height = blocks * layout.groups, even_blocks(rows, _MOST_ROWS, tile_rows)
    bands = trace.empty((ceil_div(rows, height), groups, height, arithmetic.record))
    trace.launch(PrepareRows(arithmetic), _PrepareArguments(x, bands), round_up(rows, tile_rows), x.size)
    share = strips * bands.shape[0] // (_ITEMS_PER_THREAD * trace.threads)
    span = minimum(maximum(share, 1), _MOST_COLUMNS // layout.width)
    spans = ceil_div(strips, span)
    arguments = _Arguments(
        weights.data, bands, rows=rows, columns=output.shape[-1], span=span, spans=spans, finish=(output, "float32")
    )
    cycles = rows * strips * groups * arithmetic.cycles + epilogue_cycles(output)
    scratch = arithmetic.parts * layout.width + _MOST_ROWS * (_SUMS_STRIDE + 2 * layout.width)
    trace.launch(MultiplyMatrix(arithmetic, tile_rows), arguments, bands.shape[0] * spans, cycles, scratch)
