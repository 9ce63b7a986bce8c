"""The toolkit's operators as cpu-jit runs them, and the decorators that declare its own."""

import numpy as np

from opdock.plugin import Node
from opdock.toolkit.recording import AS_FLOAT32, ELEMENTS, OperatorSet, Primitive


def is_planar(node: Node) -> str | None:
    taps = node.attributes.get("kernel_shape", ()) if "Pool" in node.op_type else (node.operands[1].shape or ())[2:]
    return None if len(taps) in (1, 2) else "its kernel takes one or two dimensions"


def _rounds_once(node: Node) -> str | None:
    narrows = node.operands[0].dtype == np.float64 and node.results[0].dtype == np.float16
    return "its kernel would round float64 twice on the way to float16" if narrows else None


_HEAVY: list[Primitive] = ["function", "product", "window", "reduction", "attention"]
_WINDOWED = "Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"

OPERATORS = OperatorSet(
    {"": 29, "com.microsoft": 1},
    primitives={"formula": ELEMENTS, **dict.fromkeys(_HEAVY, AS_FLOAT32)},
    limits={"Cast": _rounds_once, **dict.fromkeys(_WINDOWED, is_planar)},
)
operator, producer = OPERATORS.operator, OPERATORS.producer
