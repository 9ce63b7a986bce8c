"""The ways to multiply one group of activations by one group of weights.

Each `prepare`s a row's activations as a record of words, and `decode`s a vector of columns into parts. The record suits
the order in which fields come out of their words most cheaply, so the weights need no rearranging.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from operator import add
from typing import TypeAlias

from opdock_jit.codegen.builder import across_lanes
from opdock_jit.codegen.byte_dots import TILE_VECTORS, ByteDot
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.few_bits.layout import Block, Layout

Parts: TypeAlias = Callable[[int, int], Expr]
"""Gives a decoded part for the vector that starts at a column of the strip."""

_LARGEST_BYTE = 127
_ROUNDING = 1.5 * 2**23
"""Added to a small float, it leaves the nearest integer in the lowest bits."""
_SMALLEST_RANGE = 8 << 23
"""The bits of 2**-119. The reciprocal of a smaller group's scale would overflow."""


@dataclass(frozen=True)
class Arithmetic(ABC):
    layout: Layout

    @property
    @abstractmethod
    def record(self) -> int:
        """The words of one group of one row."""

    @property
    @abstractmethod
    def parts(self) -> int: ...

    @property
    @abstractmethod
    def cycles(self) -> int:
        """A rough cost of one record by one strip."""

    @abstractmethod
    def prepare(self, x: Expr, record: Pointer) -> None: ...

    @abstractmethod
    def decode(self, block: Block, group: Expr, part: int, column: int) -> Expr:
        """As float32, or as its bits."""

    @abstractmethod
    def accumulate(self, records: Sequence[Pointer], parts: Parts, sums: Sequence[Pointer]) -> None:
        """For each row, add the products of its record to its sums, which are one strip wide."""

    @property
    def columns(self) -> range:
        return range(0, self.layout.width, self.layout.lanes)


@dataclass(frozen=True)
class Dequantized(Arithmetic):
    """An ordinary product of floats. Decoding is slow, so it is for many rows."""

    @property
    def record(self) -> int:
        return self.layout.group

    parts = cycles = record

    def prepare(self, x: Expr, record: Pointer) -> None:
        record.store(x)

    def decode(self, block: Block, group: Expr, part: int, column: int) -> Expr:
        (index, place), lanes = divmod(part * self.layout.bits, 32), self.layout.lanes
        return block.dequantized(block.fields(group, index, column, lanes) >> place, column, lanes)

    def accumulate(self, records: Sequence[Pointer], parts: Parts, sums: Sequence[Pointer]) -> None:
        b, lanes = sums[0].b, self.layout.lanes
        totals = [[b.constant(0, "float32", lanes)] * TILE_VECTORS for _ in records]
        for part in range(self.parts):
            weights = [parts(part, column) for column in self.columns]
            for row, record in zip(totals, records):
                factor = record[part].splat(lanes)
                row[:] = [factor.multiply_add(weight, total) for weight, total in zip(weights, row)]
        for row, start in zip(totals, sums):
            for total, column in zip(row, self.columns):
                (start + column).store((start + column).load(lanes) + total)


@dataclass(frozen=True)
class _Unscaled(Arithmetic):
    """Multiplies by the fields as they are. The zero point comes off afterwards, times the activations' sum."""

    @property
    @abstractmethod
    def steps(self) -> int:
        """The parts that hold fields. The scales follow them, and then the zero points."""

    @abstractmethod
    def _step(self, block: Block, group: Expr, step: int, column: int) -> Expr: ...

    @property
    def parts(self) -> int:
        return self.steps + 2

    def decode(self, block: Block, group: Expr, part: int, column: int) -> Expr:
        if part < self.steps:
            return self._step(block, group, part, column)
        return (block.scales if part == self.steps else block.zero_points)(column, self.layout.lanes)


@dataclass(frozen=True)
class InFloats(_Unscaled):
    """A field is masked but not shifted down, and its activation is made smaller to match.

    A record is the activations, and then their negated sum.
    """

    @property
    def steps(self) -> int:
        return self.layout.group

    @property
    def record(self) -> int:
        return self.layout.group + 1

    @property
    def cycles(self) -> int:
        return 2 * self.layout.group

    def prepare(self, x: Expr, record: Pointer) -> None:
        record.store(x * x.b.vector([2.0 ** -(step * self.layout.bits % 16) for step in range(self.steps)], "float32"))
        record[self.steps] = -across_lanes(x, add)

    def _step(self, block: Block, group: Expr, step: int, column: int) -> Expr:
        bits = self.layout.bits
        index, place = divmod(step * bits, 32)
        half = block.fields(group, index, column, self.layout.lanes) >> place // 16 * 16
        return (half & (1 << bits) - 1 << place % 16).reinterpret("int32").astype("float32")

    def accumulate(self, records: Sequence[Pointer], parts: Parts, sums: Sequence[Pointer]) -> None:
        lanes = self.layout.lanes
        for record, start in zip(records, sums):
            # Two chains for each vector, or each multiply-add would wait for the one before.
            ready = [parts(self.steps + 1, column) * record[self.steps] for column in self.columns]
            waiting = [parts(0, column) * record[0] for column in self.columns]
            for step in range(1, self.steps):
                factor = record[step].splat(lanes)
                pairs = zip(self.columns, ready)
                ready, waiting = waiting, [parts(step, column).multiply_add(factor, total) for column, total in pairs]
            for column, total in zip(self.columns, map(add, ready, waiting)):
                (start + column).store(total.multiply_add(parts(self.steps, column), (start + column).load(lanes)))


