"""Attention over three axes, as `bmm` computes it, is given a fourth."""

from __future__ import annotations

from collections.abc import Sequence

from opdock._infer.sizes import product, same_unless_zero
from opdock._ir.graph import Value
from opdock._simplify.attention.scores import Step
from opdock._simplify.draft import Draft


class Layout:
    """[batch, heads, length, depth], which Attention takes as it is."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def operand(self, x: Value) -> Value:
        return x

    def mask(self, x: Value) -> Value:
        return x

    def result(self, y: Value) -> Value:
        return y


class _OneHead(Layout):
    def operand(self, x: Value) -> Value:
        return self._draft.on_axes("Unsqueeze", x, 1)

    def mask(self, x: Value) -> Value:
        return self.operand(x) if x.rank == 3 else x

    def result(self, y: Value) -> Value:
        return self._draft.on_axes("Squeeze", y, 1)


class _MergedHeads(Layout):
    """[batch * heads, length, depth], in a model that splits the first axis of its scores to mask them."""

    def __init__(self, draft: Draft, split_shape: Value) -> None:
        super().__init__(draft)
        self._front = [draft.op("Gather", split_shape, draft.integers([axis])) for axis in (0, 1)]

    def operand(self, x: Value) -> Value:
        merge = self._draft.editor.producer(x, "Reshape")
        return self._reshaped(merge.operands[0] if merge else x, self._front, like=x)

    def result(self, y: Value) -> Value:
        return self._reshaped(y, [self._draft.op("Mul", *self._front)], like=y)

    def _reshaped(self, x: Value, front: Sequence[Value], like: Value) -> Value:
        back = self._draft.integers([-1, (like.shape or ())[-1]])
        return self._draft.op("Reshape", x, self._draft.op("Concat", *front, back, axis=0))


def layout_of(operands: Sequence[Value], steps: Sequence[Step], draft: Draft) -> Layout | None:
    """None if the steps reshape the scores in any other way."""
    reshapes = [step.node for step in steps if step.node.op_type == "Reshape"]
    if not reshapes:
        return _OneHead(draft) if operands[0].rank == 3 else Layout(draft)
    ranks = [step.source.rank for step in steps if not step.scales]
    if len(reshapes) != 2 or ranks[0] != 3 or set(ranks[1:]) != {4} or operands[0].rank != 3:
        return None
    split, merge = reshapes
    target = draft.editor.context.inference.elements.of(split.input(1))
    own, *others = (value.shape or () for value in (split.operands[0], split.results[0], merge.results[0]))
    # The queries and the keys have as many pairs as before, so if one of their counts is the same, so is the other.
    if target is None or not all(any(map(same_unless_zero, own[-2:], other[-2:])) for other in others):
        return None
    shapes = [x.shape or () for x in operands]
    if not all(same_unless_zero(first, product(target[:2])) and isinstance(last, int) for first, _, last in shapes):
        return None
    return _MergedHeads(draft, split.operands[1])
