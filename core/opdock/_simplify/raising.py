"""What the patterns share: reading arithmetic, and putting one standard operator in the place of its parts."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from opdock._ir.editing import in_running_order, splice
from opdock._ir.graph import Graph, Node, Value
from opdock._ir.types import dtype_name
from opdock._simplify.editor import Editor, names_of


def is_raisable(value: Value) -> bool:
    """float64 is not, because the operators' attributes and inner arithmetic are float32."""
    return value.dtype is not None and dtype_name(value.dtype) in ("float32", "float16", "bfloat16")


def is_moderate(factor: float) -> bool:
    """Whether a factor may move. A larger or smaller one would change which values overflow or underflow."""
    return 2**-10 <= abs(factor) <= 2**10


def scalar(value: Value | None, beside: Value) -> float | None:
    """A finite constant of one element, which adds no axes when it is broadcast with `beside`."""
    number = scalar_or_infinity(value, beside)
    return number if number is not None and math.isfinite(number) else None


def scalar_or_infinity(value: Value | None, beside: Value) -> float | None:
    if value is None or value.const is None or value.const.size != 1 or value.const.ndim > (beside.rank or 0):
        return None
    number = float(value.const.item()) if value.const.dtype.kind not in "Oc" else math.nan
    return None if math.isnan(number) else number


def other_operand(node: Node, value: Value) -> Value:
    first, second = node.operands
    return second if first is value else first


def raised(
    editor: Editor, op_type: str, opset: int, inputs: Sequence[Value], parts: Collection[Node], **attributes: Any
) -> Node:
    """Put one node in the place of `parts`, which compute a single result from `inputs` and constants."""
    ordered = in_running_order(list(parts))
    node = standing_for(editor, op_type, opset, inputs, ordered, **attributes)
    for part in ordered:
        editor.replace(part, [node] if part is ordered[-1] else ())
    return node


def standing_for(
    editor: Editor, op_type: str, opset: int, inputs: Sequence[Value], parts: list[Node], **attributes: Any
) -> Node:
    """A node that writes the result of the last of `parts`, and has them as its expansion."""
    catalog, last = editor.context.catalog, parts[-1]
    node = catalog.make_node(op_type, inputs, last.outputs, attributes, name=f"{last.name}/{op_type}", opset=opset)
    formals, results = ([Value(value.name, value.type) for value in values] for values in (inputs, last.results))
    copies = splice(Graph(list(inputs), parts, last.results), formals, Node(op_type, [], [*results]), catalog)
    node.expansion, node.origins = Graph(formals, copies, results), names_of(*parts)
    return node
