"""Writing updates into a copy of a tensor."""

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import choose, normalize_axis
from opdock_numpy.arguments import resized
from opdock_numpy.registry import arithmetic, kernel
from opdock_numpy.tensor.gather import element_subscript, tuple_subscript


@kernel("Scatter")
@arithmetic("ScatterElements")
def scatter_elements(x: Array, indices: Array, updates: Array, *, axis: int, reduction: str = "none") -> Array:
    if updates.shape != indices.shape:
        raise ValueError("the updates must have the shape of the indices")
    return _scatter(x, element_subscript(x, indices, axis), updates, reduction)


@arithmetic("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    if indices.shape[-1:] == (0,):  # an index without coordinates names the whole tensor
        return scatter_nd(x[None], np.zeros((*indices.shape[:-1], 1), np.int64), updates, reduction=reduction)[0, ...]
    subscript = tuple_subscript(x, indices)
    expected = indices.shape[:-1] + x.shape[indices.shape[-1] :]
    if updates.shape != expected:
        raise ValueError(f"the updates must have the shape {list(expected)}")
    return _scatter(x, subscript, updates, reduction)


@kernel("TensorScatter")
def tensor_scatter(cache: Array, update: Array, starts: Array | None = None, *, axis: int, mode: str) -> Array:
    axis = normalize_axis(axis, cache.ndim)
    batch, capacity = cache.shape[0], cache.shape[axis]
    if axis == 0 or resized(update.shape, axis, capacity) != cache.shape or update.shape[axis] > capacity:
        raise ValueError("the update must match the cache, but for a shorter sequence on an axis other than 0")
    if starts is not None and starts.shape != (batch,):
        raise ValueError(f"write_indices must have the shape [{batch}]")
    positions = np.arange(update.shape[axis]) + (0 if starts is None else starts[:, None])
    if choose({"linear": False, "circular": True}, mode, "mode"):
        positions %= capacity
    elif ((positions < 0) | (positions >= capacity)).any():
        raise IndexError(f"the update is written outside the cache's {capacity} positions")
    result = cache.copy()
    np.moveaxis(result, axis, 1)[np.arange(batch)[:, None], positions] = np.moveaxis(update, axis, 1)
    return result


def _scatter(x: Array, subscript: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    result = x.copy()
    reducers = {
        "none": _assign,
        "add": np.add.at,
        "mul": np.multiply.at,
        "max": np.maximum.at,
        "min": np.minimum.at,
        "mean": _average,
    }
    try:
        choose(reducers, reduction, "reduction")(result, subscript, updates)
    except TypeError:
        raise ValueError(f"the reduction {reduction!r} is not defined for this element type") from None
    return result


def _assign(result: Array, subscript: tuple[Array, ...], updates: Array) -> None:
    result[subscript] = updates[()]  # or a string tensor would get a rank-0 array as an element


def _average(result: Array, subscript: tuple[Array, ...], updates: Array) -> None:
    """Each value is divided before it is added, so that nothing overflows. Integers round down."""
    wide = {"f": np.float64, "i": np.int64, "u": np.uint64}.get(result.dtype.kind)
    if wide is None:
        raise TypeError
    counts = np.ones(result.shape, wide)
    np.add.at(counts, subscript, 1)

    def summed(share: np.ufunc) -> Array:
        totals = share(result, counts)
        np.add.at(totals, subscript, share(updates, counts[subscript]))
        return totals

    result[...] = summed(np.divide) if wide is np.float64 else summed(np.floor_divide) + summed(np.remainder) // counts
