"""The decorators that declare cpu-jit's kernels. A `pointwise` one maps generated vectors to a generated vector."""

from opdock.plugin import Node
from opdock.toolkit.recording import OperatorSet

OPERATORS = OperatorSet({"": 29, "com.microsoft": 1})
pointwise, operator, producer = OPERATORS.pointwise, OPERATORS.operator, OPERATORS.producer


def one_output(node: Node) -> str | None:
    return "its kernel gives only the first output" if len(node.outputs) > 1 else None
