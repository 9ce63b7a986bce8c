"""Writing new rows into a decoder's cache. It may be the caller's memory, so every position is checked first."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from opdock.toolkit.recording import Tensor, maximum
from opdock_jit.codegen.arguments import Bytes, Floats, Floats4D, Int, Offsets
from opdock_jit.codegen.builder import Builder, dot, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.rotary import Angles, Integers2D, copy_row, rotate_row
from opdock_jit.runtime.trace import Trace


class Step(NamedTuple):
    """What a decoder's step says of its sequences, and the limits that they must keep."""

    lasts: Bytes
    """int32: the position of each one's last token."""
    added: Bytes
    """int32: how many of its tokens are new, if `has_added`. Otherwise all queries are."""
    has_added: Int
    ids: Integers2D
    """[batch, query]: the positions to rotate by, if `has_ids`."""
    has_ids: Int
    total: Int
    latest_start: Int
    angle_rows: Int
    """Those of the rotary tables, or -1 without any."""
    starts: Offsets
    lengths: Offsets
    positions: Offsets
    """These three are the results."""


@dataclass(frozen=True)
class Locate(Launchable[Step]):
    name, arguments = "attention.lengths", Step

    def item(self, b: Builder, a: Step, item: Expr, scratch: Pointer) -> None:
        queries = a.ids.shape[1]
        length = a.lasts.viewed_as("int32")[item].astype("int64") + 1
        added = a.has_added.differs(0).select(a.added.viewed_as("int32")[item].astype("int64"), length.at_most(queries))
        start = length - added
        with b.when((start < 0) | (added < 0) | (length > a.total) | (start > a.latest_start)):
            b.leave(1)
        a.starts[item], a.lengths[item] = start, length
        for query in b.range(queries):
            position = a.has_ids.differs(0).select(a.ids[dot((item, query), a.ids.strides)], start + query)
            with b.when((a.angle_rows >= 0) & ((position < 0) | (position >= a.angle_rows))):
                b.leave(1)
            a.positions[item * queries + query] = position


def locate(trace: Trace, step: Step) -> None:
    text = "each sequence needs a seqlens_k that counts its queries, is below the total length, {}, and suits the past"
    if step.angle_rows >= 0:
        text += ", and positions within the {} of cos_cache"
    batch, queries = step.ids.shape
    trace.launch(Locate(), step, batch, batch * (queries + 8), complaint=(text, step.total, step.angle_rows))


class Appending(NamedTuple):
    """All rows are dense. Without rotation, `q` has no heads and there are no angles."""

    q: Floats4D
    k: Floats4D
    v: Floats4D
    turned_q: Floats4D
    keys: Floats4D
    values: Floats4D
    cos: Floats
    sin: Floats
    angles: Int
    starts: Offsets
    positions: Offsets


@dataclass(frozen=True)
class Append(Launchable[Appending]):
    dtype: str
    interleaved: bool
    name, arguments = "attention.append", Appending

    def item(self, b: Builder, a: Appending, item: Expr, scratch: Pointer) -> None:
        batch, token = unravel(item, [a.q.shape[2].at_least(a.k.shape[2])])
        row, has_query = a.starts[batch] + token, token < a.q.shape[2]
        position = (a.positions + batch * a.q.shape[2] + token).only_if(has_query, a.starts).load()
        angles = Angles(a.cos + position * a.angles, a.sin + position * a.angles, a.angles, self.interleaved)
        for head in b.range(has_query.select(a.q.shape[1], 0)):
            q, turned = (x + dot((batch, head, token), x.strides) for x in (a.q, a.turned_q))
            rotate_row(b, q, turned, a.q.shape[3], angles)
        for head in b.range((token < a.k.shape[2]).select(a.k.shape[1], 0)):
            k, v = (x + dot((batch, head, token), x.strides) for x in (a.k, a.v))
            key, value = (x.viewed_as(self.dtype) + dot((batch, head, row), x.strides) for x in (a.keys, a.values))
            rotate_row(b, k, key, a.k.shape[3], angles)
            copy_row(b, v, value, 0, a.v.shape[3])


def append(trace: Trace, a: Appending, interleaved: bool) -> None:
    """Rotate the queries and keys, and put the keys and values into the caches at each sequence's start."""
    items = a.q.shape[0] * maximum(a.q.shape[2], a.k.shape[2])
    trace.launch(Append(a.keys.dtype, interleaved), a, items, (a.q.size + a.k.size + a.v.size) // 2)


class _Scattering(NamedTuple):
    update: Floats4D
    """[batch, outer, position, inner]"""
    cache: Bytes
    capacity: Int
    item_size: Int
    starts: Offsets
    wraps: Int


@dataclass(frozen=True)
class Scatter(Launchable[_Scattering]):
    """An item is one sequence. Each checks the starts of all, so none writes if any is wrong."""

    name, arguments = "tensor_scatter", _Scattering

    def item(self, b: Builder, a: _Scattering, item: Expr, scratch: Pointer) -> None:
        (batch, outer, count, inner), strides = a.update.shape, a.update.strides
        for other in b.range(a.wraps.equals(0).select(batch, 0)):
            with b.when((a.starts[other] < 0) | (a.starts[other] > a.capacity - count)):
                b.leave(1)
        start, size = a.starts[item] - a.starts[item].quotient(a.capacity) * a.capacity, inner * a.item_size
        for part in b.range(outer):
            for row in b.range(count):
                source = a.update.viewed_as("uint8") + dot((item, part, row), strides) * a.item_size
                position = (start + a.capacity + row) % a.capacity
                (a.cache + ((item * outer + part) * a.capacity + position) * size).copy_from(source, size)


def scatter(trace: Trace, cache: Tensor, update: Tensor, starts: Tensor, axis: int, wraps: bool) -> None:
    """The cache is contiguous, and of the update's type."""
    shape, capacity = update.shape, cache.shape[axis]
    if shape[axis]:
        rows = trace.reshaped(update, (shape[0], math.prod(shape[1:axis]), shape[axis], math.prod(shape[axis + 1 :])))
        rows, starts = trace.with_dense_rows(rows), trace.contiguous(starts)
        complaint = "the update is written outside the cache's {} positions", capacity
        arguments = _Scattering(rows, cache, capacity, cache.item_size, starts, wraps)
        trace.launch(Scatter(), arguments, shape[0], update.size // 2, complaint=complaint)
