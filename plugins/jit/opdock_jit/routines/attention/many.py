"""Attention for many queries, which is bound by arithmetic.

Each lane of a vector is a column: one query of one head. So the softmax needs no work across lanes, and both products
read keys and values an element at a time, as rows. Only the queries and the results are transposed. The heads that
share their keys are neighbouring columns, and an item is a few panels of columns.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from opdock.toolkit.recording import are_known, ceil_div, maximum, minimum, round_up
from opdock_jit.codegen.arguments import Int
from opdock_jit.codegen.builder import Builder, across_lanes, dot, unravel
from opdock_jit.codegen.functions import exp_of_negative
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.attention import careful
from opdock_jit.routines.attention.operands import LOWEST, Operands, Shared
from opdock_jit.runtime.trace import Trace

_CHUNK = 96
"""The keys whose scores are held at once."""
_TALL, _SHORT = 6, 4
"""A register tile's two heights."""
_UNROLL = 4
_MOST_PANELS, _MOST_COLUMNS = 16, 384
_SPARE = 16
"""Rows for a tile or a transposition to run on into."""


class _Arguments(NamedTuple):
    operands: Shared
    panels: Int
    blocks: Int
    key_stride: Int
    value_stride: Int


class _Panel:
    """The state of some columns, as rows of one element for each."""

    HEAD = 6

    def __init__(self, start: Pointer, width: int, given: _Arguments) -> None:
        self.width, self.peaks, self.totals = width, start, start + width
        self.firsts, self.ends = ((start + row * width).viewed_as("int32") for row in (2, 3))
        self.bias_offsets = (start + 4 * width).viewed_as("int64")
        self.queries = start + self.HEAD * width
        self.mixed = self.queries + given.key_stride * width

    @property
    def first(self) -> Expr:
        """The first key that any column sees."""
        return across_lanes(self.firsts.load(self.width), Expr.at_most).astype("int64")

    @property
    def end(self) -> Expr:
        return across_lanes(self.ends.load(self.width), Expr.at_least).astype("int64")

    @classmethod
    def rows(cls, given: _Arguments) -> Any:
        return given.key_stride + given.value_stride + (cls.HEAD + _SPARE)


