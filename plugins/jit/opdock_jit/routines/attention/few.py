"""Attention for a decoder's next token, which is bound by reading the cache.

An item is one query, all heads that share a head of keys, and a part of the positions. It leaves a partial softmax
for each head, and a second launch merges the parts in their order.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opdock.toolkit.recording import ceil_div, maximum, minimum, round_up, sample
from opdock_jit.codegen.arguments import Floats, Int
from opdock_jit.codegen.builder import Builder, across_lanes, dot, unravel
from opdock_jit.codegen.functions import exp_of_negative
from opdock_jit.codegen.memory import Pointer, Variable
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.attention import careful
from opdock_jit.routines.attention.operands import LOWEST, Operands, Shared
from opdock_jit.routines.sums import first_lanes
from opdock_jit.runtime.trace import Trace

_CHUNK = 32
"""The keys whose scores are held at once."""
_MOST_HEADS, _ACROSS = 3, 4
"""A register tile is some heads by four keys, or by four vectors of a value."""
_FEWEST_KEYS_IN_A_PART = 16
_PEAK, _TOTAL, _MIXED = 0, 1, 16
"""Where a partial softmax has its largest score, the sum of its weights, and its weighted values."""


class _Arguments(NamedTuple):
    operands: Shared
    partials: Floats
    """[batch, head of keys, query, part, head in the group]"""
    parts: Int
    rows: Int
    """The heads of a group, rounded up to whole tiles."""
    query_stride: Int
    partial_stride: Int


@dataclass(frozen=True)
class Part(Launchable[_Arguments]):
    dtype: str
    heads: int
    name, arguments = "attention", _Arguments

    def item(self, b: Builder, given: _Arguments, item: Expr, scratch: Pointer) -> None:
        a, lanes = given.operands, b.target.lanes
        batch, shared, query, part = unravel(item, [a.k.shape[1], a.q.shape[2], given.parts])
        k, v = a.heads(self.dtype, batch, shared)
        length = a.length(b, batch)
        lowest, highest = b.variable(length), b.variable(0)
        for row in b.range(a.bias.strides[1].equals(0).select(1, a.group)):
            first, end = a.seen(b, (batch, shared * a.group + row, query), length)
            lowest.value, highest.value = lowest.value.at_most(first), highest.value.at_least(end)
        seen = (highest.value - lowest.value).at_least(0)
        first, end = (lowest.value + seen * (part + each) // given.parts for each in (0, 1))
        scores, queries = scratch, scratch + given.rows * _CHUNK
        partials = given.partials + item * given.rows * given.partial_stride

        def row_of(x: Any, row: Expr) -> Pointer:
            return x + dot((batch, shared * a.group + row.at_most(a.group - 1), query), x.strides)

        partials.clear(given.rows * given.partial_stride)
        for row in b.range(given.rows):
            partials[row * given.partial_stride + _PEAK] = LOWEST
            for step in b.range(0, a.depth, lanes):
                scaled = (row_of(a.q, row) + step).load_up_to(lanes, a.depth - step) * a.scale
                (queries + row * given.query_stride + step).store(scaled)
        for start in b.range(first, end, _CHUNK):
            count = (end - start).at_most(_CHUNK)
            keys, values = k + start * a.k.strides[2], v + start * a.v.strides[2]
            # Each pass fetches what the next will read. The last has nothing to fetch, and names its own values.
            following = (keys + _CHUNK * a.k.strides[2]).only_if(start + _CHUNK < end, values)
            for row in b.range(0, given.rows, self.heads):
                own = [queries + (row + each) * given.query_stride for each in range(self.heads)]
                _score(b, a, own, keys, count, scores + row * _CHUNK, values)
            for row in b.range(given.rows):
                bias = row_of(a.bias, row) + start
                _weigh(b, a, scores + row * _CHUNK, bias, count, partials + row * given.partial_stride)
            for row in b.range(0, given.rows, self.heads):
                mixed = [partials + (row + each) * given.partial_stride + _MIXED for each in range(self.heads)]
                _mix(b, a, scores + row * _CHUNK, values, count, mixed, following)


def _score(
    b: Builder, a: Operands, queries: Sequence[Pointer], k: Pointer, count: Expr, scores: Pointer, ahead: Pointer
) -> None:
    lanes = b.target.lanes
    whole = a.depth // (2 * lanes) * (2 * lanes)
    for key in b.range(0, count, _ACROSS):
        places = [(key + each).at_most(count - 1) for each in range(_ACROSS)]
        rows, later = ([x + place * by for place in places] for x, by in ((k, a.k.strides[2]), (ahead, a.v.strides[2])))
        sums = [[b.zeros(lanes) for _ in rows] for _ in queries]
        for step in b.range(0, whole, 2 * lanes):
            for row in later:
                _prefetch(row + step, 2 * lanes)
            for at in step, step + lanes:
                _add_products(sums, [(x + at).load(lanes) for x in queries], [(x + at).load(lanes) for x in rows])
        for at in b.range(whole, a.depth, lanes):
            loaded = [(x + at).load_up_to(lanes, a.depth - at) for x in rows]
            _add_products(sums, [(x + at).load(lanes) for x in queries], loaded)
        for head, vectors in enumerate(sums):
            (scores + key + head * _CHUNK).store(_four_sums([vector.value for vector in vectors]))


def _add_products(sums: Sequence[Sequence[Variable]], lefts: Sequence[Expr], rights: Sequence[Expr]) -> None:
    for column, right in enumerate(rights):
        for row, left in zip(sums, lefts):
            row[column].value = left.multiply_add(right.astype("float32"), row[column].value)


def _four_sums(vectors: Sequence[Expr]) -> Expr:
    """The sum of each vector's lanes. Until the last steps, no lane leaves its group of four."""

    def pairs(x: Expr, y: Expr) -> Expr:
        evens = [group + at for group in range(0, x.lanes, 4) for at in (0, 2, x.lanes, x.lanes + 2)]
        return x.shuffle(evens, y) + x.shuffle([at + 1 for at in evens], y)

    total = pairs(pairs(*vectors[:2]), pairs(*vectors[2:]))
    while (half := total.lanes // 2) >= 4:
        total = total.shuffle(range(half)) + total.shuffle(range(half, 2 * half))
    return total


def _weigh(b: Builder, a: Operands, scores: Pointer, bias: Pointer, count: Expr, partial: Pointer) -> None:
    """Turn a head's scores into weights, and bring its partial softmax to the new peak."""
    lanes = b.target.lanes
    peaks, totals = b.variable(partial[_PEAK].splat(lanes)), b.zeros(lanes)
    for key in b.range(0, count, lanes):
        score = b.variable((scores + key).load(lanes))
        with b.when(a.softcap.differs(0)):
            score.value = a.capped(score.value)
        with b.when(a.has_bias.differs(0)):
            score.value += (bias + key).load_up_to(lanes, count - key)
        (scores + key).store(kept := first_lanes(score.value, count - key, -math.inf))
        peaks.value = peaks.value.at_least(kept)
    peak = across_lanes(peaks.value, Expr.at_least)
    for key in b.range(0, count, lanes):
        (scores + key).store(weights := exp_of_negative((scores + key).load(lanes) - peak))
        totals.value += weights
    factor = exp_of_negative(partial[_PEAK] - peak)
    partial[_PEAK], partial[_TOTAL] = peak, partial[_TOTAL] * factor + across_lanes(totals.value, operator.add)
    for column in b.range(_MIXED, a.value_depth + _MIXED, lanes):
        (partial + column).store((partial + column).load(lanes) * factor)


def _mix(
    b: Builder, a: Operands, weights: Pointer, v: Pointer, count: Expr, mixed: Sequence[Pointer], ahead: Pointer
) -> None:
    lanes = b.target.lanes
    whole = a.value_depth // (_ACROSS * lanes) * (_ACROSS * lanes)
    for vectors, begin, end in (_ACROSS, 0, whole), (1, whole, a.value_depth):
        for column in b.range(begin, end, vectors * lanes):
            sums = [[b.zeros(lanes) for _ in range(vectors)] for _ in mixed]
            is_dense = a.k.strides[2].equals(a.value_depth)  # then the fetches can go in the order of memory
            later = ahead + is_dense.select(column * count, column)
            step = is_dense.select(vectors * lanes, a.k.strides[2])
            for key in b.range(count):
                row = v + key * a.v.strides[2] + column
                _prefetch(later + key * step, vectors * lanes)
                if vectors == 1:
                    loaded = [row.load_up_to(lanes, end - column)]
                else:
                    loaded = [(row + each * lanes).load(lanes) for each in range(vectors)]
                _add_products(sums, [weights[key + head * _CHUNK] for head in range(len(mixed))], loaded)
            for target, totals in zip(mixed, sums):
                for each, total in enumerate(totals):
                    place = target + column + each * lanes
                    place.store(place.load(lanes) + total.value)


def _prefetch(start: Pointer, count: int) -> None:
    for line in range(0, count, 32 if start.dtype == "float16" else 16):
        (start + line).prefetch(2)


@dataclass(frozen=True)
class Merge(Launchable[_Arguments]):
    dtype: str
    name, arguments = "attention.merge", _Arguments

    def item(self, b: Builder, given: _Arguments, item: Expr, scratch: Pointer) -> None:
        a, lanes, step = given.operands, b.target.lanes, given.rows * given.partial_stride
        batch, shared, query, row = unravel(item, [a.k.shape[1], a.q.shape[2], a.group])
        where = batch, shared * a.group + row, query
        partials = given.partials + item // a.group * given.parts * step + row * given.partial_stride
        sink, factors = a.sink(where[1]), scratch
        peak = b.variable(sink.at_least(LOWEST))
        for part in b.range(given.parts):
            peak.value = peak.value.at_least(partials[part * step + _PEAK])
        total = b.variable(exp_of_negative(sink - peak.value))
        for part in b.range(given.parts):
            factors[part] = exp_of_negative(partials[part * step + _PEAK] - peak.value)
            total.value += factors[part] * partials[part * step + _TOTAL]
        y, is_nan = a.y + dot(where, a.y.strides), b.zeros(lanes, "bool")
        for column in b.range(0, a.value_depth, lanes):
            mixed = b.zeros(lanes)
            for part in b.range(given.parts):
                mixed.value += (partials + part * step + column + _MIXED).load(lanes) * factors[part]
            (y + column).store_up_to(result := mixed.value / total.value, a.value_depth - column)
            is_nan.value |= result.differs(result)
        with b.when(is_nan.value.any()):
            careful.compute_row(b, a, self.dtype, where, scratch)


def launch(trace: Trace, a: Operands, complaint: tuple[Any, ...]) -> None:
    (batch, groups, _, depth), queries, lanes = a.k.shape, a.q.shape[2], trace.target.lanes
    keys, units = minimum(a.bias.shape[3], maximum(a.visible - a.hidden, 0)), batch * groups * queries
    most_parts = ceil_div(3 * trace.threads, units) if trace.threads > 1 else 1
    parts = minimum(most_parts, maximum(keys // _FEWEST_KEYS_IN_A_PART, 1))
    heads = ceil_div(sample(a.group), ceil_div(sample(a.group), _MOST_HEADS))
    rows, query_stride, partial_stride = round_up(a.group, heads), round_up(depth, 16), round_up(a.value_depth, 16)
    partial_stride += _MIXED
    partials = trace.empty((units, parts, rows, partial_stride))
    arguments = _Arguments(a, partials, parts, rows, query_stride, partial_stride)
    cycles = units * (keys + _FEWEST_KEYS_IN_A_PART) * (depth + a.value_depth) * (12 + rows) // 16
    trace.launch(Part(a.k.dtype, heads), arguments, units * parts, cycles, rows * (_CHUNK + query_stride), complaint)
    cycles, scratch = units * a.group * parts * (20 + a.value_depth // 4), parts + careful.scratch_size(a, lanes)
    trace.launch(Merge(a.k.dtype), arguments, units * a.group, cycles, scratch, complaint)
