"""Products of 8-bit tensors. WebNN multiplies only floats, so they are split until float32 holds every sum exactly."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdock.toolkit import sliding_window
from opdock.toolkit.recording import ceil_div
from opdock_webnn import MLOperand
from opdock_webnn.api.operators.checks import shaped
from opdock_webnn.provider.kernels.layers import matmul
from opdock_webnn.provider.kernels.quantization import saturated
from opdock_webnn.provider.kernels.registry import kernel, lacks
from opdock_webnn.provider.kernels.spatial import conv2d, filter_taps
from opdock_webnn.provider.kernels.weights import dequantized
from opdock_webnn.provider.translator import Translator

_EXACT = 2**24
"""float32 holds every integer up to here."""
_REACH = 255
"""The furthest that an 8-bit number is from its zero point."""


@kernel("MatMulInteger", "")
def matmul_integer(
    b: Translator, x: MLOperand, w: MLOperand, x_zero: MLOperand | None = None, w_zero: MLOperand | None = None
) -> MLOperand:
    weights, gain = _weights(b, w, w_zero, w.rank - 1, [max(w.rank - 2, 0)])
    return _exactly(b, lambda part: matmul(b, part, weights), _centered(b, x, x_zero, x.rank - 2), gain)


@kernel("ConvInteger", "")
def conv_integer(
    b: Translator,
    x: MLOperand,
    w: MLOperand,
    x_zero: MLOperand | None = None,
    w_zero: MLOperand | None = None,
    **attributes: Any,
) -> MLOperand:
    weights, gain = _weights(b, w, w_zero, 0, range(1, w.rank))
    window = sliding_window(x.shape[2:], filter_taps(w, attributes), attributes)
    if w.shape[2:] == (3, 3) and w.shape[1] > 1 and max(*window.strides, *window.dilations) == 1:
        # A column of zeros keeps a back end from Winograd's method, which is not exact.
        weights, (below, right) = b.pad(weights, [0] * 4, [0, 0, 0, 1]), window.pads_end
        attributes = {"group": attributes["group"], "pads": [*window.pads_begin, below, right + 1]}
    image = _centered(b, x, x_zero and b.shaped(x_zero, ()), 0)
    return _exactly(b, lambda part: conv2d(b, part, weights, **attributes), image, gain)


@kernel("QLinearMatMul", "")
def qlinear_matmul(
    b: Translator,
    x: MLOperand,
    x_scale: MLOperand,
    x_zero: MLOperand,
    w: MLOperand,
    w_scale: MLOperand,
    w_zero: MLOperand,
    y_scale: MLOperand,
    y_zero: MLOperand,
) -> MLOperand:
    scale = b.mul(_parameter(b, x_scale, x.rank - 2, x.rank), _parameter(b, w_scale, 0, 1))
    return _requantized(b, matmul_integer(b, x, w, x_zero, w_zero), scale, y_scale, y_zero)


@kernel("QLinearConv", "")
def qlinear_conv(
    b: Translator,
    x: MLOperand,
    x_scale: MLOperand,
    x_zero: MLOperand,
    w: MLOperand,
    w_scale: MLOperand,
    w_zero: MLOperand,
    y_scale: MLOperand,
    y_zero: MLOperand,
    bias: MLOperand | None = None,
    **attributes: Any,
) -> MLOperand:
    shaped(w.shape[:1], bias=bias)
    sums = conv_integer(b, x, w, x_zero, w_zero, **attributes)
    sums = sums if bias is None else b.add(sums, b.along(bias, 1, x.rank))
    return _requantized(b, sums, b.mul(b.shaped(x_scale, ()), _parameter(b, w_scale, 1, x.rank)), y_scale, y_zero)


def _requantized(b: Translator, sums: MLOperand, scale: MLOperand, y_scale: MLOperand, y_zero: MLOperand) -> MLOperand:
    steps = b.mul(b.cast(sums, "float32"), b.div(scale, _parameter(b, y_scale, 0, 1)))
    return saturated(b, steps, _parameter(b, y_zero, 0, 1), y_zero.data_type)


def _parameter(b: Translator, parameter: MLOperand, axis: int, rank: int) -> MLOperand:
    """A scale or a zero point as float32 that broadcasts. A vector lies along `axis`."""
    wide = b.typed(parameter, "float32")
    if math.prod(wide.shape) == 1:
        return b.shaped(wide, ())
    return b.along(wide, axis, rank) if wide.rank == 1 else wide


def _centered(b: Translator, x: MLOperand, zero_point: MLOperand | None, axis: int) -> MLOperand:
    wide = b.typed(x, "float32")
    return wide if zero_point is None else b.sub(wide, _parameter(b, zero_point, axis, x.rank))


def _weights(
    b: Translator, w: MLOperand, zero_point: MLOperand | None, axis: int, summed: Sequence[int]
) -> tuple[MLOperand, int]:
    """The weights less their zero point, and the largest sum of the magnitudes of those that make one result."""
    if w not in b.known or (zero_point is not None and (zero_point not in b.known or zero_point.rank > 1)):
        return _centered(b, w, zero_point, axis), _REACH * math.prod(w.shape[each] for each in summed)
    values, zeros = b.known[w], np.zeros((), np.int8) if zero_point is None else b.known[zero_point]
    centered = values.astype(np.int16) - zeros.reshape(-1, *[1] * (w.rank - axis - 1))
    return dequantized(b, values, None, zeros, axis), int(np.abs(centered).sum(tuple(summed)).max())


def _exactly(
    b: Translator, product: Callable[[MLOperand], MLOperand], x: MLOperand, gain: int, reach: int = _REACH
) -> MLOperand:
    """The product of `x` as int32. Where sums could pass 2^24, it is taken of each of the digits of `x` in turn."""
    if reach * gain <= _EXACT:
        return b.cast(product(x), "int32")
    if gain > _EXACT:
        raise lacks("exact sum of so many integers")
    base = 2 ** (_EXACT // gain).bit_length()
    high = b.round_even(b.linear(x, alpha=1 / base))
    low = b.cast(product(b.sub(x, b.linear(high, alpha=base))), "int32")
    return b.add(b.mul(_exactly(b, product, high, gain, ceil_div(reach, base)), b.scalar(base, low)), low)
