"""What the rewrites share: reading a QuantizeLinear or a DequantizeLinear, and asking a provider."""

from collections.abc import Iterable, Mapping

import numpy as np

from opdock._contract.provider import refusal
from opdock._ir.graph import Node, Value
from opdock._simplify.context import Context
from opdock._simplify.quantized.weights import taker

_SCALES = 2.0**-50, 2.0**50
"""Within these, no product of two scales or of a scale and a sum overflows or underflows."""


def is_in_bytes(node: Node) -> bool:
    """Whether it goes between 8-bit integers and float32, with no blocks, and no constant scale of an odd size."""
    (x, scale, *_), y = node.operands, node.results[0]
    steps, real = (x, y) if node.op_type == "DequantizeLinear" else (y, x)
    if steps.dtype not in (np.int8, np.uint8) or not real.dtype == scale.dtype == np.float32:
        return False
    if node.attributes.get("block_size") or node.attributes.get("precision"):
        return False
    return scale.const is None or bool(((scale.const > _SCALES[0]) & (scale.const < _SCALES[1])).all())


def is_per_tensor(node: Node) -> bool:
    return is_in_bytes(node) and all(value.shape in ((), (1,)) for value in node.operands[1:])


def wants_integers(node: Node, instead: Iterable[Node], weights: Mapping[Value, Node], context: Context) -> bool:
    """Whether the provider that would get a node asks for integers, and takes these nodes in its place."""
    provider = taker(node, weights, context)
    if provider is None or provider.quantization != "integers":
        return False
    return not any(refusal(provider, each) for each in instead)
