"""The rule for float16, which folding and every provider that `widens_float16` follow.

Arithmetic is done in float32, and its result stays unrounded: a value whose type is float16 may be held as float32,
as a constant and between partitions too. It is rounded where the model converts it, where it leaves the model, and
where it enters a loop's state, a container, or code that takes only real float16.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from opdock._ir.graph import Node, Value
from opdock._ir.types import dtype_to_onnx

_CONVERSIONS = frozenset(
    {"BitCast", "Cast", "CastLike", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearMatMul", "QuantizeLinear"}
)


def is_float16(value: Value | None) -> bool:
    return value is not None and value.dtype == np.float16


def rounds(node: Node) -> bool:
    """Whether the node takes and gives float16 values as float16 holds them."""
    converts = node.operator in _CONVERSIONS and not node.is_internal
    return converts or any(value.dtype is None for value in node.results)


def rounded(contents: Any) -> Any:
    """A float16 value's contents on the host, as float16."""
    if not isinstance(contents, np.ndarray) or contents.dtype != np.float32:
        return contents
    with np.errstate(over="ignore"):
        return contents.astype(np.float16)


def rounded_constant(value: Value) -> Value:
    """The value itself, unless it is a constant that folding left unrounded."""
    is_unrounded = value.const is not None and value.const.dtype != value.dtype
    return Value.constant(value.name, rounded(value.const)) if is_unrounded else value


def with_rounded_constants(node: Node) -> Node:
    inputs = [value and rounded_constant(value) for value in node.inputs]
    return node if inputs == node.inputs else replace(node, inputs=inputs)


def as_computed(node: Node) -> Node:
    """The node to bind a kernel to. A Cast inside an operator's body must not round, as a kernel would not."""
    if node.operator == "Cast" and not rounds(node) and is_float16(node.results[0]):
        return replace(node, attributes={**node.attributes, "to": dtype_to_onnx(np.dtype(np.float32))})
    return node
