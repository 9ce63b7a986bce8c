"""The integer microkernel in matrix registers. It reads the same panels, and rows that were gathered for it."""

import itertools
from dataclasses import dataclass

from opdock_jit.codegen.arguments import Parameters, read
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.byte_dots import TILE_VECTORS
from opdock_jit.codegen.matrix_registers import ROW_BYTES, ROWS, Register
from opdock_jit.codegen.memory import Pointer, Variable
from opdock_jit.codegen.routine import Routine
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.eight_bits.microkernel import Product
from opdock_jit.routines.eight_bits.weights import DIRECTORY_WORDS, STEP

TILE_ROWS = 2 * ROWS
_LANES = ROW_BYTES // STEP
_WIDTH = TILE_VECTORS * _LANES


def gather_row(row: Pointer, segments: Pointer, count: Expr, depth: Expr, target: Pointer) -> None:
    """Join the segments of a row, and fill it up with zeros. Both are touched up to `ROW_BYTES` beyond their ends."""
    b = row.b
    for segment in b.range(count):
        source = row + segments[segment]
        for at in b.range(0, depth, ROW_BYTES):
            (target + segment * depth + at).store((source + at).load(ROW_BYTES))
    (target + count * depth).store(b.constant(0, "uint8", ROW_BYTES))


@dataclass(frozen=True)
class MultiplyByteMatrices(Routine):
    """Returns the address where prefetching stopped.

    A row is one segment of whole registers, and the next starts `ROW_BYTES` after its end. Rows are read and written up
    to a multiple of `ROWS`.
    """

    has_zero_points: bool
    parameter_count = len(Product._fields)

    def build(self, b: Builder) -> None:
        p = read(Product, Parameters(b.parameters))
        ahead = b.variable(p.ahead)
        for column in b.range(0, p.columns, _WIDTH):
            for row in b.range(0, p.row_count, TILE_ROWS):
                with b.cases() as case:
                    for height, width in itertools.product((2, 1), range(TILE_VECTORS, 0, -1)):
                        is_tall = p.row_count - row > (height - 1) * ROWS
                        with case(is_tall & (p.columns - column > (width - 1) * _LANES)):
                            self._tile(b, p, row, column, height, width, ahead)
        b.leave(ahead.value)

    def _tile(self, b: Builder, p: Product, row: Expr, column: Expr, height: int, width: int, ahead: Variable) -> None:
        registers = (Register(b, number) for number in itertools.count())
        lefts, rights = ([next(registers) for _ in range(count)] for count in (height, width))
        sums = {place: next(registers) for place in itertools.product(range(height), range(width))}
        panel = (p.panels + p.directory[column // _WIDTH * DIRECTORY_WORDS]).viewed_as("int32")
        result = p.result.viewed_as("int32") + row * p.result_stride + column
        places = {(down, across): result + down * ROWS * p.result_stride + across * _LANES for down, across in sums}
        initial = panel.load(_WIDTH) * p.zero_point.astype("int32")
        if self.has_zero_points:
            for index in b.range(height * ROWS):
                row_sum = p.row_sums.viewed_as("int32")[row + index]
                (result + index * p.result_stride).store(initial + (panel + _WIDTH).load(_WIDTH) * row_sum)
        else:
            result.store(initial)
        for (down, across), total in sums.items():
            total.load(places[down * self.has_zero_points, across], 4 * p.result_stride * self.has_zero_points)
        rows, stride = p.rows + p.row_offsets[row], p.segment_depth + ROW_BYTES
        weights = panel + _WIDTH * (1 + self.has_zero_points)
        for depth in b.range(0, p.segment_depth, ROW_BYTES):
            for line in b.range(0, p.ahead_step * ROWS, ROW_BYTES):
                Pointer.at(ahead.value + line, "uint8").prefetch(2)
            ahead.value += p.ahead_step * ROWS
            for (down, across), total in sums.items():
                if across == 0:
                    lefts[down].load(rows + down * ROWS * stride + depth, stride)
                if down == 0:
                    rights[across].load(weights + depth // STEP * _WIDTH + across * _LANES, STEP * _WIDTH)
                total.add_product(lefts[down], rights[across])
        for place, total in sums.items():
            total.store(places[place], 4 * p.result_stride)
