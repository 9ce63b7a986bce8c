"""Linear quantisation. WebNN has only the blockwise form, of which the other two are special cases.

It defines them only for positive scales, so they are spelled out unless the scale is a constant that shows it.
"""

import math

import numpy as np

from opdock.plugin import Node
from opdock.toolkit import normalize_axis
from opdock.toolkit.recording import ceil_div
from opdock_webnn import MLOperand
from opdock_webnn.api.operands import Sizes
from opdock_webnn.provider.kernels.registry import kernel, lacks
from opdock_webnn.provider.kernels.weights import dequantized
from opdock_webnn.provider.translator import Translator


def _divides_in_its_own_type(node: Node) -> str | None:
    x, scale = (np.dtype(value.dtype) for value in node.operands[:2])
    is_plain = x.kind == "f" and x == scale and not node.attributes.get("precision")
    return None if is_plain else "WebNN quantises only floats, by a scale of their own type"


@kernel("QuantizeLinear", "", where=_divides_in_its_own_type)
def quantize_linear(
    b: Translator, x: MLOperand, scale: MLOperand, zero_point: MLOperand | None = None, *, node: Node
) -> MLOperand:
    parameters = _blockwise(b, node, x, scale, zero_point, np.dtype(node.results[0].dtype).name)
    is_plain = x.data_type == "float32" and _is_positive(b, scale)
    return b.quantize_linear(x, *parameters) if is_plain else spelled_quantize(b, x, *parameters)


@kernel("DequantizeLinear", "")
def dequantize_linear(
    b: Translator, x: MLOperand, scale: MLOperand, zero_point: MLOperand | None = None, *, node: Node
) -> MLOperand:
    if all(each is None or each in b.known for each in (x, scale, zero_point)):
        zeros = None if zero_point is None else b.known[zero_point]
        return dequantized(b, b.known[x], b.known[scale], zeros, *_layout(node, x, scale, zero_point or scale)[:2])
    is_positive, scale = _is_positive(b, scale), scale if node.results[0].dtype == np.float16 else b.widened(scale)
    parameters = _blockwise(b, node, x, scale, zero_point, x.data_type)
    if is_positive and x not in b.floats:
        return b.dequantize_linear(x, *parameters)
    steps, zero_points = (_spread(b, each, x) for each in parameters)
    return b.mul(b.sub(b.typed(x, "float32"), zero_points), steps)


@kernel("DynamicQuantizeLinear", "")
def dynamic_quantize_linear(b: Translator, x: MLOperand) -> list[MLOperand]:
    """An input of only zeros gets the scale 1."""
    zero = b.scalar(0, x)
    low, high = b.min(b.reduce_min(x), zero), b.max(b.reduce_max(x), zero)
    scale = b.where(b.greater(high, low), b.div(b.sub(high, low), b.scalar(255, x)), b.scalar(1, x))
    zero_point = saturated(b, b.div(b.neg(low), scale), zero, "uint8")
    return [saturated(b, b.div(x, scale), b.typed(zero_point, "float32"), "uint8"), scale, zero_point]


def spelled_quantize(b: Translator, x: MLOperand, scale: MLOperand, zero_point: MLOperand) -> MLOperand:
    """quantizeLinear for any scale. ONNX rounds the quotient to the scale's type, which WebNN need not."""
    steps = b.typed(b.div(b.widened(x), _spread(b, scale, x)), x.data_type)
    return saturated(b, b.widened(steps), _spread(b, zero_point, x), zero_point.data_type)


def saturated(b: Translator, steps: MLOperand, zero_point: MLOperand, data_type: str) -> MLOperand:
    """The integers that are `steps` from the zero point, both float32. NaN gives 0, as on the other providers."""
    if data_type not in ("int8", "uint8"):
        raise lacks(f"quantisation to {data_type}")
    bounds = np.iinfo(data_type)
    clamped = b.clamp(b.add(b.round_even(steps), zero_point), min_value=bounds.min, max_value=bounds.max)
    whole = b.where(b.is_nan(steps), b.scalar(0, steps), clamped)
    y = b.cast(whole, data_type)
    b.floats[y] = whole
    return y


def _is_positive(b: Translator, scale: MLOperand) -> bool:
    """A back end may take a subnormal float32 for 0."""
    least = np.finfo(np.float32).smallest_normal
    return scale in b.known and bool((np.isfinite(b.known[scale]) & (b.known[scale] >= least)).all())


def _spread(b: Translator, blocks: MLOperand, x: MLOperand) -> MLOperand:
    """A blockwise parameter as float32 that broadcasts to `x`."""
    blocks = b.typed(blocks, "float32")
    for axis, (count, length) in enumerate(zip(blocks.shape, x.shape)):
        if count not in (1, length):
            blocks = b.gather(blocks, b.indices(np.arange(length) // (length // count)), axis=axis)
    return blocks


def _layout(node: Node, x: MLOperand, *parameters: MLOperand) -> tuple[int, int, Sizes]:
    """The quantised axis, the size of its blocks or else 0, and the shape of a parameter that is not one number."""
    if all(math.prod(each.shape) == 1 for each in parameters):
        return 0, 0, ()
    axis = 0 if x.rank == 1 else normalize_axis(node.attributes.get("axis", 1), x.rank)
    length, block = x.shape[axis], max(node.attributes.get("block_size", 0), 0)
    expected = (*x.shape[:axis], ceil_div(length, block), *x.shape[axis + 1 :]) if block else (length,)
    for each in parameters:
        if each.shape != expected and math.prod(each.shape) != 1:
            raise ValueError(f"a scale or zero point has the shape {list(each.shape)}; expected {list(expected)}")
    return axis, block, expected


def _blockwise(
    b: Translator, node: Node, x: MLOperand, scale: MLOperand, zero_point: MLOperand | None, quantized: str
) -> list[MLOperand]:
    """The scale and the zero point, with the input's rank."""
    zero_point = zero_point or b.constant(np.zeros(scale.shape, quantized))
    if math.prod(scale.shape + zero_point.shape) == 1:
        return [b.shaped(each, [1] * x.rank) for each in (scale, zero_point)]
    axis, block, expected = _layout(node, x, scale, zero_point)
    length = x.shape[axis]
    parameters = [
        each if each.shape == expected else b.expand(b.shaped(each, ()), expected) for each in (scale, zero_point)
    ]
    if not block:
        return [b.along(each, axis, x.rank) for each in parameters]
    # WebNN's blocks are all of one size, so a short last one means a block for each element.
    return [
        b.gather(each, b.indices(np.arange(length) // block), axis=axis) if length % block else each
        for each in parameters
    ]
