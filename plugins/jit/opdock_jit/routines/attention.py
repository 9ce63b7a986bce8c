"""softmax(Q Kᵀ scale + mask) V for one head and a block of queries at a time, so that the scores stay in cache."""

import math
import operator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from opdock.toolkit.recording import AttentionInputs, Tensor, ceil_div, if_less, maximum, round_up
from opdock_jit.codegen.arguments import Callee, Floats4D, Int, Real
from opdock_jit.codegen.builder import Builder, across_lanes, dot, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.microkernel import Multiply, Product, cycles_of
from opdock_jit.routines.rows import exponentiate, row_lanes
from opdock_jit.routines.sums import first_lanes, sum_of_vectors
from opdock_jit.runtime.trace import Trace

_ROWS = 12
"""The queries whose scores are held at once."""
_FEWEST_TO_PACK = 4
"""For fewer queries, as when a decoder adds one token, packing the keys would cost more than it saves."""


class _Arguments(NamedTuple):
    q: Floats4D
    k: Floats4D
    v: Floats4D
    mask: Floats4D
    y: Floats4D
    group: Int
    """The query heads that share a head of keys."""
    visible: Int
    """The keys that the first query sees. Each later one sees one more."""
    hides: Int
    """Whether a key is hidden where the mask is -inf, as it is beyond the visible ones."""
    scale: Real
    block: Int
    blocks: Int
    score_stride: Int
    value_stride: Int
    multiply: Callee

    @property
    def keys(self) -> Expr:
        return self.k.shape[2]

    @property
    def depth(self) -> Expr:
        return self.k.shape[3]

    @property
    def value_depth(self) -> Expr:
        return self.v.shape[3]


