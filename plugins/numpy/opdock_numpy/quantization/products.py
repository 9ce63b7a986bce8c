"""Products of 8-bit tensors. They run through BLAS in floats, in pieces so short that every sum is exact."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import is_narrow_float
from opdock.toolkit.recording import ceil_div
from opdock_numpy.arguments import scalar
from opdock_numpy.blocking import even_runs
from opdock_numpy.nn.conv import check_bias, check_filters, conv
from opdock_numpy.nn.linear import check_factors, matmul
from opdock_numpy.quantization.linear import round_steps
from opdock_numpy.registry import kernel

_EXACT = 2**24  # float32 holds every integer up to here


@kernel("MatMulInteger", uses_blas=True)
def matmul_integer(a: Array, b: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None) -> Array:
    check_factors(a, b)
    a_zero_point = None if a_zero_point is None else _by_row(a_zero_point)
    terms = _EXACT // (_reach(a, a_zero_point) * _reach(b, b_zero_point))
    a, b = _centered(a, a_zero_point), _centered(b, b_zero_point)
    return _sum_pieces(
        lambda part: matmul(a[..., part], b[..., part, :] if b.ndim > 1 else b[part]), a.shape[-1], terms
    )


@kernel("QLinearMatMul", uses_blas=True)
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
) -> Array:
    if is_narrow_float(a.dtype) or is_narrow_float(b.dtype):
        sums = matmul(_centered(a, _by_row(a_zero_point)), _centered(b, b_zero_point))
    else:
        sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    return _requantize(sums, _by_row(a_scale), b_scale, y_scale, y_zero_point)


@kernel("ConvInteger", uses_blas=True)
def conv_integer(
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    *,
    group: int = 1,
    **attributes: Any,
) -> Array:
    check_filters(x, w, group, attributes)
    x_zero_point = None if x_zero_point is None else scalar(x_zero_point, "x_zero_point")
    w_zero_point = None if w_zero_point is None else w_zero_point.reshape(-1, *[1] * (w.ndim - 1))
    channels = _EXACT // (_reach(x, x_zero_point) * _reach(w, w_zero_point) * max(math.prod(w.shape[2:]), 1))
    x, w = _centered(x, x_zero_point), _centered(w, w_zero_point)
    if not channels:
        x, w, channels = x.astype(np.float64), w.astype(np.float64), _EXACT
    grouped = x.reshape(len(x), group, w.shape[1], *x.shape[2:])

    def piece(part: slice) -> Array:
        filters = w[:, part]
        images = grouped[:, :, part].reshape(len(x), group * filters.shape[1], *x.shape[2:])
        return conv(images, filters, group=group, **attributes)

    return _sum_pieces(piece, w.shape[1], channels)


@kernel("QLinearConv", uses_blas=True)
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    w: Array,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Array | None = None,
    **attributes: Any,
) -> Array:
    sums = conv_integer(x, w, x_zero_point, w_zero_point, **attributes)
    check_bias(bias, len(w))
    by_channel = (-1, *[1] * (x.ndim - 2))
    if bias is not None:
        sums += bias.reshape(by_channel)
    return _requantize(sums, scalar(x_scale, "x_scale"), w_scale.reshape(by_channel), y_scale, y_zero_point)


def _requantize(sums: Array, a_scale: Array, b_scale: Array, y_scale: Array, y_zero_point: Array) -> Array:
    """Quantise the sums of the products of two quantised tensors. The scales broadcast to the sums."""
    a_scale, b_scale, y_scale = (_scalar_if_single(scale).astype(np.float32) for scale in (a_scale, b_scale, y_scale))
    steps = sums.astype(np.float32)
    steps *= a_scale * b_scale / y_scale
    return round_steps(steps, _scalar_if_single(y_zero_point), y_zero_point.dtype)


def _scalar_if_single(parameter: Array) -> Array:
    return parameter.reshape(()) if parameter.size == 1 else parameter


def _by_row(parameter: Array) -> Array:
    return parameter[:, None] if parameter.ndim == 1 else parameter


def _centered(x: Array, zero_point: Array | None) -> Array:
    y = x.astype(np.float32)
    if zero_point is not None and zero_point.any():
        y -= _scalar_if_single(zero_point).astype(np.float32)
    return y


def _reach(x: Array, zero_point: Array | None) -> int:
    """The furthest that a value of this type can be from its zero point."""
    limits = np.iinfo(x.dtype)
    points = np.zeros(1) if zero_point is None or not zero_point.size else zero_point
    return max(limits.max - int(points.min()), int(points.max()) - limits.min)


def _sum_pieces(piece: Callable[[slice], Array], count: int, most: int) -> Array:
    """The int32 sum of `piece` over runs of at most `most` of `count` terms."""
    pieces = map(piece, even_runs(count, ceil_div(count, most)))
    total = np.asarray(next(pieces)).astype(np.int32)
    for more in pieces:
        total += more.astype(np.int32)
    return total
