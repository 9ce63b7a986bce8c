"""The toolkit's operators as cpu-jit runs them, and the decorators that declare its own."""

import numpy as np

from opdock.plugin import Node
from opdock.toolkit.recording import AS_FLOAT32, ELEMENTS, OperatorSet, Primitive


def _rounds_once(node: Node) -> str | None:
    narrows = node.operands[0].dtype == np.float64 and node.results[0].dtype == np.float16
    return "its kernel would round float64 twice on the way to float16" if narrows else None


def _has_few_operands(node: Node) -> str | None:
    return None if len(node.operands) <= 2 else "its kernel takes one or two operands"


_HEAVY: list[Primitive] = ["function", "product", "window", "attention", "decoding"]
_FOR_ANY_TYPE: list[Primitive] = ["formula", "reduction", "index", "scatter", "scan", "search", "forest"]

OPERATORS = OperatorSet(
    {"": 29, "com.microsoft": 1},
    primitives={**dict.fromkeys(_FOR_ANY_TYPE, ELEMENTS), **dict.fromkeys(_HEAVY, AS_FLOAT32)},
    spatial_axes=2,
    limits={"Cast": _rounds_once, "Einsum": _has_few_operands},
)
pointwise, operator = OPERATORS.pointwise, OPERATORS.operator
