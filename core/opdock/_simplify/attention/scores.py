"""What is done to the scores between the product and the Softmax, and to the operands of the product."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opdock._ir.graph import Node, Value
from opdock._simplify.editor import Editor
from opdock._simplify.raising import is_moderate, scalar, scalar_or_infinity

_MOST_STEPS = 8


class Step(NamedTuple):
    node: Node
    source: Value
    """The operand that the scores, or the queries or keys, come through."""

    @property
    def scales(self) -> bool:
        return self.node.op_type in ("Mul", "Div")

    @property
    def other(self) -> Value:
        """The factor, the term, or what a Where fills in."""
        return next(value for value in self.node.operands[-2:] if value is not self.source)

    @property
    def factor(self) -> float | None:
        """What a step that scales multiplies by, unless that is computed from a size."""
        number = scalar(self.other, self.source)
        return number if not number or self.node.op_type == "Mul" else 1 / number

    def operands(self, source: Value) -> list[Value]:
        """The node's inputs, for doing the same to another value."""
        return [source if value is self.source else value for value in self.node.operands]


def paths_from_products(scores: Value, editor: Editor, later: Sequence[Step] = ()) -> Iterator[tuple[Node, list[Step]]]:
    """Each MatMul that the scores may come from, with the steps that follow it."""
    node = editor.inner_producer(scores, "MatMul", "Add", "Sub", "Mul", "Div", "Where", "Reshape")
    if node is not None and node.op_type == "MatMul":
        yield node, list(later)
    elif node is not None and len(later) < _MOST_STEPS:
        for step in _steps_through(node, editor):
            yield from paths_from_products(step.source, editor, [step, *later])


def unscaled(value: Value, scaling: list[Step], editor: Editor) -> Value:
    """Add the factors of a value to `scaling`, and return what they multiply."""
    while node := editor.inner_producer(value, "Mul", "Div"):
        step = next(_steps_through(node, editor), None)
        if step is None or not is_moderate(constant_scale([*scaling, step])):
            break
        scaling.append(step)
        value = step.source
    return value


def constant_scale(scaling: Sequence[Step]) -> float:
    return math.prod(step.factor or 1.0 for step in scaling)


def _steps_through(node: Node, editor: Editor) -> Iterator[Step]:
    sources = node.operands[-2:] if node.op_type in ("Add", "Mul", "Where") else node.operands[:1]
    for source in sources if len(set(node.operands)) == len(node.operands) else ():
        step = Step(node, source)
        if step.scales:
            if is_moderate(max(step.factor or 0, 0)) or _is_power_of_a_size(step.other, source, editor):
                yield step
        elif node.op_type != "Where" or scalar_or_infinity(step.other, source) is not None:
            yield step


def _is_power_of_a_size(factor: Value, beside: Value, editor: Editor) -> bool:
    """Exporters compute 1 / sqrt(depth) from a shape, and it stays unfolded where the depth is not known."""
    if factor.shape is None or set(factor.shape) - {1} or len(factor.shape) > (beside.rank or 0):
        return False
    for _ in range(_MOST_STEPS):
        if sizes := editor.context.inference.elements.of(factor):
            return isinstance(sizes[0], str)
        node = editor.producer(factor, "Cast", "Sqrt", "Reciprocal", "Div", "Pow")
        if node is None:
            return False
        factor = node.operands[node.op_type == "Div"]
        if node.op_type == "Div" and scalar(node.input(0), factor) != 1:
            return False
        if node.op_type == "Pow" and scalar(node.input(1), factor) not in (0.5, -0.5):
            return False
    return False
