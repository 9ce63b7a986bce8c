"""Convolution, as matrix products over blocks that stay in the cache."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import Window, sliding_window
from opdock.toolkit.recording import ceil_div
from opdock_numpy.blocking import blocks
from opdock_numpy.nn.windows import on_axes, output_rows, patches
from opdock_numpy.registry import arithmetic
from opdock_numpy.sums import product, sum_type

_LEAST_PIXELS = 1024  # BLAS packs the weights anew for each product, which needs this many columns to pay
_LEAST_DEPTH = 16  # a product of fewer terms spends its time on storing results


@arithmetic("Conv", uses_blas=True)
def conv(x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **attributes: Any) -> Array:
    check_filters(x, w, group, attributes)
    window = sliding_window(x.shape[2:], w.shape[2:], attributes)
    check_bias(bias, len(w))
    if len(w) == group == x.shape[1] and group > 2 * window.output[-1] > 0:
        return _depthwise(x, w, bias, window)
    y = np.empty((len(x), len(w), *window.output), x.dtype)
    if y.size:
        filters = w.reshape(group, len(w) // group, *w.shape[1:])
        images = x.reshape(len(x), group, w.shape[1], *x.shape[2:])
        results = y.reshape(len(x), *filters.shape[:2], *window.output)
        offsets = None if bias is None else bias.reshape(group, -1, 1)
        method = _sum_shifted_rows if _rows_pay(x, filters, window) else _multiply_patches
        method(images, filters, offsets, window, results)
    return y


def check_filters(x: Array, w: Array, group: int, attributes: Mapping[str, Any]) -> None:
    check_kernel(x, w, attributes)
    if group < 1 or len(w) % group or x.shape[1] != w.shape[1] * group:
        raise ValueError(
            f"{len(w)} filters of {w.shape[1]} channels in {group} groups do not suit {x.shape[1]} channels"
        )


def check_kernel(x: Array, w: Array, attributes: Mapping[str, Any]) -> None:
    if x.ndim < 3 or w.ndim != x.ndim:
        raise ValueError("the input and the weights must have the same rank, of at least 3")
    if tuple(attributes.get("kernel_shape") or w.shape[2:]) != w.shape[2:]:
        raise ValueError(f"kernel_shape is {list(attributes['kernel_shape'])}, but the weights' is {list(w.shape[2:])}")


def check_bias(bias: Array | None, channels: int) -> None:
    if bias is not None and bias.shape != (channels,):
        raise ValueError(f"the bias must have one value for each of the {channels} output channels")


def _depthwise(x: Array, w: Array, bias: Array | None, window: Window) -> Array:
    """With many channels and short rows, the channels make the better inner loop."""
    taps = range(1, x.ndim - 1)
    pixels = range(x.ndim, 2 * x.ndim - 2)
    batch, channel = 0, x.ndim - 1
    seen = patches(np.moveaxis(x, 1, -1), window, trailing=1)
    weights = np.ascontiguousarray(np.moveaxis(w[:, 0], 0, -1))
    operands = seen, [batch, *taps, *pixels, channel], weights, [*taps, channel]
    y = np.einsum(*operands, [batch, *pixels, channel], dtype=sum_type(x.dtype, w[0].size)).astype(x.dtype, copy=False)
    if bias is not None:
        y += bias
    return np.moveaxis(y, -1, 1)


def _multiply_patches(images: Array, filters: Array, bias: Array | None, window: Window, y: Array) -> None:
    """Copy each window into a column, and multiply. `images` is [batch, group, channel, ...]."""
    groups, outputs = filters.shape[:2]
    depth, pixels, row = math.prod(filters.shape[2:]), math.prod(window.output), math.prod(window.output[1:])
    matrices = filters.reshape(groups, outputs, depth)
    y = y.reshape(len(y), groups, outputs, pixels)
    parts = [
        (rows, output_rows(window, rows))
        for rows in blocks(window.output[0], depth * row, ceil_div(_LEAST_PIXELS, row))
    ]
    for batch in blocks(len(y), groups * depth * pixels):
        for chosen in blocks(groups, depth * pixels):
            for rows, part in parts:
                target = y[batch, chosen, :, rows.start * row : rows.stop * row]
                columns = patches(images[batch, chosen], part).reshape(*target.shape[:2], depth, target.shape[3])
                product(matrices[chosen], columns, target)
                if bias is not None:
                    target += bias[chosen]


def _rows_pay(x: Array, filters: Array, window: Window) -> bool:
    """Whether `_sum_shifted_rows` moves less memory than copying whole windows does."""
    outputs, taps, depth = filters.shape[1], window.kernel[0], math.prod(filters.shape[2:])
    if sum_type(x.dtype, taps) != x.dtype:  # so many rows would drift as they are added up
        return False
    if window.strides[0] > 1 or x.shape[2] > 2 * window.output[0] or math.prod(window.output) < _LEAST_PIXELS:
        return False
    return depth // taps >= _LEAST_DEPTH and depth // taps + 1.5 * taps * outputs < depth


def _sum_shifted_rows(images: Array, filters: Array, bias: Array | None, window: Window, y: Array) -> None:
    """Multiply each input row by all rows of the kernel at once, and add the products to the rows they belong to."""
    groups, outputs, _, taps = filters.shape[:4]
    row, across = math.prod(window.output[1:]), on_axes(window, slice(1, None))
    matrices = np.moveaxis(filters, 3, 1).reshape(groups, taps * outputs, -1)
    depth, height = matrices.shape[2], window.output[0]
    y = y.reshape(len(y), groups, outputs, -1)
    for image, result in zip(images, y):
        ready = 0
        for rows in blocks(image.shape[2], groups * (depth + taps * outputs) * row // 2, ceil_div(_LEAST_PIXELS, row)):
            needed = min(rows.stop + window.pads_begin[0], height) if rows.stop < image.shape[2] else height
            result[..., ready * row : needed * row] = 0 if bias is None else bias
            ready = needed
            columns = np.moveaxis(patches(image[:, :, rows], across), 2, 2 + len(across.kernel))
            products = product(matrices, columns.reshape(groups, depth, (rows.stop - rows.start) * row))
            for tap in range(taps):
                first = rows.start + window.pads_begin[0] - tap * window.dilations[0]
                start, stop = max(first, 0), min(first + rows.stop - rows.start, height)
                if start < stop:
                    share = products[
                        :, tap * outputs : (tap + 1) * outputs, (start - first) * row : (stop - first) * row
                    ]
                    result[..., start * row : stop * row] += share
