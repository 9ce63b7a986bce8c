"""The toolkit's quantisation and integer products, over cpu-jit's routines."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import Window
from opdock.toolkit.recording import Output, Tensor, families
from opdock_jit.codegen.values import Expr
from opdock_jit.operators.registry import OPERATORS
from opdock_jit.routines import channelwise
from opdock_jit.routines.eight_bits import dynamic, gemm, rounding
from opdock_jit.routines.eight_bits.weights import ByteWeights, pack
from opdock_jit.routines.images import channels_last, planar
from opdock_jit.runtime.trace import Trace
from opdock_jit.runtime.weights import WeightStore

_EXACT_TAPS = 2**24 // 255**2
"""A depthwise window of up to this many taps has sums that float32 holds exactly."""

_Filters = channelwise.Weights | ByteWeights


def _pack_matrix(store: WeightStore, weights: Array, zero_points: Array) -> ByteWeights:
    return pack(store, weights[None, :, None], zero_points[None])


def _pack_filters(store: WeightStore, weights: Array, zero_points: Array, attributes: Mapping[str, Any]) -> _Filters:
    (columns, channels, *kernel), taps, groups = weights.shape, math.prod(weights.shape[2:]), attributes["group"]
    if (columns, channels) == (groups, 1) and groups > 1 and taps <= _EXACT_TAPS:
        centred = weights.reshape(columns, 1, taps).astype(np.float32) - zero_points[:, None, None]
        return channelwise.pack(store, centred)
    # The taps of a line are one segment if they follow each other in a dense image.
    is_dense = groups == 1 and set(attributes.get("dilations", ())[-1:]) <= {1}
    segments = taps // kernel[-1] if is_dense else taps
    grouped = np.moveaxis(weights, 1, -1).reshape(groups, columns // groups, segments, -1)
    return pack(store, grouped, zero_points.reshape(groups, -1))


def _convolve(trace: Trace, x: Tensor, zero_point: Tensor, filters: _Filters, window: Window, output: Output) -> None:
    x, window = channels_last(x), planar(window)
    if isinstance(filters, channelwise.Weights):
        output = output.epilogue.after(_to_integer, dtype="int32").into(output.views[0]).viewed(channels_last)
        shift = None if _is_zero(zero_point) else zero_point
        channelwise.slide(trace, "convolve", x, window, output, filters.taps, shift)
    else:
        gemm.convolve(trace, x, zero_point, filters, window, output.viewed(channels_last))


def _is_zero(x: Tensor) -> bool:
    return x.buffer.array is not None and not x.buffer.array.any()


def _to_integer(x: Expr) -> Expr:
    return x.astype("int32")


Expr.implements(families.round_to_steps)(rounding.round_to_steps)
Expr.implements(families.divide_into_steps)(rounding.divide_into_steps)
families.add_quantization(OPERATORS, dynamic.quantize)
families.add_integer_products(
    OPERATORS, families.IntegerProducts(_pack_matrix, gemm.multiply, _pack_filters, _convolve)
)
