"""Putting one Attention in the place of its parts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile

import numpy as np

from opdock._ir.graph import Node, Value
from opdock._simplify.attention.heads import Heads, matched_heads, swapped
from opdock._simplify.attention.layouts import layout_of
from opdock._simplify.attention.levels import Levels
from opdock._simplify.attention.masks import Masking, with_nan_of_hidden_values
from opdock._simplify.attention.nan_guard import NanGuard
from opdock._simplify.attention.scores import Step, constant_scale, paths_from_products, unscaled
from opdock._simplify.draft import Draft
from opdock._simplify.editor import Editor, names_of
from opdock._simplify.raising import is_moderate, is_raisable, standing_for


@dataclass
class _Match:
    product: Node
    steps: list[Step]
    softmax: Node
    guard: NanGuard | None
    weighing: Node

    @property
    def masking(self) -> list[Step]:
        steps = (step for step in self.steps if step.node.op_type != "Reshape")
        return list(dropwhile(lambda step: step.scales, steps))


def raise_attention(editor: Editor) -> None:
    levels = Levels(editor)
    for softmax in editor.nodes("Softmax") if editor.opset >= 9 else ():  # the nodes around it need Where and Expand
        scores = softmax.operands[0]
        if scores.rank not in (3, 4) or softmax.attributes["axis"] not in (-1, scores.rank - 1):
            continue
        guard = NanGuard.on(softmax.results[0], editor)
        weights = (guard.where if guard else softmax).results[0]
        weighing = editor.sole_content_reader(weights, "MatMul")
        if weighing is None or weighing.inputs[0] is not weights or not is_raisable(scores):
            continue
        for product, steps in paths_from_products(scores, editor):
            if _raise(_Match(product, steps, softmax, guard, weighing), Draft(editor, weighing.results[0]), levels):
                break


def _raise(match: _Match, draft: Draft, levels: Levels) -> bool:
    """Only the last node is replaced. The others die with it, unless something reads their shapes."""
    editor, v = draft.editor, match.weighing.operands[1]
    scaling = [step for step in match.steps if step.scales]
    if not is_moderate(constant_scale(scaling)):
        return False
    q, k_transposed = (unscaled(value, scaling, editor) for value in match.product.operands)
    if not _shapes_suit([q, k_transposed, v], match.softmax.operands[0]):
        return False
    k = unscaled(swapped(k_transposed, draft), scaling, editor)
    for step in scaling:
        if step.factor is None:
            q = draft.op(step.node.op_type, *step.operands(q))
    layout = layout_of([q, k, v], match.steps, draft)
    if layout is None:
        return False
    heads, mask = matched_heads(layout.operand(q), layout.operand(k), layout.operand(v), draft), None
    if match.masking:
        masked = Masking(match.masking, layout, draft, levels).for_attention(heads, is_guarded=bool(match.guard))
        if masked is None:
            return False
        heads, mask = masked
    y = _attention(heads, mask, scaling, match, draft)
    if mask is not None and mask.dtype == bool:
        y = with_nan_of_hidden_values(y, heads, draft)
    if match.guard:
        y = match.guard.applied_to(y, heads, draft)
    draft.replace(match.weighing, layout.result(y))
    return True


def _shapes_suit(operands: Sequence[Value], scores: Value) -> bool:
    """Nothing may show that the batch is broadcast. Kernels do that if a run asks for it, but the standard does not."""
    shapes = [value.shape for value in operands if value.shape and value.rank == scores.rank]
    if len(shapes) < len(operands) or any(0 in shape for shape in shapes):
        return False
    return len({shape[0] == 1 for shape in shapes}) == 1


def _attention(heads: Heads, mask: Value | None, scaling: Sequence[Step], match: _Match, draft: Draft) -> Value:
    """Its expansion has the model's own products, scales and Softmax, on the operands that the node has."""
    parts = Draft(draft.editor, Value(f"{draft.result.name}/parts"))
    q, k, v = formals = [Value(x.name, x.type) for x in heads[:3]]
    k, v = heads.repeated(k, parts), heads.repeated(v, parts)
    constant = [step for step in scaling if step.factor is not None]
    for step in constant:
        q = q if step in match.steps else parts.copy(step.node, *step.operands(q))
    scores = parts.copy(match.product, q, parts.op("Transpose", k, perm=(0, 1, 3, 2)))
    for step in constant:
        scores = parts.copy(step.node, *step.operands(scores)) if step in match.steps else scores
    if mask is not None:
        formals.append(own := Value(mask.name, mask.type))
        hidden = parts.number(-math.inf, scores)
        scores = parts.op("Where", own, scores, hidden) if mask.dtype == bool else parts.op("Add", scores, own)
    y = parts.copy(match.weighing, parts.copy(match.softmax, scores, axis=3), v)

    scale = float(np.float32(constant_scale(scaling)))
    node = standing_for(draft.editor, "Attention", 23, formals, parts.nodes, scale=scale)
    node.inputs = [*heads[:3], *filter(None, [mask])]
    steps = dict.fromkeys(step.node for step in (*scaling, *match.steps))
    node.origins = (*heads.origins, *names_of(match.product, *steps, match.softmax, match.weighing))
    draft.nodes.append(node)
    return y
