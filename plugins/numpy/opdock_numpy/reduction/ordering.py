"""Finding the largest, the smallest and the distinct elements."""

import math
from collections.abc import Callable

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import normalize_axis
from opdock_numpy.arguments import scalar
from opdock_numpy.registry import arithmetic


@arithmetic("ArgMax")
def arg_max(x: Array, *, axis: int, keepdims: int, select_last_index: int = 0) -> Array:
    return _position(np.argmax, x, axis, keepdims, select_last_index)


@arithmetic("ArgMin")
def arg_min(x: Array, *, axis: int, keepdims: int, select_last_index: int = 0) -> Array:
    return _position(np.argmin, x, axis, keepdims, select_last_index)


def _position(find: Callable[..., Array], x: Array, axis: int, keepdims: int, last: int) -> Array:
    axis = normalize_axis(axis, x.ndim)
    if last:
        return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=bool(keepdims))
    return find(x, axis, keepdims=bool(keepdims))


@arithmetic("TopK", since=10)
def top_k(x: Array, k: Array, *, axis: int, largest: int = 1) -> tuple[Array, Array]:
    """Always sorted, with the lower index first among equals. NaN counts as the largest value."""
    count, rows = int(scalar(k, "K")), x.swapaxes(normalize_axis(axis, x.ndim), -1)
    if not 0 <= count <= rows.shape[-1]:
        raise ValueError(f"K is {count}, but the axis has {rows.shape[-1]} elements")
    keys = _integer_keys(rows)
    indices = _smallest(~keys if largest else keys, count).swapaxes(axis, -1)
    return np.take_along_axis(x, indices, axis), indices


@arithmetic("TopK", until=9)
def top_k_by_attribute(x: Array, *, k: int, axis: int) -> tuple[Array, Array]:
    return top_k(x, np.array(k), axis=axis)


def _integer_keys(x: Array) -> Array:
    """Integers in the order of `x`. Unlike floats they can all be compared, and `~` reverses them."""
    if x.dtype.kind != "f":
        return x
    magnitudes = np.abs(x).view(f"i{x.itemsize}")
    return np.where(x < 0, -magnitudes, magnitudes)


def _smallest(keys: Array, count: int) -> Array:
    """The positions of each row's `count` smallest keys. Only those are sorted."""
    if not count:
        return np.empty((*keys.shape[:-1], 0), np.int64)
    threshold = np.partition(keys, count - 1)[..., count - 1 : count]
    below, tied = keys < threshold, keys == threshold
    chosen = below | (tied & (tied.cumsum(-1) <= count - below.sum(-1, keepdims=True)))
    positions = chosen.nonzero()[-1].reshape(*keys.shape[:-1], count)
    return np.take_along_axis(positions, np.take_along_axis(keys, positions, -1).argsort(kind="stable"), -1)


@arithmetic("Unique")
def unique(x: Array, *, sorted: int, axis: int | None = None) -> tuple[Array, Array, Array, Array]:
    x = x != 0 if x.dtype == bool else x  # NumPy sorts bools by their bytes, and any but 0 is true
    if axis is None:
        x, axis = x.reshape(-1), 0
    keys = np.moveaxis(x, axis, 0)
    if x.ndim > 1:  # NumPy cannot compare slices of strings, but can their ranks
        ranks = np.unique_inverse(keys).inverse_indices
        keys = ranks.reshape(len(keys), math.prod(keys.shape[1:]))
    _, first, inverse, counts = np.unique(keys, True, True, True, axis=0 if x.ndim > 1 else None)
    if not sorted:
        order = first.argsort()
        first, inverse, counts = first[order], order.argsort()[inverse], counts[order]
    return x.take(first, axis), first, inverse, counts
