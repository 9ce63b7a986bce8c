"""Reading a tensor between its elements."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from opdock.plugin import Array, DType

Taps = tuple[Array, Array]
"""Indices and their weights, with the neighbours of each position on the first axis."""


def zero_outside(taps: Taps, length: int) -> Taps:
    indices, weights = taps
    inside = indices.clip(0, length - 1)
    return inside, np.where(inside == indices, weights, 0)


def sample(x: Array, axes: Sequence[Taps]) -> Array:
    """Interpolate [batch, channel, ...] at [batch, *points], given the taps on each spatial axis.

    The result is [batch, *points, channel].
    """
    pixels = np.ascontiguousarray(np.moveaxis(x, 1, -1)).reshape(len(x) * math.prod(x.shape[2:]), x.shape[1])
    points = axes[0][0].shape[1:]
    y = np.zeros((*points, x.shape[1]), x.dtype)
    for corner in itertools.product(*(zip(*taps) for taps in axes)):
        flat = np.arange(len(x)).reshape(-1, *[1] * (len(points) - 1))
        for (index, _), length in zip(corner, x.shape[2:]):
            flat = flat * length + index
        weight = reduce(np.multiply, (weight for _, weight in corner))[..., None]
        values = pixels.take(flat, 0)
        values[weight[..., 0] == 0] = 0  # an infinity that is not sampled must not spread
        values *= weight
        y += values
    return y


def blendable(x: Array) -> Array:
    """`x` in a type whose values can be averaged."""
    if x.dtype == object:
        raise ValueError("strings can only be sampled in the mode 'nearest'")
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def saturated(y: Array, dtype: DType) -> Array:
    """Blended values in their tensor's own type. An integer type gets the whole part, held within its range."""
    if dtype.kind not in "iu":
        return y.astype(dtype, copy=False)
    limits = np.iinfo(dtype)
    return np.where(y >= limits.max, dtype.type(limits.max), np.maximum(y, limits.min).astype(dtype))
