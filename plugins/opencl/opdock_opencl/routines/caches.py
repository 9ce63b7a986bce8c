"""Rotary embedding, and writing new rows into a decoder's cache. That may be the caller's memory."""

import math
from typing import Any

from opdock.toolkit.recording import Epilogue, Tensor, families, maximum
from opdock_opencl.codegen.terms import Complaint, c_type
from opdock_opencl.routines.elementwise import as_bits
from opdock_opencl.routines.sweep import sweep
from opdock_opencl.runtime.trace import Trace


def rotate(trace: Trace, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: bool) -> Tensor:
    batch, heads, tokens, depth = x.shape
    y = trace.empty(x.shape, order=(0, 2, 1, 3) if x.order.index(2) < x.order.index(1) else None)
    arguments = {"x": trace.with_dense_rows(x), **_angles(trace, cos, sin, positions, (batch, tokens))}
    sweep(
        trace,
        "rotary",
        "rotary.cl",
        (1, batch, tokens, heads, depth),
        Epilogue().into(y),
        arguments,
        defines={"INTERLEAVED": int(interleaved)},
        lanes=1,
        complaint=Complaint("", "a position is out of range for a cache of {}", (cos.shape[-2],)),
    )
    return y


def _angles(trace: Trace, cos: Tensor, sin: Tensor, ids: Tensor, tokens: tuple[int, int]) -> dict[str, Any]:
    cos, sin = (trace.with_dense_rows(table).broadcast_to((*tokens, *table.shape[-2:])) for table in (cos, sin))
    tensors = {"cosines": cos, "sines": sin, "ids": ids.broadcast_to(tokens)}
    return {**tensors, "positions": cos.shape[2], "pairs": cos.shape[3]}


def append(trace: Trace, update: families.CacheUpdate) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v = map(trace.with_dense_rows, update[:3])
    (batch, heads, queries, depth), (_, groups, added_keys, value_depth) = q.shape, v.shape
    heads = heads if update.angles else 0
    turned = trace.empty((batch, heads, queries, depth), order=(0, 2, 1, 3))
    starts, lengths = trace.empty((batch,), "int64"), trace.empty((batch,), "int64")
    results = {"values": update.values, "turned": turned, "starts": starts, "lengths": lengths}
    arguments: dict[str, Any] = {"q": q, "k": k, "v": v, "lasts": update.lasts, "added": update.added or update.lasts}
    arguments |= {"has_added": int(update.added is not None), "total": update.total}
    arguments |= {"latest_start": update.latest_start, "heads": heads, "groups": groups, "queries": queries}
    arguments |= {"added_keys": added_keys, "depth": depth, "value_depth": value_depth}
    defines: dict[str, Any] = {"APPENDS": c_type(update.keys.dtype)}
    text = "each sequence needs a seqlens_k that counts its queries, is below the total length, {}, and suits the past"
    if update.angles:
        arguments |= _angles(trace, *update.angles, update.ids or Tensor.scalar(0, "int64"), (batch, queries))
        arguments["has_ids"], defines["INTERLEAVED"] = int(update.ids is not None), int(update.interleaved)
        text += ", and positions within the {} of cos_cache"
    tokens, width = (maximum(maximum(*sizes), 1) for sizes in ((queries, added_keys), (depth, value_depth)))
    sweep(
        trace,
        "attention.append",
        "rotary.cl",
        (1, batch, tokens, heads + 2 * groups, width),
        Epilogue().into(update.keys),
        arguments | results,
        defines=defines,
        lanes=1,
        complaint=Complaint("", text, (update.total, arguments.get("positions", 0))),
        writes=results,
        stays_inside=("y", "values"),
    )
    return turned if update.angles else q, starts, lengths


def scatter(trace: Trace, cache: Tensor, update: Tensor, starts: Tensor, axis: int, wraps: bool) -> None:
    def as_rows(x: Tensor) -> Tensor:
        shape = 1, x.shape[0], math.prod(x.shape[1:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
        return as_bits(trace.reshaped(x, shape))

    x, capacity = as_rows(update), cache.shape[axis]
    sweep(
        trace,
        "tensor_scatter",
        "tensor_scatter.cl",
        x.shape,
        Epilogue().into(as_rows(cache)),
        {"x": x, "starts": starts, "capacity": capacity, "wraps": int(wraps)},
        lanes=1,
        complaint=Complaint("", "the update is written outside the cache's {} positions", (capacity,)),
        stays_inside=("y",),
    )
