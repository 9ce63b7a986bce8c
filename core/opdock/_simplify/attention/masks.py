"""The one mask that Attention takes, from all that a model adds to its scores and fills them with."""

import math
from collections.abc import Sequence

import numpy as np

from opdock._ir.float16 import is_float16
from opdock._ir.graph import Value
from opdock._ir.types import Shape
from opdock._simplify.attention.heads import Heads
from opdock._simplify.attention.layouts import Layout
from opdock._simplify.attention.levels import Levels
from opdock._simplify.attention.scores import Step
from opdock._simplify.draft import Draft
from opdock._simplify.raising import scalar_or_infinity

_HIDING_FILL = -1e9
"""Beside any likely score, this one gets a weight of 0."""
_HIDING_TERM = -1e30
"""Any likely score that is added to this is lost in rounding."""


class Masking:
    """The steps from the first one that is not a scale."""

    def __init__(self, steps: Sequence[Step], layout: Layout, draft: Draft, levels: Levels) -> None:
        self._steps, self._layout, self._draft, self._levels = steps, layout, draft, levels
        self._fills = [step for step in steps if step.node.op_type == "Where"]

    def for_attention(self, heads: Heads, *, is_guarded: bool) -> tuple[Heads, Value] | None:
        """The mask, and the operands that go with it. A Where stops a NaN in a key, and adding a mask does not."""
        bias = self._layout.mask(self._done_to_zeros(heads.q))
        if not _broadcasts_to(bias.shape, heads.scores_shape):
            return None
        conditions = [self._layout.mask(self._unexpanded(step.node.operands[0], step)) for step in self._fills]
        if not all(map(_is_by_key, conditions)):
            return self._as_bools(heads, bias) if self._only_hides() else None
        for step, condition in zip(self._fills, conditions):
            heads = heads._replace(k=self._with_zeros_where_filled(heads.k, step, condition))
        return heads, bias if is_guarded else self._with_nan_in_hidden_rows(bias)

    def _done_to_zeros(self, like: Value) -> Value:
        bias = zero = self._draft.number(0, like)
        for step in self._steps:
            operands = [self._unexpanded(value, step) for value in step.operands(bias)]
            is_first_term = bias is zero and step.node.op_type == "Add"
            bias = self._unexpanded(step.other, step) if is_first_term else self._draft.op(step.node.op_type, *operands)
        return bias

    def _unexpanded(self, mask: Value, step: Step) -> Value:
        """A mask before `expand_as(scores)`, which would give each layer its own."""
        editor = self._draft.editor
        expand = editor.producer(mask, "Expand")
        if expand is None or editor.context.inference.elements.of(expand.input(1)) != step.source.shape:
            return mask
        source = expand.operands[0]
        return source if source.shape and source.shape[-1] != 1 else mask

    def _with_zeros_where_filled(self, k: Value, step: Step, condition: Value) -> Value:
        """A key of zeros has a score of 0, so that adding the bias gives just what the Where does."""
        draft, missing = self._draft, range(4 - (condition.rank or 0))
        row = draft.on_axes("Unsqueeze", condition, *missing) if missing else condition
        choices = (k if value is step.source else draft.number(0, k) for value in step.node.operands[1:])
        return draft.op("Where", draft.op("Transpose", row, perm=(0, 1, 3, 2)), *choices)

    def _only_hides(self) -> bool:
        return all(map(self._hides, self._steps))

    def _hides(self, step: Step) -> bool:
        if step.node.op_type == "Where":
            fill = scalar_or_infinity(step.other, step.source) or 0
            return fill <= (float(np.finfo(np.float16).min) if is_float16(step.other) else _HIDING_FILL)
        levels = self._levels.of(step.other) if step.node.op_type == "Add" else None
        return levels is not None and all(level == 0 or level <= _HIDING_TERM for level in levels)

    def _as_bools(self, heads: Heads, bias: Value) -> tuple[Heads, Value]:
        """Each query sees the keys with the highest bias of its row.

        Where that is not 0 the scores are lost, and Softmax weighs those keys equally, as a query of zeros does.
        Where it is -inf Softmax gives NaN, as a query of NaN does.
        """
        draft, peak = self._draft, self._peak(bias)
        is_lost = draft.op("Less", peak, draft.number(0, peak))
        if is_lost.const is None or is_lost.const.any():
            heads = heads._replace(q=draft.op("Where", is_lost, draft.op("Sub", peak, peak), heads.q))
        return heads, draft.op("Not", draft.op("Less", bias, peak))

    def _with_nan_in_hidden_rows(self, bias: Value) -> Value:
        """For a row that is all -inf, Softmax gives NaN, and Attention would give zeros."""
        if bias.const is not None and np.isfinite(bias.const).any(-1).all():
            return bias
        levels = self._levels.of(self._steps[0].other) if len(self._steps) == 1 else None
        if levels is not None and all(map(math.isfinite, levels)):
            return bias
        peak = self._peak(bias)
        return self._draft.op("Add", bias, self._draft.op("Sub", peak, peak))

    def _peak(self, bias: Value) -> Value:
        return self._draft.on_axes("ReduceMax", bias, (bias.rank or 0) - 1)


def with_nan_of_hidden_values(y: Value, heads: Heads, draft: Draft) -> Value:
    """A bool mask keeps Attention from reading a hidden value. The model weighs it by 0, which stops no NaN."""
    is_finite = draft.op("Less", draft.op("Abs", y), draft.number(math.inf, y))
    return draft.op("Where", is_finite, draft.op("Add", y, heads.weighed_by_zeros(draft)), y)


def _is_by_key(condition: Value) -> bool:
    """Whether it is the same for all heads and queries, as a mask of padding is."""
    return condition.shape is not None and set(condition.shape[-3:-1]) <= {1}


def _broadcasts_to(mask: Shape | None, scores: Shape) -> bool:
    """Whether nothing shows the mask to enlarge the scores, or to be short of keys, which Attention would pad."""
    if not mask or len(mask) > len(scores) or (mask[-1] == 1) != (scores[-1] == 1):
        return False
    pairs = zip(reversed(mask), reversed(scores))
    return all(size in (1, wanted) for size, wanted in pairs if isinstance(size, int) and isinstance(wanted, int))
