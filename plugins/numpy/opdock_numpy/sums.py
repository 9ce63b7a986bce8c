"""Sums and products that stay accurate over long axes.

NumPy adds term by term except along a contiguous axis, and so does BLAS for vectors and thin matrices. In float32
that drifts, so long sums are carried in float64.
"""

import math
from collections.abc import Sequence

import numpy as np

from opdock.plugin import Array, DType
from opdock.toolkit.recording import ceil_div
from opdock_numpy.blocking import even_runs

_LONGEST = 4096
_STRETCH = 2048
"""How much of a longer product's depth BLAS gets at a time."""


def sum_type(dtype: DType, terms: int) -> DType:
    """The type in which to add up this many terms."""
    return np.dtype(np.float64) if dtype == np.float32 and terms > _LONGEST else dtype


def total(x: Array, axes: Sequence[int]) -> Array:
    """The sum over some axes, which stay with a size of 1."""
    dtype = sum_type(x.dtype, math.prod(x.shape[axis] for axis in axes))
    if (
        dtype != x.dtype
        and x.flags.c_contiguous
        and {axis % x.ndim for axis in axes} == set(range(x.ndim)[-len(axes) :])
    ):
        dtype = x.dtype  # NumPy adds these in pairs, which is as good and faster
    return np.add.reduce(x, tuple(axes), dtype, keepdims=True).astype(x.dtype, copy=False)


def average(x: Array, axes: Sequence[int]) -> Array:
    return total(x, axes) / math.prod(x.shape[axis] for axis in axes)


def product(a: Array, b: Array, out: Array | None = None) -> Array:
    """NumPy's matmul."""
    depth = a.shape[-1]
    if sum_type(a.dtype, depth) == a.dtype:
        return np.matmul(a, b, out=out)
    runs = even_runs(depth, ceil_div(depth, _STRETCH))
    parts = (a[..., run] @ (b[run] if b.ndim == 1 else b[..., run, :]) for run in runs)
    sums = np.array(next(parts), np.float64)
    for part in parts:
        sums += part
    if out is None:
        return sums.astype(a.dtype)
    out[...] = sums
    return out
