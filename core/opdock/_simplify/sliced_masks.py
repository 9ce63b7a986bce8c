"""Layers that each cut a bool mask to their own keys, and then turn it into numbers, share one that is turned first."""

from collections import defaultdict

from opdock._ir.graph import Node, Value
from opdock._simplify.draft import Draft
from opdock._simplify.editor import Editor
from opdock._simplify.raising import scalar_or_infinity


def share_sliced_masks(editor: Editor) -> None:
    layers: dict[tuple[Value, ...], list[tuple[Node, Node]]] = defaultdict(list)
    for where in editor.nodes("Where"):
        condition, *choices = where.operands
        cut = editor.producer(condition, "Slice")
        if cut and _cuts_keys(cut, editor) and all(scalar_or_infinity(each, condition) is not None for each in choices):
            layers[cut.operands[0], *choices].append((cut, where))
    for operands, pairs in layers.items():
        whole = None
        for cut, where in pairs if len(pairs) > 1 else ():
            draft = Draft(editor, where.results[0])
            whole = whole or draft.copy(where, *operands)
            draft.replace(where, draft.op("Slice", whole, *cut.operands[1:]))


def _cuts_keys(cut: Node, editor: Editor) -> bool:
    """Only the last axis is cut, so the whole is unlikely to be much larger than its parts."""
    bounds = editor.context.inference.elements.slice_bounds(cut) if None not in cut.inputs and cut.inputs[1:] else None
    last = (cut.operands[0].rank or 0) - 1
    return bounds is not None and all(axis in (-1, last) and start == 0 for axis, start, _, _ in bounds)
