"""Pooling. A window is reduced one axis at a time, so its cost is the sum of its sides and not their product."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit import Window, average_divisors, pool_window, transposed_window
from opdock_numpy.limits import extremes
from opdock_numpy.nn.windows import on_axes, patches
from opdock_numpy.registry import arithmetic, kernel
from opdock_numpy.sums import average, sum_type, total

_FEW_TAPS = 16  # up to here, a call for each tap beats NumPy's reduction over a short axis


@arithmetic("MaxPool")
def max_pool(x: Array, *, node: Node, storage_order: int = 0) -> Array | tuple[Array, Array]:
    window = pool_window(x.shape[2:], node)
    y = _reduce(np.maximum, x, window, extremes(x.dtype)[0])
    return y if len(node.outputs) == 1 else (y, _positions(x, y, window, column_major=bool(storage_order)))


@arithmetic("AveragePool")
def average_pool(x: Array, *, node: Node, count_include_pad: int = 0) -> Array:
    window = pool_window(x.shape[2:], node)
    divisors = average_divisors(x.shape[2:], window, bool(count_include_pad))
    return _reduce(np.add, x, window, 0) / divisors.astype(x.dtype)


@arithmetic("LpPool")
def lp_pool(x: Array, *, node: Node, p: float) -> Array:
    return _reduce(np.add, np.abs(x) ** p, pool_window(x.shape[2:], node), 0) ** (1 / p)


@arithmetic("GlobalMaxPool")
def global_max_pool(x: Array) -> Array:
    return x.max(_spatial_axes(x), keepdims=True, initial=-np.inf)


@arithmetic("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return average(x, _spatial_axes(x))


@arithmetic("GlobalLpPool")
def global_lp_pool(x: Array, *, p: float) -> Array:
    return total(np.abs(x) ** p, _spatial_axes(x)) ** (1 / p)


@kernel("MaxUnpool")
def max_unpool(
    x: Array, indices: Array, output_shape: Array | None = None, *, kernel_shape: Sequence[int], **attributes: Any
) -> Array:
    if indices.shape != x.shape:
        raise ValueError("the indices must have the shape of the input")
    shape = (*x.shape[:2], *transposed_window(x.shape[2:], kernel_shape, attributes).output)
    y = np.zeros(shape if output_shape is None else output_shape.tolist(), x.dtype)
    if indices.size and not 0 <= indices.min() <= indices.max() < y.size:
        raise IndexError(f"the indices must be from 0 to {y.size - 1}")
    y.reshape(-1)[indices] = x
    return y


def _spatial_axes(x: Array) -> tuple[int, ...]:
    if x.ndim < 2:
        raise ValueError("the input needs a batch axis and a channel axis")
    return tuple(range(2, x.ndim))


def _reduce(combine: np.ufunc, x: Array, window: Window, fill: float) -> Array:
    for axis, count in enumerate(window.kernel):
        along = patches(x, on_axes(window, slice(axis, axis + 1)), fill, trailing=x.ndim - 3 - axis)
        taps = np.moveaxis(along, 2 + axis, 0)
        if 1 < count <= _FEW_TAPS:
            x = combine(taps[0], taps[1])
            for tap in taps[2:]:
                combine(x, tap, out=x)
        else:
            x = combine.reduce(taps, dtype=sum_type(x.dtype, count) if combine is np.add else None)
    return x


def _positions(x: Array, maxima: Array, window: Window, *, column_major: bool) -> Array:
    """The flat position in `x` of each window's first maximum, or -1 for a window that is all padding."""
    size = x.shape[2:]
    places = patches(np.arange(math.prod(size)).reshape(size, order="F" if column_major else "C"), window, -1)
    values, found = patches(x, window), np.full(maxima.shape, -1)
    for tap in reversed(list(np.ndindex(*window.kernel))):
        seen = values[:, :, *tap]
        np.copyto(found, places[tap], where=((seen == maxima) | np.isnan(seen)) & (places[tap] >= 0))
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(size))
    return np.where(found < 0, -1, found + planes * math.prod(size))
