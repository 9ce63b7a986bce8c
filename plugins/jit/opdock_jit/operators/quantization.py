"""Linear quantisation, for a whole tensor or along one axis."""

import numpy as np

from opdock.plugin import Node, dtype_name
from opdock.toolkit import normalize_axis
from opdock.toolkit.recording import Epilogue, Tensor, per_channel
from opdock_jit.codegen.values import Expr
from opdock_jit.operators.registry import operator, producer
from opdock_jit.runtime.trace import Trace

_STEPS = ("int8", "uint8", "int16", "uint16")


def _types_of(node: Node) -> list[str]:
    return [dtype_name(value.dtype) if value.dtype is not None else "" for value in (*node.operands[:2], *node.results)]


def _quantizes_plainly(node: Node) -> str | None:
    x, scale, y = _types_of(node)
    plain = x == scale == "float32" and y in _STEPS and node.attributes.get("precision", 0) in (0, 1)
    if not plain or node.attributes.get("block_size"):
        return "its kernel goes from float32 to 8 or 16 bits, without blocks"
    return None


def _dequantizes_plainly(node: Node) -> str | None:
    x, scale, y = _types_of(node)
    if x not in _STEPS or not scale == y == "float32" or node.attributes.get("block_size"):
        return "its kernel goes from 8 or 16 bits to float32, without blocks"
    return None


def _spread(trace: Trace, parameter: Tensor, x_shape: tuple[int, ...], axis: int) -> Tensor:
    """A scale or a zero point, in a shape that broadcasts along `axis`."""
    if parameter.size == 1:
        return trace.reshaped(parameter, ())
    axis = normalize_axis(axis, len(x_shape))
    return per_channel(parameter, x_shape[axis], len(x_shape) - axis + 1)


def round_to_steps(steps: Expr, zero_point: Expr) -> Expr:
    """In the zero point's type. NaN becomes 0."""
    limits = np.iinfo(zero_point.dtype)
    held = (steps.intrinsic("rint") + zero_point.astype("float32")).at_least(limits.min).at_most(limits.max)
    return held.equals(held).select(held, 0).astype("int32").astype(zero_point.dtype)


def _quantized(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
    return round_to_steps(x / scale, zero_point)


def _dequantized(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
    return (x.astype("float32") - zero_point.astype("float32")) * scale


@operator("QuantizeLinear", {}, where=_quantizes_plainly)
def quantize(
    trace: Trace, x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, node: Node, axis: int = 1
) -> Tensor:
    zero_point = zero_point or Tensor.scalar(0, _types_of(node)[-1])
    parameters = (_spread(trace, each, x.shape, axis) for each in (scale, zero_point))
    return trace.mapped(_quantized, x, *parameters, dtype=zero_point.dtype)


@producer("DequantizeLinear", {}, where=_dequantizes_plainly)
def dequantize(
    trace: Trace, epilogue: Epilogue, x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    parameters = (_spread(trace, each, x.shape, axis) for each in (scale, zero_point or Tensor.scalar(0, x.dtype)))
    return trace.evaluate(epilogue.after(_dequantized, x, *parameters, incoming=False))


@operator("DynamicQuantizeLinear", {})
def dynamic_quantize(trace: Trace, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    axes = range(x.rank)
    low, high = (trace.reshaped(each, ()) for each in (trace.reduce("min", x, axes), trace.reduce("max", x, axes)))
    scale = trace.mapped(_scale_of_range, low, high)
    zero_point = trace.mapped(_zero_point_of_range, low, scale, dtype="uint8")
    return trace.mapped(_quantized, x, scale, zero_point, dtype="uint8"), scale, zero_point


def _scale_of_range(low: Expr, high: Expr) -> Expr:
    width = high.at_least(0) - low.at_most(0)
    return (width > 0).select(width / 255, 1)


def _zero_point_of_range(low: Expr, scale: Expr) -> Expr:
    return round_to_steps(-low.at_most(0) / scale, low.b.constant(0, "uint8", low.lanes))
