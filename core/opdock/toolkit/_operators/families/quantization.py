"""Linear quantisation, for a whole tensor or along one axis, and MaxPool on its steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opdock._ir.geometry import normalize_axis, pool_window
from opdock._ir.graph import Node
from opdock._ir.types import dtype_from_onnx, dtype_name
from opdock.toolkit._operators.families.binding import using
from opdock.toolkit._recording.epilogues import Epilogue
from opdock.toolkit._recording.expressions import Element, Expression, _implementable
from opdock.toolkit._recording.images import per_channel
from opdock.toolkit._recording.operator_set import OperatorSet
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace

_BYTES = ("int8", "uint8")
_STEPS = (*_BYTES, "int16", "uint16")


_QuantizeToRange = Callable[[Any, Tensor], tuple[Tensor, Tensor, Tensor]]


@_implementable
def round_to_steps(steps: Element, zero_point: Element) -> Element:
    """The integer that stands for a number of steps, in the zero point's type of 8 or 16 bits. NaN becomes 0."""
    limits, shifted = np.iinfo(zero_point.dtype), np.rint(steps) + zero_point.astype("float32")
    held = np.where(np.equal(steps, steps), np.minimum(np.maximum(shifted, limits.min), limits.max), 0)
    return held.astype(zero_point.dtype)


@_implementable
def divide_into_steps(x: Element, scale: Element, zero_point: Element) -> Element:
    """It is used where the scale is one number."""
    return round_to_steps(x / scale, zero_point)


def _quantize_to_range(trace: Trace, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = (trace.reshaped(trace.reduce(kind, x, range(x.rank)), ()) for kind in ("min", "max"))
    scale = trace.mapped(_step_of_range, low, high)
    zero_point = trace.mapped(_step_of_zero, low, high, Tensor.scalar(0, "uint8"), dtype="uint8")
    return trace.mapped(divide_into_steps, x, scale, zero_point, dtype="uint8"), scale, zero_point


def _step_of_range(low: Element, high: Element) -> Element:
    low, high = np.minimum(low, 0), np.maximum(high, 0)
    return np.where(high > low, (high - low) / 255, 1)


def _step_of_zero(low: Element, high: Element, zero: Element) -> Element:
    return round_to_steps(-np.minimum(low, 0) / _step_of_range(low, high), zero)


def add_quantization(operators: OperatorSet, quantize_to_range: _QuantizeToRange = _quantize_to_range) -> None:
    """The trace's `slide` must take an image of bytes, and hand float32 to the epilogue.

    `quantize_to_range(trace, x)` is DynamicQuantizeLinear. By default it is made of reductions and formulas.
    """
    operators.pointwise("QuantizeLinear", {}, where=_quantizes_elementwise, replace=True)(quantize_elements)
    operators.pointwise("DequantizeLinear", {}, where=_dequantizes_elementwise, replace=True)(dequantize_elements)
    operators.operator("QuantizeLinear", {}, where=_quantizes_plainly)(quantize)
    operators.producer("DequantizeLinear", {}, where=_dequantizes_plainly)(dequantize)
    operators.operator("DynamicQuantizeLinear", {})(using(quantize_to_range, dynamic_quantize))
    operators.producer("MaxPool", _BYTES, where=_is_planar)(max_pool_of_steps)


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


def _quantized(x: Element, scale: Element, zero_point: Element) -> Element:
    return round_to_steps(x / scale, zero_point)


def _dequantized(x: Element, scale: Element, zero_point: Element) -> Element:
    return (x.astype("float32") - zero_point.astype("float32")) * scale


def _is_elementwise(node: Node) -> str | None:
    """Whether its scale and zero point broadcast as they are, so that it can join a formula."""
    if not all(each.shape == () or (each.shape == (1,) and node.operands[0].rank) for each in node.operands[1:]):
        return "its formula takes one scale and one zero point"
    return None


def _quantizes_elementwise(node: Node) -> str | None:
    return _quantizes_plainly(node) or _is_elementwise(node)


def _dequantizes_elementwise(node: Node) -> str | None:
    return _dequantizes_plainly(node) or _is_elementwise(node)


def _zero(x: Element, dtype: str) -> Element:
    return x.constant(0, dtype) if isinstance(x, Expression) else np.zeros((), dtype)


def quantize_elements(
    x: Element, scale: Element, zero_point: Element | None = None, *, output_dtype: int = 0
) -> Element:
    if zero_point is None:
        zero_point = _zero(x, dtype_name(dtype_from_onnx(output_dtype)) if output_dtype else "uint8")
    return divide_into_steps(x, scale, zero_point)


def dequantize_elements(x: Element, scale: Element, zero_point: Element | None = None) -> Element:
    return _dequantized(x, scale, _zero(x, x.dtype) if zero_point is None else zero_point)


def quantize(
    trace: Trace, x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, node: Node, axis: int = 1
) -> Tensor:
    zero_point = zero_point or Tensor.scalar(0, _types_of(node)[-1])
    parameters = (_spread(trace, each, x.shape, axis) for each in (scale, zero_point))
    return trace.mapped(_quantized, x, *parameters, dtype=zero_point.dtype)


def dequantize(
    trace: Trace, epilogue: Epilogue, x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    parameters = (_spread(trace, each, x.shape, axis) for each in (scale, zero_point or Tensor.scalar(0, x.dtype)))
    return trace.evaluate(epilogue.after(_dequantized, x, *parameters, incoming=False))


def dynamic_quantize(quantize_to_range: _QuantizeToRange, trace: Trace, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return quantize_to_range(trace, x)


def _is_planar(node: Node) -> str | None:
    fits = len(node.attributes["kernel_shape"]) in (1, 2) and len(node.outputs) == 1
    return None if fits else "its kernel takes up to 2 spatial axes, and gives no indices"


def max_pool_of_steps(trace: Trace, epilogue: Epilogue, x: Tensor, *, node: Node) -> Tensor:
    window = pool_window(x.shape[2:], node)
    epilogue = epilogue.after(_in_type_of, Tensor.scalar(0, x.dtype), dtype=x.dtype)
    y = trace.image((*x.shape[:2], *window.output), epilogue.dtype())
    trace.slide("max", x, window, epilogue.into(y))
    return y


def _in_type_of(x: Element, model: Element) -> Element:
    return x.astype("int32").astype(model.dtype)
