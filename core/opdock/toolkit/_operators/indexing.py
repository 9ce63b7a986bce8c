"""Reading and writing elements at indices that are data."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np

from opdock._ir.geometry import normalize_axis
from opdock._ir.graph import Node
from opdock.toolkit._operators.declare import moving
from opdock.toolkit._recording.primitives import Update
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace


class _Places(NamedTuple):
    """The arguments that `read_at` and `write_at` share."""

    axes: Sequence[int]
    base: Tensor
    indices: Tensor


def _elements(x: Tensor, indices: Tensor, axis: int) -> _Places:
    axis = normalize_axis(axis, x.rank)
    if indices.rank != x.rank or any(indices.shape[at] > x.shape[at] for at in range(x.rank) if at != axis):
        raise ValueError(f"the indices must have the data's rank, and be no larger than it except on axis {axis}")
    base = x.restrided(indices.shape, [0 if at == axis else stride for at, stride in enumerate(x.strides)])
    return _Places([axis], base, indices.with_axis(x.rank))


def _slices(x: Tensor, indices: Tensor, batch_dims: int, fewest: int) -> _Places:
    """The last axis of `indices` holds at least `fewest` coordinates, which apply after the batch axes."""
    if not 0 <= batch_dims < indices.rank or indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise ValueError(f"the data and the indices do not share {batch_dims} batch axes before the coordinates")
    *places, depth = indices.shape
    if not fewest <= depth <= x.rank - batch_dims:
        raise ValueError(f"each index has {depth} coordinates; expected {fewest} to {x.rank - batch_dims}")
    axes = range(batch_dims, batch_dims + depth)
    strides = (*x.strides[:batch_dims], *[0] * (len(places) - batch_dims), *x.strides[axes.stop :])
    for _ in x.shape[axes.stop :]:
        indices = indices.with_axis(len(places))
    return _Places(axes, x.restrided((*places, *x.shape[axes.stop :]), strides), indices)


@moving("GatherElements", needs=["index"])
def gather_elements(trace: Trace, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return trace.read_at(x, *_elements(x, indices, axis), trace.empty(indices.shape, x.dtype))


@moving("GatherND", needs=["index"])
def gather_nd(trace: Trace, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    places = _slices(x, indices, batch_dims, fewest=1)
    return trace.read_at(x, *places, trace.empty(places.base.shape, x.dtype))


def _plain_update(node: Node) -> str | None:
    allowed = ("none",) if node.operands[0].dtype == np.bool_ else get_args(Update)
    return None if node.attributes.get("reduction", "none") in allowed else "its kernel lacks that reduction"


@moving("Scatter", needs=["scatter"])
@moving("ScatterElements", needs=["scatter"], where=_plain_update)
def scatter_elements(
    trace: Trace, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: Update = "none"
) -> Tensor:
    y = trace.copy(x, trace.empty(x.shape, x.dtype))
    return _updated(trace, y, _elements(y, indices, axis), updates, reduction)


@moving("ScatterND", needs=["scatter"], where=_plain_update)
def scatter_nd(trace: Trace, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Update = "none") -> Tensor:
    y = trace.copy(x, trace.empty(x.shape, x.dtype))
    return _updated(trace, y, _slices(y, indices, 0, fewest=0), updates, reduction)


def _updated(trace: Trace, y: Tensor, places: _Places, updates: Tensor, how: Update) -> Tensor:
    if updates.shape != places.base.shape:
        raise ValueError(f"the updates must have the shape {list(places.base.shape)}")
    trace.write_at(y, *places, updates, how)
    return y
