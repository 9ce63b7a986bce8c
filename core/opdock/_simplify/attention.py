"""Spelled-out Attention: `MatMul(Softmax(MatMul(Q, Kᵀ) * scale + mask), V)` over four axes."""

from dataclasses import dataclass, field, replace

import numpy as np

from opdock._infer.sizes import same_unless_zero
from opdock._ir.graph import Node, Value
from opdock._ir.types import Shape
from opdock._simplify.editor import Editor
from opdock._simplify.nan_rows import NanGuard, with_nan_in_hidden_rows
from opdock._simplify.raising import is_moderate, is_raisable, other_operand, raised, scalar

_SWAP = (0, 1, 3, 2)


@dataclass
class _Match:
    softmax: Node
    guard: NanGuard | None
    weighing: Node
    masking: Node | None
    scaling: list[Node] = field(default_factory=list)
    scale: float = 1.0

    def unscaled(self, value: Value, editor: Editor) -> Value:
        """Take in the positive constant factors of a value, and return what they multiply."""
        while node := editor.private_producer(value, "Mul", "Div"):
            source, constant = node.operands
            if node.op_type == "Mul" and source.const is not None:
                source, constant = constant, source
            number = scalar(constant, source)
            if number is None or number <= 0:
                break
            scale = self.scale * number if node.op_type == "Mul" else self.scale / number
            if not is_moderate(scale):
                break
            self.scale, value = scale, source
            self.scaling.append(node)
        return value


def raise_attention(editor: Editor) -> None:
    masks: dict[Value, Value] = {}
    for softmax in editor.nodes("Softmax"):
        scores = softmax.operands[0]
        if scores.rank != 4 or softmax.attributes["axis"] not in (-1, 3) or not is_raisable(scores):
            continue
        guard = NanGuard.on(softmax.results[0], editor)
        weights = (guard.where if guard else softmax).results[0]
        weighing = editor.sole_reader(weights, "MatMul")
        if weighing is None or weighing.inputs[0] is not weights:
            continue
        masking = editor.private_producer(scores, "Add")
        for value in masking.operands if masking else [scores]:
            if _raise(value, _Match(softmax, guard, weighing, masking), masks, editor):
                break


def _raise(scores: Value, match: _Match, masks: dict[Value, Value], editor: Editor) -> bool:
    """`masks` has what stands in for each mask that has been met without a guard, since layers share one."""
    product = editor.private_producer(match.unscaled(scores, editor), "MatMul")
    if product is None:
        return False
    q, k_transposed = (match.unscaled(value, editor) for value in product.operands)
    v, mask = match.weighing.operands[1], other_operand(match.masking, scores) if match.masking else None
    if k_transposed in (q, v, mask) or not _shapes_suit(q, k_transposed, v, mask):
        return False

    before: list[Node] = []
    k = editor.append(before, "Transpose", [k_transposed], Value(f"{k_transposed.name}/keys"), perm=_SWAP)
    unswap = editor.make_node("Transpose", [k], k_transposed, perm=_SWAP)
    parts, inputs, weighing = [product, *match.scaling, match.softmax], [q, k, v], match.weighing
    replaced = [*parts, *filter(None, [match.masking])]
    if match.masking and mask:
        if not match.guard and mask not in masks:
            masks[mask] = with_nan_in_hidden_rows(mask, before, editor)
        inputs.append(mask if match.guard else masks[mask])
        parts.append(replace(match.masking, inputs=[scores, inputs[-1]]))
    after: list[Node] = []
    if match.guard:
        (result,) = weighing.results
        unguarded = Value(f"{result.name}/unguarded", result.type)
        weighing = replace(weighing, inputs=[match.softmax.results[0], v], outputs=[unguarded])
        after = match.guard.moved_to(result, unguarded, v, editor)
    node = raised(editor, "Attention", 23, inputs, [unswap, *parts, weighing], scale=float(np.float32(match.scale)))
    node.origins = node.origins[1:]  # the first is `unswap`, which the model does not have
    for part in replaced:
        editor.replace(part)
    editor.replace(match.softmax, before)
    editor.replace(match.weighing, [node, *after])
    return True


def _shapes_suit(q: Value, k_transposed: Value, v: Value, mask: Value | None) -> bool:
    """MatMul broadcasts the batch and the heads, and Attention does not."""
    shapes = [value.shape for value in (q, k_transposed, v) if value.shape is not None and len(value.shape) == 4]
    if len(shapes) < 3 or any(0 in shape for shape in shapes):
        return False
    if not all(same_unless_zero(*(shape[axis] for shape in shapes)) for axis in (0, 1)):
        return False
    return mask is None or _broadcasts_to(mask.shape, (*shapes[0][:3], shapes[1][3]))


def _broadcasts_to(mask: Shape | None, scores: Shape) -> bool:
    """Whether nothing shows the mask to enlarge the scores, or to be short of keys, which Attention would pad."""
    if not mask or len(mask) > len(scores) or (mask[-1] == 1 and scores[-1] != 1):
        return False
    return all(
        size in (1, wanted) or (not isinstance(size, int) and wanted != 1)
        for size, wanted in zip(reversed(mask), reversed(scores))
    )
