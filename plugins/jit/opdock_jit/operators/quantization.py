"""Linear quantisation, for a whole tensor or along one axis, and MaxPool on its steps."""

from opdock.plugin import Node, dtype_from_onnx, dtype_name
from opdock.toolkit import normalize_axis, pool_window
from opdock.toolkit.recording import Epilogue, Tensor, per_channel
from opdock_jit.codegen.values import Expr
from opdock_jit.operators.registry import operator, pointwise, producer
from opdock_jit.routines.eight_bits import dynamic
from opdock_jit.routines.eight_bits.rounding import divide_into_steps, round_to_steps
from opdock_jit.runtime.trace import Trace

_BYTES = ("int8", "uint8")
_STEPS = (*_BYTES, "int16", "uint16")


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


def _quantized(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
    return round_to_steps(x / scale, zero_point)


def _dequantized(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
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


@pointwise("QuantizeLinear", {}, where=_quantizes_elementwise, replace=True)
def quantize_elements(x: Expr, scale: Expr, zero_point: Expr | None = None, *, output_dtype: int = 0) -> Expr:
    if zero_point is None:
        zero_point = x.constant(0, dtype_name(dtype_from_onnx(output_dtype)) if output_dtype else "uint8")
    return divide_into_steps(x, scale, zero_point)


@pointwise("DequantizeLinear", {}, where=_dequantizes_elementwise, replace=True)
def dequantize_elements(x: Expr, scale: Expr, zero_point: Expr | None = None) -> Expr:
    return _dequantized(x, scale, x.like(0) if zero_point is None else zero_point)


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
    return dynamic.quantize(trace, x)


def _is_planar(node: Node) -> str | None:
    fits = len(node.attributes["kernel_shape"]) in (1, 2) and len(node.outputs) == 1
    return None if fits else "its kernel takes up to 2 spatial axes, and gives no indices"


@producer("MaxPool", _BYTES, where=_is_planar)
def max_pool_of_steps(trace: Trace, epilogue: Epilogue, x: Tensor, *, node: Node) -> Tensor:
    window = pool_window(x.shape[2:], node)
    epilogue = epilogue.after(_in_type_of, Tensor.scalar(0, x.dtype), dtype=x.dtype)
    y = trace.image((*x.shape[:2], *window.output), epilogue.dtype())
    trace.slide("max", x, window, epilogue.into(y))
    return y


def _in_type_of(x: Expr, model: Expr) -> Expr:
    return x.astype("int32").astype(model.dtype)
