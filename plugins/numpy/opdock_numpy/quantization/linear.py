"""Linear quantisation: per tensor, per axis or per block."""

import numpy as np

from opdock.plugin import Array, DType, dtype_from_onnx
from opdock.toolkit import is_narrow_float, normalize_axis
from opdock.toolkit.recording import ceil_div
from opdock_numpy.conversion import convert
from opdock_numpy.limits import type_range
from opdock_numpy.registry import kernel


@kernel("QuantizeLinear")
def quantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    dtype = dtype_from_onnx(output_dtype) if output_dtype else np.dtype(np.uint8)
    if zero_point is not None:
        dtype, zero_point = zero_point.dtype, _spread(zero_point, x, axis, block_size)
    division = dtype_from_onnx(precision) if precision else _precision_of(scale.dtype)
    steps = x.astype(division, copy=False) / _spread(scale, x, axis, block_size).astype(division, copy=False)
    return round_steps(steps, zero_point, dtype, saturate=bool(saturate))


@kernel("DequantizeLinear")
def dequantize_linear(
    x: Array, scale: Array, zero_point: Array | None = None, *, axis: int = 1, block_size: int = 0
) -> Array:
    """The result is float32."""
    if zero_point is None:
        y = x.astype(np.float32)
    else:
        exact = np.float64 if x.dtype == np.int32 else np.float32
        y = x.astype(exact)
        y -= _spread(zero_point, x, axis, block_size).astype(exact)
    y *= _spread(scale, x, axis, block_size).astype(np.float32)
    return y.astype(np.float32, copy=False)


@kernel("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Array) -> tuple[Array, Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / 255 if high > low else 1, np.float32)
    zero_point = round_steps(-low / scale, None, np.dtype(np.uint8))
    return round_steps(x / scale, zero_point, zero_point.dtype), scale, zero_point


def round_steps(steps: Array, zero_point: Array | None, dtype: DType, *, saturate: bool = True) -> Array:
    """The quantised values that are `steps` from the zero point. `steps` is overwritten."""
    steps = np.asarray(steps, np.float32 if steps.itemsize < 4 else None)
    integral = not is_narrow_float(dtype)
    if integral:
        np.rint(steps, out=steps)
    if zero_point is not None and zero_point.any():  # adding 0 would lose the sign of -0.0
        steps += zero_point.astype(steps.dtype)
    if not integral:
        return convert(steps, dtype, saturate=saturate)
    low, high = type_range(dtype)
    return steps.clip(low, high, out=steps).astype(dtype)


def _precision_of(scale: DType) -> DType:
    """The scale's own type, unless a quotient cannot be held in it."""
    return np.dtype({"int32": "float64", "float8_e8m0fnu": "float32"}.get(scale.name, scale.name))


def _spread(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or a zero point, in a shape that broadcasts to `x`."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = 0 if x.ndim == 1 else normalize_axis(axis, x.ndim)
    length = x.shape[axis]
    expected = (*x.shape[:axis], ceil_div(length, block_size), *x.shape[axis + 1 :]) if block_size > 0 else (length,)
    if parameter.shape != expected:
        raise ValueError(f"a scale or zero point has the shape {list(parameter.shape)}; expected {list(expected)}")
    if block_size > 0:
        return parameter.take(np.arange(length) // block_size, axis)
    return parameter.reshape(length, *[1] * (x.ndim - axis - 1))
