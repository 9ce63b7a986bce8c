"""The product of rows of bytes and panels of 8-bit weights, as exact sums of int32 without the zero points."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opdock_jit.codegen.arguments import Bytes, Int, Offsets, Parameters, read
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.byte_dots import TILE_VECTORS, WINDOW, ByteDot, InPairsOnX86
from opdock_jit.codegen.memory import Pointer, Variable
from opdock_jit.codegen.routine import Routine
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.eight_bits.weights import DIRECTORY_WORDS, STEP

_CACHE_LINE = 64


class Product(NamedTuple):
    """The operands of one call. It reads up to `WINDOW` bytes beyond a segment, and writes whole vectors."""

    rows: Bytes
    row_offsets: Offsets
    row_count: Int
    row_sums: Bytes
    """An int32 for each row, if the weights have zero points."""
    zero_point: Int
    segment_offsets: Offsets
    segment_count: Int
    segment_depth: Int
    """Filled up to a whole step."""
    panels: Bytes
    directory: Offsets
    columns: Int
    result: Bytes
    result_stride: Int
    ahead: Int
    """The address of memory to prefetch meanwhile: the weights that come next."""
    ahead_step: Int


@dataclass(frozen=True)
class MultiplyBytes(Routine):
    """Returns the address where prefetching stopped."""

    dot: ByteDot
    has_zero_points: bool
    parameter_count = len(Product._fields)

    def build(self, b: Builder) -> None:
        p, lanes = read(Product, Parameters(b.parameters)), self.dot.lanes
        ahead, row = b.variable(p.ahead), b.variable(0)
        heights = sorted({self.dot.tile_rows, min(4, self.dot.tile_rows), 2, 1}, reverse=True)
        for column in b.range(0, p.columns, TILE_VECTORS * lanes):
            row.value = 0
            with b.repeat_while(lambda: row.value < p.row_count), b.cases() as case:
                for vectors in range(TILE_VECTORS, 0, -1):
                    for height in heights:
                        with case((p.columns - column > (vectors - 1) * lanes) & (p.row_count - row.value >= height)):
                            self._tile(b, p, row.value, column, height, vectors, ahead)
                            row.value += height
        b.leave(ahead.value)

    def _tile(
        self, b: Builder, p: Product, row: Expr, column: Expr, height: int, vectors: int, ahead: Variable
    ) -> None:
        lanes, width = self.dot.lanes, TILE_VECTORS * self.dot.lanes
        directory = p.directory + column // width * DIRECTORY_WORDS
        panel = (p.panels + directory[0]).viewed_as("int32")
        columns = [panel + vector * lanes for vector in range(vectors)]
        initial = [each.load(lanes) * p.zero_point.astype("int32") for each in columns]
        sums = [[b.variable(each) for each in initial] for _ in range(height)]
        for index, line in enumerate(sums if self.has_zero_points else ()):
            for total, each in zip(line, columns):
                total.value += (each + width).load(lanes) * p.row_sums.viewed_as("int32")[row + index]
        rows = [p.rows + p.row_offsets[row + index] for index in range(height)]
        weights = b.variable((panel + width * (1 + self.has_zero_points)).address)
        for segment in b.range(p.segment_count):
            start = p.segment_offsets[segment]
            for depth in b.range(start, start + p.segment_depth, STEP):
                for offset in range(0, STEP * width, _CACHE_LINE):
                    Pointer.at(ahead.value + offset, "uint8").prefetch(2)
                step = [(Pointer.at(weights.value, "int32") + vector * lanes).load(lanes) for vector in range(vectors)]
                for line, each in zip(sums, rows):
                    values = (each + depth).viewed_as("int32").load().splat(lanes)
                    for total, factors in zip(line, step):
                        total.value = self.dot.add_step(total.value, values, factors)
                weights.value += STEP * width
                ahead.value += p.ahead_step
        if isinstance(self.dot, InPairsOnX86):
            _add_remainders(self.dot, p, directory, Pointer.at(weights.value, "int32"), rows, sums)
        for index, line in enumerate(sums):
            result = p.result.viewed_as("int32") + (row + index) * p.result_stride + column
            for vector, total in enumerate(line):
                (result + vector * lanes).store(total.value)


def _add_remainders(
    dot: InPairsOnX86,
    p: Product,
    directory: Pointer,
    entries: Pointer,
    rows: Sequence[Pointer],
    sums: Sequence[Sequence[Variable]],
) -> None:
    b, lanes = entries.b, dot.lanes
    bounds = [b.integer(0)]
    for vector in range(TILE_VECTORS):
        bounds.append(bounds[-1] + directory[1 + vector])
    positions = entries + bounds[-1] * (2 * lanes)
    for totals, begin, end in zip(zip(*sums), bounds, bounds[1:]):
        for entry in b.range(begin, end):
            segment, depth = (positions[2 * entry + at].astype("int64") for at in range(2))
            picks, factors = ((entries + (2 * entry + at) * lanes).load(lanes) for at in range(2))
            offset = p.segment_offsets[segment] + depth
            for total, row in zip(totals, rows):
                total.value = dot.add_picked(total.value, (row + offset).load(WINDOW), picks, factors)
