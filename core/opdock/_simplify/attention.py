"""Spelled-out Attention: `MatMul(Softmax(MatMul(Q, Kᵀ) * scale + mask), V)` over four axes."""

import math
from dataclasses import dataclass, field

import numpy as np

from opdock._ir.graph import Node, Value
from opdock._ir.types import Shape
from opdock._simplify.editor import Editor
from opdock._simplify.folding import infer_and_fold
from opdock._simplify.masks import Masks
from opdock._simplify.raising import is_raisable, other_operand, raised, scalar

_SWAP = (0, 1, 3, 2)


@dataclass
class _Match:
    parts: list[Node] = field(default_factory=list)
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
            self.scale *= number if node.op_type == "Mul" else 1 / number
            self.parts.append(node)
            value = source
        return value


def raise_attention(editor: Editor) -> None:
    masks = Masks(editor)
    for softmax in editor.nodes("Softmax"):
        scores = softmax.operands[0]
        if scores.rank != 4 or softmax.attributes["axis"] not in (-1, 3) or not is_raisable(scores):
            continue
        guard = _nan_guard(softmax.results[0], editor)
        tail = [softmax, *guard]
        weighing = editor.sole_reader(tail[-1].outputs[0], "MatMul")
        if weighing is None or weighing.inputs[0] is not tail[-1].outputs[0]:
            continue
        add = editor.private_producer(scores, "Add")
        if add is None:
            _raise(scores, None, _Match([*tail, weighing]), editor)
            continue
        for value in add.operands:
            mask = other_operand(add, value)
            # A row of -inf makes Softmax give NaN, where Attention gives zeros.
            if (guard or masks.leaves_a_key(mask)) and _raise(value, mask, _Match([add, *tail, weighing]), editor):
                break


def _nan_guard(weights: Value, editor: Editor) -> list[Node]:
    """The nodes of `Where(IsNaN(weights), 0, weights)`, with which PyTorch gives a fully masked row zeros."""
    if editor.uses(weights) != 2:
        return []
    for reader in editor.readers(weights):
        where = editor.sole_reader(reader.outputs[0], "Where") if reader.operator == "IsNaN" else None
        if where is not None and where.inputs[2] is weights and scalar(where.inputs[1], weights) == 0:
            return [reader, where]
    return []


def _raise(scores: Value, mask: Value | None, match: _Match, editor: Editor) -> bool:
    weighing = match.parts[-1]
    product = editor.private_producer(match.unscaled(scores, editor), "MatMul")
    if product is None:
        return False
    q, k_transposed = (match.unscaled(value, editor) for value in product.operands)
    v = weighing.operands[1]
    shapes = [value.shape for value in (q, k_transposed, v) if value.shape is not None and len(value.shape) == 4]
    if len(shapes) < 3 or len({shape[:2] for shape in shapes}) > 1 or k_transposed in (q, v, mask):
        return False
    if not 0 < match.scale < math.inf or (mask and not _broadcasts_to(mask.shape, (*shapes[0][:3], shapes[1][3]))):
        return False
    k = Value(f"{k_transposed.name}/keys")
    swap = editor.make_node("Transpose", k_transposed, k, f"{product.name}/keys", perm=_SWAP)
    unswap = editor.make_node("Transpose", k, k_transposed, f"{product.name}/transposed_keys", perm=_SWAP)
    before = infer_and_fold([swap], editor.context, lambda _: None)
    inputs, scale = [q, k, v, *filter(None, [mask])], float(np.float32(match.scale))
    node = raised(editor, "Attention", 23, inputs, [unswap, product, *match.parts], scale=scale)
    node.origins = node.origins[1:]  # the first is `unswap`, which the model does not have
    editor.replace(weighing, [*before, node])
    return True


def _broadcasts_to(mask: Shape | None, scores: Shape) -> bool:
    """Whether nothing shows the mask to enlarge the scores, or to be short of keys, which Attention would pad."""
    if not mask or len(mask) > len(scores) or (mask[-1] == 1 and scores[-1] != 1):
        return False
    return all(
        size in (1, wanted) or (not isinstance(size, int) and wanted != 1)
        for size, wanted in zip(reversed(mask), reversed(scores))
    )