@dataclass(frozen=True)
class Attention(Launchable[_Arguments]):
    name, arguments = "attention", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        batch, head, block = unravel(item, [a.q.shape[1], a.blocks])
        q, mask, y = (x + dot((batch, head), x.strides) for x in (a.q, a.mask, a.y))
        k, v = (x + dot((batch, head // a.group), x.strides) for x in (a.k, a.v))
        scores, mixed = scratch, scratch + a.score_stride * _ROWS
        packed_k = mixed + a.value_stride * _ROWS
        packed_v = packed_k + a.score_stride * a.depth
        query_offsets, score_offsets, scales = (
            b.array("int64", _ROWS),
            b.array("int64", _ROWS),
            b.array("float32", _ROWS),
        )
        for row in b.range(_ROWS):
            query_offsets[row], score_offsets[row] = row * a.q.strides[2], row * a.score_stride
        first, last = block * a.block, ((block + 1) * a.block).at_most(a.q.shape[2])
        packs = last - first >= _FEWEST_TO_PACK
        with b.when(packs):
            _pack(b, a, k, v, packed_k, packed_v)

        for query in b.range(first, last, _ROWS):
            rows, queries = (last - query).at_most(_ROWS), q + query * a.q.strides[2]

            product = partial(Product, row_count=rows, segment_offsets=score_offsets)  # the first of which is 0

            def seen(row: Expr, query: Expr = query) -> Expr:
                return (a.visible + query + row).at_most(a.keys)

            masks = mask + query * a.mask.strides[2]
            with b.cases() as case:
                with case(packs):
                    operands = product(
                        queries,
                        query_offsets,
                        segment_depth=a.depth,
                        weights=packed_k,
                        columns=seen(rows),
                        result=scores,
                        result_stride=a.score_stride,
                    )
                    b.call(a.multiply, *operands)
                with case():
                    for row in b.range(rows):
                        _score_directly(b, a, queries + query_offsets[row], k, scores + score_offsets[row], seen(row))
            for row in b.range(rows):
                scales[row] = _weigh(b, a, scores + score_offsets[row], masks + row * a.mask.strides[2], seen(row))
            with b.when(packs):
                operands = product(
                    scores,
                    score_offsets,
                    segment_depth=a.keys,
                    weights=packed_v,
                    columns=a.value_depth,
                    result=mixed,
                    result_stride=a.value_stride,
                )
                b.call(a.multiply, *operands)
            for row in b.range(rows):
                own, result = mixed + row * a.value_stride, y + (query + row) * a.y.strides[2]
                is_done = b.variable(packs)
                with b.when(packs):  # the product gave the hidden values a weight of 0, which does not stop a NaN
                    is_done.value = ~_store(b, a, own, scales[row], result)
                with b.when(~is_done.value):
                    _mix_directly(b, a, scores + score_offsets[row], v, masks + row * a.mask.strides[2], seen(row), own)
                    _store(b, a, own, scales[row], result)


def _store(b: Builder, a: _Arguments, mixed: Pointer, scale: Expr, y: Pointer) -> Expr:
    """Returns whether there was a NaN."""
    lanes = b.target.lanes
    is_nan = b.zeros(lanes, "bool")
    for column in b.range(0, a.value_depth, lanes):
        value = (mixed + column).load(lanes) * scale
        (y + column).store_up_to(value, a.value_depth - column)
        is_nan.value |= value.differs(value)
    return is_nan.value.any()


def _is_hidden(a: _Arguments, bias: Expr) -> Expr:
    return bias.equals(-math.inf) & a.hides.differs(0)


def _pack(b: Builder, a: _Arguments, k: Pointer, v: Pointer, packed_k: Pointer, packed_v: Pointer) -> None:
    panel = b.target.panel
    (packed_k + a.keys // panel * panel * a.depth).clear((a.keys % panel).differs(0).select(a.depth * panel, 0))
    for key in b.range(a.keys):
        source, target = k + key * a.k.strides[2], packed_k + key // panel * panel * a.depth + key % panel
        for step in b.range(a.depth):
            target[step * panel] = source[step]
        for column in b.range(0, a.value_depth, panel):
            values = (v + key * a.v.strides[2] + column).load_up_to(panel, a.value_depth - column)
            (packed_v + column * a.keys + key * panel).store(values)


def _score_directly(b: Builder, a: _Arguments, query: Pointer, k: Pointer, scores: Pointer, seen: Expr) -> None:
    lanes = 2 * b.target.lanes
    for key in b.range(seen):
        total = b.zeros(lanes)
        for step in b.range(0, a.depth, lanes):
            left, right = ((x + step).load_up_to(lanes, a.depth - step) for x in (query, k + key * a.k.strides[2]))
            total.value = left.multiply_add(right, total.value)
        scores[key] = across_lanes(total.value, operator.add)


def _mix_directly(
    b: Builder, a: _Arguments, weights: Pointer, v: Pointer, mask: Pointer, seen: Expr, mixed: Pointer
) -> None:
    lanes = row_lanes(b.target)
    for column in b.range(0, a.value_depth, lanes):

        def add(key: Expr, part: Expr, column: Expr = column) -> Expr:
            total = b.variable(part)
            with b.when(~_is_hidden(a, mask[key * a.mask.strides[3]])):
                values = (v + key * a.v.strides[2] + column).load_up_to(lanes, a.value_depth - column)
                total.value = values.multiply_add(weights[key], part)
            return total.value

        (mixed + column).store(sum_of_vectors(b, lanes, seen, 1, add))


def _weigh(b: Builder, a: _Arguments, scores: Pointer, mask: Pointer, seen: Expr) -> Expr:
    """Turn a row of scores into weights, and give the factor that normalises them. With all keys masked it is 0."""
    lanes = row_lanes(b.target)
    peaks = b.variable(b.constant(-math.inf, "float32", lanes))
    for key in b.range(0, a.keys, lanes):
        bias = (mask + key * a.mask.strides[3]).load_up_to(lanes, a.keys - key, a.mask.strides[3])
        value = b.variable((scores + key).load(lanes).multiply_add(a.scale, bias))
        with b.when(a.hides.differs(0)):
            value.value = bias.equals(-math.inf).select(bias, value.value)
        score = first_lanes(value.value, seen - key, -math.inf)
        (scores + key).store(score)
        peaks.value = peaks.value.at_least(score)
    peak = across_lanes(peaks.value, Expr.at_least)
    factor = b.variable(1 / exponentiate(b, scores, a.keys, peak.equals(-math.inf).select(0, peak)))
    with b.when(peak.equals(-math.inf)):  # unless the mask is the cause, the weights are NaN, as Softmax's are
        factor.value = 0
        for key in b.range(seen):
            factor.value = mask[key * a.mask.strides[3]].equals(-math.inf).select(factor.value, math.nan)
    return factor.value


def attend(trace: Trace, inputs: AttentionInputs) -> Tensor:
    """The result is [batch, head, query, depth]."""
    q, k, v, mask = inputs.q, inputs.k, inputs.v, inputs.bias
    (batch, heads, queries, depth), (*_, keys, value_depth) = q.shape, v.shape
    y = trace.empty((batch, heads, queries, value_depth), order=(0, 2, 1, 3))  # the heads are joined next
    if not y.size:
        return y
    q, k, v = (trace.with_dense_rows(x) for x in (q, k, v))
    splits = ceil_div(4 * trace.threads, batch * heads) if trace.threads > 1 else 1
    block = round_up(maximum(ceil_div(queries, splits), 4 * _ROWS), _ROWS)
    score_stride, value_stride = round_up(keys, 64), round_up(value_depth, 64)
    arguments = _Arguments(
        q=q,
        k=k,
        v=v,
        mask=mask,
        y=y,
        group=heads // k.shape[1],
        visible=inputs.visible,
        hides=inputs.mask == "bool",
        scale=inputs.scale,
        block=block,
        blocks=ceil_div(queries, block),
        score_stride=score_stride,
        value_stride=value_stride,
        multiply=Multiply(),
    )
    cycles = batch * heads * (cycles_of(trace.target, queries, depth + value_depth, keys) + queries * (2 * keys + 100))
    scratch = (score_stride + value_stride) * _ROWS
    scratch += if_less(queries, _FEWEST_TO_PACK, 0, score_stride * depth + keys * value_stride)
    trace.launch(Attention(), arguments, batch * heads * ceil_div(queries, block), cycles, scratch)
    return y
