"""Reading the elements that indices or conditions pick."""

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import normalize_axis
from opdock_numpy.arguments import along, resized
from opdock_numpy.registry import kernel


@kernel("Gather")
def gather(x: Array, indices: Array, *, axis: int) -> Array:
    axis = normalize_axis(axis, x.ndim)
    if not x.size:
        np.broadcast_to(0, x.shape[axis])[indices]  # NumPy checks no index when there is nothing to read
    # np.take is the faster, but first copies the whole of a strided input.
    return x.take(indices, axis) if x.flags.c_contiguous else x[along(axis, indices)]


@kernel("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int) -> Array:
    return x[element_subscript(x, indices, axis)]


@kernel("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    return x[tuple_subscript(x, indices, batch_dims)]


def element_subscript(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """Each index's own position, with the index itself on `axis`."""
    axis = normalize_axis(axis, x.ndim)
    if indices.ndim != x.ndim or any(np.greater(resized(indices.shape, axis, 0), x.shape)):
        raise ValueError(f"the indices must have the data's rank, and be no larger than it except on axis {axis}")
    grid = np.indices(resized(indices.shape, axis, 1), sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


def tuple_subscript(x: Array, indices: Array, batch_dims: int = 0) -> tuple[Array, ...]:
    """The last axis of `indices` holds coordinates, which apply after the axes that it shares with `x`."""
    if not 0 <= batch_dims < indices.ndim or indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise ValueError(f"the data and the indices do not share {batch_dims} batch axes before the coordinates")
    if not 0 < indices.shape[-1] <= x.ndim - batch_dims:
        raise ValueError(f"each index has {indices.shape[-1]} coordinates; expected 1 to {x.ndim - batch_dims}")
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return (*batches, *np.moveaxis(indices, -1, 0))


@kernel("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return x.compress(condition.ravel(), axis)


@kernel("NonZero")
def non_zero(x: Array) -> Array:
    return np.argwhere(x.astype(bool, copy=False)).T
