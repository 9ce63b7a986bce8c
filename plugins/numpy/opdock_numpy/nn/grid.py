"""The operators that sample an image at points that are data."""

import math
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import filter_taps, sliding_window, to_index
from opdock_numpy.nn.conv import check_bias, check_filters
from opdock_numpy.nn.interpolation import Taps, blendable, sample, saturated, zero_outside
from opdock_numpy.nn.windows import tap_positions
from opdock_numpy.registry import arithmetic
from opdock_numpy.tensor.creation import zeros


@arithmetic("AffineGrid", uses_blas=True)
def affine_grid(theta: Array, size: Array, *, align_corners: int) -> Array:
    lengths = size.tolist()[2:]
    if theta.shape[1:] != (len(lengths), len(lengths) + 1):
        raise ValueError(f"theta does not suit an image of {size.tolist()}")
    edges = [1 if align_corners else 1 - 1 / max(length, 1) for length in lengths]
    axes = np.meshgrid(*(np.linspace(-edge, edge, length) for edge, length in zip(edges, lengths)), indexing="ij")
    points = np.stack([*reversed(axes), np.ones(lengths)], -1).reshape(-1, len(lengths) + 1)
    return (points @ theta.mT).reshape(len(theta), *lengths, len(lengths))


@arithmetic("GridSample")
def grid_sample(x: Array, grid: Array, *, align_corners: int, mode: str, padding_mode: str) -> Array:
    if x.ndim < 3 or grid.ndim != x.ndim or grid.shape[-1] != x.ndim - 2 or len(grid) != len(x):
        raise ValueError("the grid must have the input's batch and rank, and one coordinate for each spatial axis")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"unknown padding_mode {padding_mode!r}")
    if not x.size:
        return zeros((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
    grid = grid.astype(np.float64) if x.dtype in (np.float64, np.complex128) else grid
    axes = [
        _axis_taps(coordinates, length, mode, padding_mode, align_corners)
        for coordinates, length in zip(np.moveaxis(grid, -1, 0)[::-1], x.shape[2:])
    ]
    if mode != "nearest":
        return np.moveaxis(saturated(sample(blendable(x), axes), x.dtype), -1, 1)
    batch = np.arange(len(x)).reshape(-1, *[1] * len(axes))
    y = np.moveaxis(x, 1, -1)[batch, *(indices[0] for indices, _ in axes)]
    y[np.any([weights[0] == 0 for _, weights in axes], 0)] = zeros((), x.dtype)
    return np.moveaxis(y, -1, 1)


@arithmetic("DeformConv", uses_blas=True)
def deform_conv(
    x: Array,
    w: Array,
    offset: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int,
    offset_group: int,
    **attributes: Any,
) -> Array:
    check_filters(x, w, group, attributes)
    check_bias(bias, len(w))
    window = sliding_window(x.shape[2:], w.shape[2:], attributes)
    (batch, channels), rank, taps = x.shape[:2], x.ndim - 2, math.prod(window.kernel)
    expected = (batch, offset_group * taps * rank, *window.output)
    if offset_group < 1 or channels % offset_group or offset.shape != expected:
        raise ValueError(f"{offset_group} offset groups must divide the channels, and have offsets of {list(expected)}")
    points = batch * offset_group, *window.kernel, *window.output
    shifts = offset.reshape(*points[: 1 + rank], rank, *window.output)
    axes = []
    for axis, length in enumerate(x.shape[2:]):
        others = [each for each in range(2 * rank) if each % rank != axis]
        positions = np.expand_dims(tap_positions(window, axis).T, others).astype(x.dtype) + shifts.take(axis, 1 + rank)
        axes.append(zero_outside(filter_taps(positions, "linear"), length))
    columns = sample(x.reshape(points[0], channels // offset_group, *x.shape[2:]), axes)
    if mask is not None:
        columns *= mask.reshape(*points, 1)
    depth = w.shape[1] * taps
    columns = np.moveaxis(columns, -1, 1).reshape(batch, group, depth, math.prod(window.output))
    y = (w.reshape(group, len(w) // group, depth) @ columns).reshape(batch, len(w), *window.output)
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


def _axis_taps(coordinates: Array, length: int, mode: str, padding_mode: str, align_corners: int) -> Taps:
    low, span = (0, length - 1) if align_corners else (-0.5, length)
    positions = (coordinates + 1) / 2 * span + low
    if padding_mode == "reflection":
        positions = _reflected(positions, low, span)
    elif padding_mode == "border":
        positions = positions.clip(-2, length + 1)  # from here on, every tap is on the border
    if mode == "nearest":
        indices, weights = to_index(np.rint(positions))[None], np.ones_like(positions)[None]
    else:
        indices, weights = filter_taps(positions, mode)
    if padding_mode == "zeros":
        return zero_outside((indices, weights), length)
    if padding_mode == "reflection":
        indices = to_index(_reflected(indices, low, span))
    return indices.clip(0, length - 1), weights


def _reflected(positions: Array, low: float, span: int) -> Array:
    if not span:
        return np.zeros_like(positions)
    folded = np.abs(positions - low) % (2 * span)
    return low + np.minimum(folded, 2 * span - folded)
