"""Reading a tensor's shape, and giving the same elements another."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import distinct_axes, integers, normalize_axis, reshape_target
from opdock_numpy.arguments import Integers, resized, scalar
from opdock_numpy.registry import kernel


@kernel("Identity")
def identity(value: Any) -> Any:
    return value


@kernel("Shape")
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@kernel("Size")
def size_of(x: Array) -> Array:
    return np.array(math.prod(x.shape), np.int64)


@kernel("Reshape", since=5)
def reshape(x: Array, shape: Integers, *, allowzero: int = 0) -> Array:
    return x.reshape(reshape_target(x.shape, integers(shape), bool(allowzero)))


@kernel("Reshape", until=4)
def reshape_by_attribute(x: Array, *, shape: Sequence[int] = ()) -> Array:
    return reshape(x, shape)


@kernel("Flatten")
def flatten(x: Array, *, axis: int) -> Array:
    if axis != x.ndim:
        axis = normalize_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel("Squeeze", since=13)
def squeeze(x: Array, axes: Integers | None = None) -> Array:
    return x.squeeze(None if axes is None else tuple({normalize_axis(axis, x.ndim) for axis in integers(axes)}))


@kernel("Squeeze", until=12)
def squeeze_by_attribute(x: Array, *, axes: Sequence[int] | None = None) -> Array:
    return squeeze(x, axes)


@kernel("Unsqueeze", since=13)
def unsqueeze(x: Array, axes: Integers) -> Array:
    new_axes, shape = integers(axes), list(x.shape)
    for axis in sorted(distinct_axes(new_axes, x.ndim + len(new_axes))):
        shape.insert(axis, 1)
    return x.reshape(shape)


@kernel("Unsqueeze", until=12)
def unsqueeze_by_attribute(x: Array, *, axes: Sequence[int]) -> Array:
    return unsqueeze(x, axes)


@kernel("Transpose")
def transpose(x: Array, *, perm: Sequence[int] | None = None) -> Array:
    return x.transpose(perm)


@kernel("Expand")
def expand(x: Array, shape: Array) -> Array:
    expanded = np.broadcast_shapes(x.shape, tuple(integers(shape)))
    return x if expanded == x.shape else np.broadcast_to(x, expanded).copy()


@kernel("Tile", since=6)
def tile(x: Array, repeats: Integers) -> Array:
    counts = integers(repeats)
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise ValueError(f"repeats is {counts}; expected {x.ndim} counts, none of them negative")
    return np.tile(x, counts)


@kernel("Tile", until=5)
def tile_one_axis(x: Array, tiles: Array, axis: Array) -> Array:
    tiled = normalize_axis(int(scalar(axis, "axis")), x.ndim)
    return tile(x, resized((1,) * x.ndim, tiled, int(scalar(tiles, "tiles"))))