@dataclass(frozen=True)
class InBytes(_Unscaled):
    """The activations of a group are rounded to int8, with a scale of their own.

    A record is those bytes, their scale, and their negated sum. That is a float if there are zero points, and otherwise
    an integer, times the centre. A NaN or an infinity becomes the scale, and so reaches every result of its row.
    """

    dot: ByteDot

    @property
    def _words(self) -> int:
        return self.layout.group // 4

    @property
    def digits(self) -> int:
        """A field that is too large for the instruction is multiplied as two nibbles, each with sums of its own."""
        return 1 if self.dot.is_exact(self._words, (1 << self.layout.bits) - 1, _LARGEST_BYTE) else 2

    @property
    def steps(self) -> int:
        return self._words * self.digits

    @property
    def record(self) -> int:
        return self._words + 2

    @property
    def cycles(self) -> int:
        return self.steps + 3

    def prepare(self, x: Expr, record: Pointer) -> None:
        layout, each = self.layout, 8 // self.layout.bits
        # As integers, magnitudes keep their order, and NaN is the largest.
        largest = across_lanes(x.reinterpret("int32") & 0x7FFFFFFF, Expr.at_least)
        reach = largest.at_least(_SMALLEST_RANGE).reinterpret("float32")
        rounded = x.multiply_add(_LARGEST_BYTE / reach, _ROUNDING).reinterpret("int32")
        order = [(step // each * 4 + byte) * each + step % each for step in range(self._words) for byte in range(4)]
        record.viewed_as("int8").store(rounded.astype("int8").shuffle(order))
        record[self._words] = largest.equals(0).select(0.0, reach * (1 / _LARGEST_BYTE))
        total = -across_lanes(rounded, add).astype("int16").astype("int32")
        offset = total.astype("float32") if layout.zero_points else (total * layout.centre).reinterpret("float32")
        record[self._words + 1] = offset

    def _step(self, block: Block, group: Expr, step: int, column: int) -> Expr:
        (word, digit), bits = divmod(step, self.digits), self.layout.bits // self.digits
        index, place = divmod(word * self.layout.bits, 8)
        fields = block.fields(group, index, column, self.layout.lanes) >> place + digit * bits
        return (fields & 0x01010101 * ((1 << bits) - 1)).reinterpret("float32")

    def accumulate(self, records: Sequence[Pointer], parts: Parts, sums: Sequence[Pointer]) -> None:
        for record, row, start in zip(records, self._products(records, parts), sums):
            factor, offset = record[self._words], record[self._words + 1]
            for column, total in zip(self.columns, row):
                value, result = total.astype("float32"), start + column
                if self.layout.zero_points:
                    value = parts(self.steps + 1, column).multiply_add(offset, value)
                result.store(value.multiply_add(parts(self.steps, column) * factor, result.load(value.lanes)))

    def _products(self, records: Sequence[Pointer], parts: Parts) -> list[list[Expr]]:
        """The int32 sums, by row and vector. Without zero points, they have the centre taken off."""
        dot, words = self.dot, [record.viewed_as("int32") for record in records]
        zero, cells = words[0].b.constant(0, "int32", dot.lanes), list(product(range(self.digits), self.columns))
        offsets = [zero if self.layout.zero_points else each[self._words + 1].splat(dot.lanes) for each in words]
        initials = [[zero if digit else offset for digit, _ in cells] for offset in offsets]
        partials = [list(map(dot.begin, row)) for row in initials]
        for word in range(self._words):
            weights = [parts(word * self.digits + digit, column).reinterpret("int32") for digit, column in cells]
            for row, each in zip(partials, words):
                factor = each[word].splat(dot.lanes)
                row[:] = [dot.add(partial, weight, factor) for partial, weight in zip(row, weights)]
        totals = [list(map(dot.end, *rows)) for rows in zip(partials, initials)]
        if self.digits == 1:
            return totals
        return [[low + (high << 4) for low, high in zip(row, row[TILE_VECTORS:])] for row in totals]
