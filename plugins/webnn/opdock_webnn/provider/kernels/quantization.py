"""Linear quantisation. WebNN has only the blockwise form, of which the other two are special cases."""

import math

import numpy as np

from opdock.plugin import Node
from opdock.toolkit import normalize_axis
from opdock.toolkit.recording import ceil_div
from opdock_webnn import MLOperand
from opdock_webnn.provider.kernels.registry import kernel
from opdock_webnn.provider.translator import Translator


def _divides_in_its_own_type(node: Node) -> str | None:
    x, scale = (np.dtype(value.dtype) for value in node.operands[:2])
    is_plain = x.kind == "f" and x == scale and not node.attributes.get("precision")
    return None if is_plain else "WebNN quantises only floats, by a scale of their own type"


@kernel("QuantizeLinear", "", where=_divides_in_its_own_type)
def quantize_linear(
    b: Translator, x: MLOperand, scale: MLOperand, zero_point: MLOperand | None = None, *, node: Node
) -> MLOperand:
    return b.quantize_linear(x, *_blockwise(b, node, x, scale, zero_point, np.dtype(node.results[0].dtype).name))


@kernel("DequantizeLinear", "")
def dequantize_linear(
    b: Translator, x: MLOperand, scale: MLOperand, zero_point: MLOperand | None = None, *, node: Node
) -> MLOperand:
    scale = b.typed(scale, np.dtype(node.results[0].dtype).name)
    return b.dequantize_linear(x, *_blockwise(b, node, x, scale, zero_point, x.data_type))


def _blockwise(
    b: Translator, node: Node, x: MLOperand, scale: MLOperand, zero_point: MLOperand | None, quantized: str
) -> list[MLOperand]:
    """The scale and the zero point, with the input's rank."""
    parameters = scale, zero_point or b.constant(np.zeros(scale.shape, quantized))
    if math.prod(scale.shape) == 1:
        return [b.shaped(each, [1] * x.rank) for each in parameters]
    axis = 0 if x.rank == 1 else normalize_axis(node.attributes.get("axis", 1), x.rank)
    length, block = x.shape[axis], node.attributes.get("block_size", 0)
    if block <= 0:
        return [b.shaped(each, [length if at == axis else 1 for at in range(x.rank)]) for each in parameters]
    shape = (*x.shape[:axis], ceil_div(length, block), *x.shape[axis + 1 :])
    blocks = [b.shaped(each, shape) for each in parameters]
    # WebNN's blocks are all of one size, so a short last one means a block for each element.
    return [
        b.gather(each, b.indices(np.arange(length) // block), axis=axis) if length % block else each for each in blocks
    ]
