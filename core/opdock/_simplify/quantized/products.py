"""A product of two dequantised tensors becomes a product of their integers, which is then scaled.

What follows, such as a bias, a Relu and a QuantizeLinear, stays elementwise, so a provider can fuse it in any order.
"""

import math
from collections.abc import Mapping

import numpy as np
from onnx import TensorProto

from opdock._ir.graph import Node, Value
from opdock._simplify.draft import Draft
from opdock._simplify.editor import Editor, names_of
from opdock._simplify.quantized.steps import is_in_bytes, is_per_tensor, wants_integers
from opdock._simplify.quantized.weights import folded, quantized_weights

_DEEPEST = 2**31 // 255**2
"""A longer sum might not fit in an int32."""


def raise_integer_products(editor: Editor) -> None:
    weights = quantized_weights(editor.graph)
    for node in editor.nodes("Conv", "MatMul", "Gemm") if weights else ():
        source, draft = editor.producer(node.input(0), "DequantizeLinear"), Draft(editor, node.results[0])
        if source is None or not is_per_tensor(source) or source.constant(0) is not None:
            continue
        y = (_convolution if node.op_type == "Conv" else _matrix_product)(node, source, weights, draft)
        if y is not None and wants_integers(node, draft.nodes, weights, editor.context):
            draft.replace(node, y)


def _convolution(node: Node, source: Node, weights: Mapping[Value, Node], draft: Draft) -> Value | None:
    filters, bias = weights.get(node.operands[1]), node.input(2)
    shape = node.operands[1].shape or ()
    if filters is None or len(shape) < 3 or not _suits(filters, 0) or (bias and bias.shape != shape[:1]):
        return None
    by_channel = draft.integers([-1, *[1] * (len(shape) - 2)])
    sums = _product("ConvInteger", node, source, filters, source.operands[0], filters.operands[0], draft)
    y = draft.op("Mul", sums, draft.op("Mul", source.operands[1], _scales(filters, by_channel, draft)))
    if bias is None:
        return y
    return draft.op("Add", y, draft.op("Reshape", folded(bias, weights, draft.editor.context), by_channel))


def _matrix_product(node: Node, source: Node, weights: Mapping[Value, Node], draft: Draft) -> Value | None:
    (a, b, *bias), get = node.operands, node.attributes.get
    is_transposed = bool(get("transB"))
    if (turn := draft.editor.producer(b, "Transpose")) and tuple(turn.attributes.get("perm", (1, 0))) == (1, 0):
        b, is_transposed = turn.operands[0], not is_transposed
    matrix = weights.get(b)
    if matrix is None or b.rank != 2 or not _suits(matrix, 0 if is_transposed else 1):
        return None
    if node.op_type == "Gemm" and (a.rank != 2 or not all(_adds_no_rows(each, node.results[0]) for each in bias)):
        return None
    rows = draft.op("Transpose", source.operands[0]) if get("transA") else source.operands[0]
    columns = draft.op("Transpose", matrix.operands[0]) if is_transposed else matrix.operands[0]
    sums = _product("MatMulInteger", node, source, matrix, rows, columns, draft)
    scales = _times(get("alpha", 1), _scales(matrix, draft.integers([-1]), draft), draft)
    y = draft.op("Mul", sums, draft.op("Mul", source.operands[1], scales))
    if not bias or not get("beta"):
        return y
    return draft.op("Add", y, _times(get("beta", 1), folded(bias[0], weights, draft.editor.context), draft))


def _suits(dequantizer: Node, axis: int) -> bool:
    """Whether the weights have one scale and zero point, or one for each position of `axis`, the result's columns."""
    shape = np.shape(dequantizer.constant(0))  # type: ignore[arg-type]
    if 0 in shape or math.prod(shape) // shape[axis] > _DEEPEST or not is_in_bytes(dequantizer):
        return False
    is_along = dequantizer.attributes.get("axis", 1) in (axis, axis - len(shape))
    fit = all(value.shape == (shape[axis],) for value in dequantizer.operands[1:])
    return (is_along and fit) or is_per_tensor(dequantizer)


def _adds_no_rows(bias: Value, result: Value) -> bool:
    """Gemm refuses a bias that is larger than its product, where Add would broadcast the product."""
    if bias.shape is None or result.shape is None or len(bias.shape) > 2:
        return False
    return all(size in (1, wanted) for size, wanted in zip(reversed(bias.shape), reversed(result.shape)))


def _product(op_type: str, node: Node, source: Node, weights: Node, x: Value, w: Value, draft: Draft) -> Value:
    """The sums, as floats. The new node takes the old one's name."""
    attributes = node.attributes if node.op_type == "Conv" else {}
    sums = draft.op(op_type, x, w, source.input(2), weights.input(2), **attributes)
    draft.nodes[-1].name, draft.nodes[-1].origins = node.name, (*node.origins, *names_of(weights))
    return draft.op("Cast", sums, to=TensorProto.FLOAT)


def _scales(dequantizer: Node, shape: Value, draft: Draft) -> Value:
    scales = dequantizer.operands[1]
    return scales if scales.shape == () else draft.op("Reshape", scales, shape)


def _times(factor: float, value: Value, draft: Draft) -> Value:
    return value if factor == 1 else draft.op("Mul", value, draft.number(factor, value))
