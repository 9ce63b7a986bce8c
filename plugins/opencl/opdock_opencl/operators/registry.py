"""The decorators that declare opencl-gpu's kernels. A `pointwise` one maps `Term`s to a `Term`."""

from opdock.plugin import Node
from opdock.toolkit.recording import ELEMENTS, OperatorSet

SELECTABLE = (
    *(*ELEMENTS, "bfloat16", "complex64", "int4", "uint4", "int2", "uint2", "float4_e2m1fn", "float8_e8m0fnu"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float6_e2m3fn", "float6_e3m2fn"),
)
"""The types that fit in a vector's lane."""
MOVABLE = (*SELECTABLE, "complex128")

OPERATORS = OperatorSet({"": 29}, MOVABLE)
pointwise, operator, producer = OPERATORS.pointwise, OPERATORS.operator, OPERATORS.producer


def no_extra_outputs(node: Node) -> str | None:
    return "its kernel gives only the first output" if any(node.outputs[1:]) else None
