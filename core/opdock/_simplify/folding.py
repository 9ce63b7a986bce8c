"""Constant folding. It goes hand in hand with inference, since each feeds the other."""

from collections.abc import Callable, Container, Sequence

import numpy as np

from opdock._ir.float16 import is_float16, rounded
from opdock._ir.graph import Graph, Node
from opdock._ir.traits import is_deterministic
from opdock._ir.types import Array, TensorType, byte_count
from opdock._simplify.branches import chosen_branch
from opdock._simplify.context import Context, Level

_ALWAYS_FOLDED_BYTES = 1 << 20
_GREATEST_GROWTH = 8
"""Enough to dequantise 4-bit weights, but not to spell out a large Expand or ConstantOfShape."""


def infer_and_fold(
    nodes: Sequence[Node], context: Context, visit: Callable[[Graph], None], spared: Container[Node] = ()
) -> list[Node]:
    """Infer each node, and return those that remain. The outputs of the others are now constants."""
    folds = context.level >= Level.BASIC
    kept, pending = [], list(reversed(nodes))
    while pending:
        node = pending.pop()
        if folds and (branch := chosen_branch(node, context.catalog)) is not None:
            context.removed["inlining branches"] += 1
            pending += reversed(branch)
            continue
        context.inference.node(node, visit)
        if folds and node not in spared and (_fold_known_sizes(node, context) or _fold(node, context)):
            context.removed["folding constants"] += 1
        else:
            kept.append(node)
    return kept


def _fold_known_sizes(node: Node, context: Context) -> bool:
    if len(node.results) != 1:
        return False
    (result,) = node.results
    numbers = context.inference.elements.numbers(result)
    if not numbers:
        return False
    result.set_constant(np.array(numbers if result.rank else numbers[0], result.dtype))
    return True


def _fold(node: Node, context: Context) -> bool:
    operands = [value.const for value in node.operands if value.const is not None]
    if len(operands) < len(node.operands) or node.subgraphs or not is_deterministic(node):
        return False
    allowed = max(_ALWAYS_FOLDED_BYTES, _GREATEST_GROWTH * sum(array.nbytes for array in operands))
    if sum(byte_count(value.type) for value in node.results if isinstance(value.type, TensorType)) > allowed:
        return False
    results = context.evaluate(node, [value and value.const for value in node.inputs])
    if results is None:
        return False
    pairs = [(value, array) for value, array in zip(node.outputs, results) if value is not None]
    if not all(isinstance(array, np.ndarray) for _, array in pairs) or sum(a.nbytes for _, a in pairs) > allowed:
        return False
    for value, array in pairs:
        value.set_constant(_smallest(array) if is_float16(value) else array)
    return True


def _smallest(array: Array) -> Array:
    """A float16 result stays unrounded, and takes half the memory where that loses nothing."""
    narrow = rounded(array)
    return narrow if narrow is array or np.array_equal(narrow, array, equal_nan=True) else array