@dataclass(frozen=True)
class Block(Launchable[_Arguments]):
    dtype: str
    width: int
    """The columns of a panel, and of a register tile."""
    name, arguments = "attention", _Arguments

    def item(self, b: Builder, given: _Arguments, item: Expr, scratch: Pointer) -> None:
        a, width = given.operands, self.width
        batch, shared, turn = unravel(item, [a.k.shape[1], given.blocks])
        begin = (given.blocks - 1 - turn) * given.panels * width  # later queries see more keys, so they go first
        stop = (begin + given.panels * width).at_most(a.q.shape[2] * a.group)
        length, (k, v) = a.length(b, batch), a.heads(self.dtype, batch, shared)
        scores, keys = scratch, scratch + (_CHUNK + _SPARE) * width
        values = keys + (_CHUNK + _SPARE) * given.key_stride
        states = values + (_CHUNK + _SPARE) * given.value_stride

        def place(column: Expr) -> tuple[Expr, Expr, Expr]:
            """Columns beyond the last repeat it."""
            query, row = unravel(column.at_most(stop - 1), [a.group])
            return batch, shared * a.group + row, query

        def panel_at(column: Expr) -> _Panel:
            return _Panel(states + (column - begin) * _Panel.rows(given), width, given)

        lowest, highest = b.variable(length), b.variable(0)
        for column in b.range(begin, stop, width):
            _open(b, a, panel := panel_at(column), place, column, length)
            lowest.value, highest.value = lowest.value.at_most(panel.first), highest.value.at_least(panel.end)
        first, end = lowest.value, highest.value
        for start in b.range(first, end, _CHUNK):
            count = (end - start).at_most(_CHUNK)
            _stage(b, k + start * a.k.strides[2], a.k.strides[2], count, a.depth, keys, given.key_stride)
            _stage(b, v + start * a.v.strides[2], a.v.strides[2], count, a.value_depth, values, given.value_stride)
            for column in b.range(begin, stop, width):
                panel = panel_at(column)
                key = panel.first.at_least(start)
                seen = panel.end.at_most(start + count) - key
                with b.when(seen > 0):
                    rows = keys + (key - start) * given.key_stride
                    _multiply(b, rows, (given.key_stride, 1), seen, a.depth, panel.queries, width, scores)
                    _adjust(b, a, panel, scores, key, seen)
                    line, is_value = unravel((column - begin) // width, [b.integer(2)])
                    stride = is_value.equals(0).select(a.k.strides[2], a.v.strides[2])
                    ahead = (
                        k.only_if(is_value.equals(0), v) + (start + count) * stride + (16 * line).at_most(a.depth - 1)
                    )
                    factors = _weigh(b, panel, scores, seen, ahead, (start + count < end).select(stride, 0))
                    rows = values + (key - start) * given.value_stride
                    _multiply(
                        b, rows, (1, given.value_stride), a.value_depth, seen, scores, width, panel.mixed, factors
                    )
        for column in b.range(begin, stop, width):
            panel, count = panel_at(column), (stop - column).at_most(width)
            offsets = b.array("int64", width)
            for lane in b.range(width):
                offsets[lane] = dot(place(column + lane), a.y.strides)
            are_nan = _close(b, a, panel, offsets)
            for lane in b.range(count):
                with b.when(are_nan[lane]):
                    careful.compute_row(b, a, self.dtype, place(column + lane), scratch)


def _open(
    b: Builder, a: Operands, panel: _Panel, place: Callable[[Expr], tuple[Expr, ...]], column: Expr, length: Expr
) -> None:
    width, offsets = panel.width, b.array("int64", panel.width)
    for lane in b.range(width):
        where = place(column + lane)
        offsets[lane], panel.bias_offsets[lane] = dot(where, a.q.strides), dot(where, a.bias.strides)
        panel.firsts[lane], panel.ends[lane] = (key.astype("int32") for key in a.seen(b, where, length))
        panel.peaks[lane] = a.sink(where[1])
    sinks = panel.peaks.load(width)
    panel.peaks.store(sinks.at_least(LOWEST))
    panel.totals.store(exp_of_negative(sinks - sinks.at_least(LOWEST)))
    panel.mixed.clear((a.value_depth + _SPARE) * width)
    _read_transposed(b, a.q, offsets, a.depth, panel.queries, width, lambda x, _: x * a.scale)


def _close(b: Builder, a: Operands, panel: _Panel, offsets: Pointer) -> Pointer:
    """Store the results, and give a flag for each column that has a NaN."""
    lanes, width = b.target.lanes, panel.width
    flags, staged = b.array("bool", width), b.array("float32", lanes * lanes)
    for lane in b.range(0, width, lanes):
        factors, is_nan = 1 / (panel.totals + lane).load(lanes), b.zeros(lanes, "bool")
        for row in b.range(a.value_depth):
            mixed = panel.mixed + row * width + lane
            mixed.store(result := mixed.load(lanes) * factors)
            is_nan.value |= result.differs(result)
        (flags + lane).store(is_nan.value)
        for step in b.range(0, a.value_depth, lanes):
            rows = [(panel.mixed + step * width + lane + each * width).load(lanes) for each in range(lanes)]
            for each, vector in enumerate(_transposed(rows)):
                (staged + each * lanes).store(vector)
            for at in b.range(lanes):
                vector = (staged + at * lanes).load(lanes)
                (a.y + offsets[lane + at] + step).store_up_to(vector, a.value_depth - step)
    return flags


def _read_transposed(
    b: Builder,
    x: Pointer,
    offsets: Pointer,
    count: Expr,
    target: Pointer,
    width: int,
    combine: Callable[[Expr, Expr], Expr],
) -> None:
    """Each column has `count` elements at its offset. They are combined with what the rows of `target` hold."""
    lanes = b.target.lanes
    staged = b.array("float32", lanes * lanes)
    for lane in b.range(0, width, lanes):
        for step in b.range(0, count, lanes):
            rows = [b.zeros(lanes) for _ in range(lanes)]
            with b.cases() as case:
                with case(count - step >= lanes):
                    for each, row in enumerate(rows):
                        row.value = (x + step + offsets[lane + each]).load(lanes)
                with case():
                    for at in b.range(lanes):
                        (staged + at * lanes).store((x + step + offsets[lane + at]).load_up_to(lanes, count - step))
                    for each, row in enumerate(rows):
                        row.value = (staged + each * lanes).load(lanes)
            for each, vector in enumerate(_transposed([row.value for row in rows])):
                place = target + step * width + lane + each * width
                place.store(combine(vector, place.load(lanes)))


def _transposed(rows: list[Expr]) -> list[Expr]:
    """Each round exchanges the blocks that lie off the diagonal, at half the size of the round before."""
    lanes = block = len(rows)
    while block := block // 2:
        lower = [at - block + lanes if at & block else at for at in range(lanes)]
        upper = [at + lanes if at & block else at + block for at in range(lanes)]
        rows = [rows[at & ~block].shuffle(upper if at & block else lower, rows[at | block]) for at in range(lanes)]
    return rows


def _stage(b: Builder, x: Pointer, stride: Expr, count: Expr, depth: Expr, target: Pointer, step: Expr) -> None:
    """Copy rows together as float32. Where they lie, they may all compete for the same lines of the cache."""
    for row in b.range(count):
        for at in b.range(0, depth, 16):
            (x + (row + 8) * stride + at).prefetch()
            (target + row * step + at).store((x + row * stride + at).load_up_to(16, depth - at).astype("float32"))


def _multiply(
    b: Builder,
    x: Pointer,
    strides: tuple[Expr | int, Expr | int],
    rows: Expr,
    steps: Expr,
    panel: Pointer,
    width: int,
    result: Pointer,
    factors: Expr | None = None,
) -> None:
    """[row, step] by [step, column]. With `factors`, it is added to the result times those."""
    row, unrolled = b.variable(0), steps // _UNROLL * _UNROLL

    def tile(height: int) -> None:
        lines = [x + row.value * strides[0] + each * strides[0] for each in range(height)]
        sums = [b.zeros(width) for _ in lines]
        for begin, end, count in (0, unrolled, _UNROLL), (unrolled, steps, 1):
            for step in b.range(begin, end, count):
                for each in range(count):
                    weights = (panel + step * width + each * width).load(width)
                    for line, total in zip(lines, sums):
                        total.value = weights.multiply_add((line + step * strides[1])[each * strides[1]], total.value)
        for each, total in enumerate(sums):
            place = result + row.value * width + each * width
            place.store(total.value if factors is None else place.load(width).multiply_add(factors, total.value))
        row.value += height

    with b.repeat_while(lambda: row.value < rows), b.cases() as case:
        left = rows - row.value
        with case((left > 2 * _SHORT) | ((left > _SHORT) & (left <= _TALL))):
            tile(_TALL)
        with case():
            tile(_SHORT)


def _adjust(b: Builder, a: Operands, panel: _Panel, scores: Pointer, first: Expr, count: Expr) -> None:
    """Cap the scores, add the bias, and hide the keys that only some of the columns see."""
    width, lanes = panel.width, b.target.lanes
    with b.when(a.softcap.differs(0)):
        for at in b.range(0, count * width, lanes):
            (scores + at).store(a.capped((scores + at).load(lanes)))
    with b.when(a.has_bias.differs(0)), b.cases() as case:
        with case(panel.bias_offsets.load(width).differs(panel.bias_offsets[0]).any()):
            _read_transposed(b, a.bias + first, panel.bias_offsets, count, scores, width, lambda x, score: score + x)
        with case():
            bias = a.bias + first + panel.bias_offsets[0]
            for key in b.range(count):
                (scores + key * width).store((scores + key * width).load(width) + bias[key])
    firsts, ends = panel.firsts.load(width), panel.ends.load(width)
    begin = across_lanes(firsts, Expr.at_least).astype("int64").at_most(first + count).at_least(first)
    end = across_lanes(ends, Expr.at_most).astype("int64").at_least(begin)  # all columns see the keys between
    for edge in (first, begin), (end, first + count):
        for key in b.range(*edge):
            position, row = key.astype("int32"), scores + (key - first) * width
            row.store(((firsts <= position) & (ends > position)).select(row.load(width), -math.inf))


def _weigh(b: Builder, panel: _Panel, scores: Pointer, count: Expr, ahead: Pointer, stride: Expr) -> Expr:
    """Turn the scores into weights. Returns the factors that bring earlier sums to the new peaks.

    Meanwhile it fetches one cache line of each key or value of the next chunk.
    """
    width = panel.width
    before, totals = panel.peaks.load(width), b.zeros(width)
    peaks = b.variable(before)
    for key in b.range(count):
        peaks.value = peaks.value.at_least((scores + key * width).load(width))
    for key in b.range(count):
        (scores + key * width).store(weights := exp_of_negative((scores + key * width).load(width) - peaks.value))
        totals.value += weights
        (ahead + key * stride).prefetch(2)
    factors = exp_of_negative(before - peaks.value)
    panel.peaks.store(peaks.value)
    panel.totals.store(panel.totals.load(width).multiply_add(factors, totals.value))
    return factors


def launch(trace: Trace, a: Operands, complaint: tuple[Any, ...]) -> None:
    (batch, groups, _, depth), columns, target = a.k.shape, a.q.shape[2] * a.group, trace.target
    # The widest tile is faster, but a short run would leave most of it empty.
    is_wide = are_known([columns]) and -columns % target.panel * 8 < columns
    width = target.panel if is_wide else 2 * target.lanes
    count = ceil_div(columns, width)
    most = min(_MOST_PANELS, _MOST_COLUMNS // width)
    blocks = maximum(ceil_div(count, most), minimum(ceil_div(4 * (trace.threads - 1), batch * groups), count))
    panels = ceil_div(count, blocks)
    given = _Arguments(a, panels, ceil_div(count, panels), round_up(depth, 16), round_up(a.value_depth, 32) + 16)
    scratch = (_CHUNK + _SPARE) * (width + given.key_stride + given.value_stride) + panels * width * _Panel.rows(given)
    keys = minimum(a.bias.shape[3], maximum(a.visible - a.hidden, 0))
    cycles = batch * groups * count * (keys + 16) * (depth + a.value_depth + 16)
    trace.launch(Block(a.k.dtype, width), given, batch * groups * given.blocks, cycles, scratch, complaint)
