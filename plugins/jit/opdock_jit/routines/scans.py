"""Running totals along an axis, and the position of its extreme."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from opdock.toolkit.recording import Tensor, ceil_div, coincide
from opdock_jit.codegen.arguments import Bytes, Int, Offsets
from opdock_jit.codegen.builder import Builder, across_lanes, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.reduce import FOLDS, lanes_of, neutral
from opdock_jit.runtime.trace import Trace

_FEWEST_LANES = 4
"""For fewer lines side by side, scalars are faster."""


class _Lines(NamedTuple):
    """A tensor as dense [outer, length, inner], with its axes in `order`."""

    x: Tensor
    order: list[int]
    outer: int
    length: int
    inner: int


def _lines(trace: Trace, x: Tensor, axis: int) -> _Lines:
    order = x.order
    x, place = trace.contiguous(x.permuted(order)), order.index(axis)
    return _Lines(x, order, math.prod(x.shape[:place]), x.shape[place], math.prod(x.shape[place + 1 :]))


class _ScanArguments(NamedTuple):
    x: Bytes
    y: Bytes
    length: Int
    inner: Int
    blocks: Int
    first: Int
    step: Int


@dataclass(frozen=True)
class Scan(Launchable[_ScanArguments]):
    kind: str
    dtype: str
    exclusive: bool
    lanes: int
    name, arguments = "scan", _ScanArguments

    def item(self, b: Builder, a: _ScanArguments, item: Expr, scratch: Pointer) -> None:
        outer, block = unravel(item, [a.blocks])
        start, columns = outer * a.length * a.inner + a.first + block * self.lanes, a.inner - block * self.lanes
        wide = "float64" if (self.kind, self.dtype) == ("sum", "float32") else self.dtype  # a long sum would drift
        total = b.variable(b.constant(neutral(self.kind, wide), wide, self.lanes))
        for position in b.range(a.length):
            x, y = (each.viewed_as(self.dtype) + (start + position * a.step) for each in (a.x, a.y))
            before, term = total.value, x.load() if self.lanes == 1 else x.load_up_to(self.lanes, columns)
            total.value = FOLDS[self.kind](before, term.astype(wide))
            result = (before if self.exclusive else total.value).astype(self.dtype)
            if self.lanes == 1:
                y.store(result)
            else:
                y.store_up_to(result, columns)


def scan(trace: Trace, kind: Literal["sum", "product"], x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    x, order, outer, length, inner = _lines(trace, x, axis)
    y, lanes = trace.empty(x.shape, x.dtype), 1 if inner < _FEWEST_LANES else lanes_of(trace.target, x.dtype)
    if y.size:
        first, step = ((length - 1) * inner, -inner) if reverse else (0, inner)
        arguments = _ScanArguments(x, y, length, inner, ceil_div(inner, lanes), first, step)
        items = outer * arguments.blocks
        trace.launch(Scan(kind, x.dtype, exclusive, lanes), arguments, items, items * (20 + length * (3 + lanes // 2)))
    return y.unpermuted(order)


class _SearchArguments(NamedTuple):
    x: Bytes
    y: Offsets
    length: Int
    inner: Int
    blocks: Int


@dataclass(frozen=True)
class Search(Launchable[_SearchArguments]):
    kind: str
    dtype: str
    last: bool
    along: bool
    """Whether the lanes run along the axis, which is then the dense one, and not across it."""
    lanes: int
    counter: str
    """The type of a position."""
    name, arguments = "search", _SearchArguments

    def item(self, b: Builder, a: _SearchArguments, item: Expr, scratch: Pointer) -> None:
        (outer, block), lanes, fill = unravel(item, [a.blocks]), self.lanes, neutral(self.kind, self.dtype)
        x, columns = a.x.viewed_as(self.dtype) + (outer * a.length * a.inner + block * lanes), a.inner - block * lanes
        best = b.variable(b.constant(fill, self.dtype, lanes))
        found = b.variable(b.constant(-lanes if self.last else 0, self.counter, lanes))
        for position in b.range(0, a.length, lanes if self.along else 1):
            count = a.length - position if self.along else columns
            value = (x + position * a.inner).load_up_to(lanes, count, fill=fill)
            wins = ~self._beats(best.value, value) if self.last else self._beats(value, best.value)
            if self.last:  # a lane beyond the end could win a tie
                wins &= b.lane_numbers(lanes) < count.at_most(lanes).astype("int32")
            best.value = wins.select(value, best.value)
            found.value = wins.select(position.astype(self.counter), found.value)
        y = a.y + (outer * a.inner + block * lanes)
        if self.along:
            loses = self._beats(across_lanes(best.value, FOLDS[self.kind]), best.value)
            among = "max" if self.last else "min"
            places = found.value + b.lane_numbers(lanes).astype(self.counter)
            y.store(across_lanes(loses.select(neutral(among, self.counter), places), FOLDS[among]).astype("int64"))
        else:
            y.store_up_to(found.value.astype("int64"), columns)

    def _beats(self, x: Expr, y: Expr) -> Expr:
        """A NaN beats all else, and ties with another."""
        no_better = x <= y if self.kind == "max" else x >= y
        return ~no_better & y.equals(y)


def search(trace: Trace, kind: Literal["max", "min"], x: Tensor, axis: int, last: bool) -> Tensor:
    shape = [1 if at == axis else size for at, size in enumerate(x.shape)]
    x, order, outer, length, inner = _lines(trace, x, axis)
    y, lanes = trace.empty(shape, "int64", order), 2 * trace.target.lanes
    kernel = Search(kind, x.dtype, last, coincide(inner, 1), lanes, "int32" if length < 1 << 30 else "int64")
    blocks = ceil_div(inner, lanes)
    cycles = outer * blocks * 40 + x.size // 4
    trace.launch(kernel, _SearchArguments(x, y, length, inner, blocks), outer * blocks, cycles)
    return y
