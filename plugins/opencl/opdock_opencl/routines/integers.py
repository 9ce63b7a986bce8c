"""Exact products of 8-bit tensors. Each side loses its zero point first, and the product's kernel sums in int32."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import Window
from opdock.toolkit.recording import Output, Tensor, as_matrices
from opdock_opencl.routines import convolution, product
from opdock_opencl.routines.window import Depthwise, pack_depthwise, slide
from opdock_opencl.runtime.trace import Trace
from opdock_opencl.runtime.weights import DeviceWeights

EXACT = product.Coding(sums="int32")
_EXACT_TAPS = 2**24 // 255**2
"""A depthwise window of up to this many taps has sums that float32 holds exactly."""


def _centred_weights(weights: Array, zero_points: Array) -> Array:
    """They stay bytes if they can, as they do where the zero points are in the middle."""
    centred = weights.astype(np.int16) - zero_points.reshape(-1, *[1] * (weights.ndim - 1))
    return centred.astype(np.int8) if centred.min(initial=0) >= -128 and centred.max(initial=0) < 128 else centred


def pack_matrix(store: DeviceWeights, weights: Array, zero_points: Array) -> Tensor:
    centred = _centred_weights(weights, zero_points)
    return store.panels(centred.T, centred.dtype.name)


def pack_filters(
    store: DeviceWeights, weights: Array, zero_points: Array, attributes: Mapping[str, Any]
) -> Tensor | Depthwise:
    centred, groups = _centred_weights(weights, zero_points), attributes["group"]
    if math.prod(weights.shape[2:]) <= _EXACT_TAPS and (depthwise := pack_depthwise(store, centred, groups)):
        return depthwise
    return store.panels(as_matrices(centred, groups), centred.dtype.name)


def centred(trace: Trace, x: Tensor, zero_point: Tensor) -> Tensor:
    return trace.mapped(_difference, x, zero_point)


def multiply(trace: Trace, x: Tensor, zero_point: Tensor, panels: Tensor, output: Output) -> None:
    product.multiply(trace, centred(trace, x, zero_point), panels, output, "gemm.integers", EXACT)


def convolve(
    trace: Trace, x: Tensor, zero_point: Tensor, filters: Tensor | Depthwise, window: Window, output: Output
) -> None:
    x = centred(trace, x, zero_point)
    if isinstance(filters, Depthwise):
        output = output.epilogue.after(_as_integer, dtype="int32").into(output.views[0])
        slide(trace, "depthwise", "SUM", x, window, output, filters.taps)
    else:
        convolution.convolve(trace, x, filters, window, output, EXACT)


def _difference(x: Any, zero_point: Any) -> Any:
    return x.astype("float32") - zero_point.astype("float32")


def _as_integer(x: Any) -> Any:
    return x.astype("int32")
