"""Reshapes that need less: no computed target, or no other Reshape before them."""

from dataclasses import replace

import numpy as np

from opdock._ir.graph import Value
from opdock._ir.types import Shape
from opdock._simplify.editor import Editor


def merge_reshapes(editor: Editor) -> None:
    """A Reshape that copies none of its input's sizes needs only the elements, in whatever shape."""
    for node in editor.nodes("Reshape"):
        before = editor.inner_producer(node.input(0), "Reshape", "Flatten", "Squeeze", "Unsqueeze")
        target = editor.context.inference.elements.numbers(node.input(1))
        if before is not None and (node.attributes.get("allowzero") or (target is not None and 0 not in target)):
            node.inputs[0] = before.inputs[0]
            editor.drop_unread()


def fix_reshape_targets(editor: Editor) -> None:
    """A computed target that only repeats the input's sizes becomes a constant one, and the computation dies."""
    for node in editor.nodes("Reshape"):
        source, target = node.operands[0], node.input(1)
        if target is None or target.const is not None or target.rank != 1:
            continue
        sizes = editor.context.inference.elements.of(target)
        if sizes is None or (node.attributes.get("allowzero") and 0 in sizes):
            continue
        numbers = _with_zeros(sizes, source.shape or ())
        if numbers is not None:
            constant = Value.constant(f"{node.results[0].name}/shape", np.array(numbers, np.int64))
            editor.replace(
                node, [replace(node, inputs=[source, constant], attributes=dict.fromkeys(node.attributes, 0))]
            )


def _with_zeros(target: Shape, source: Shape) -> list[int] | None:
    """The target in numbers, where 0 copies the source's size."""
    numbers = []
    for axis, size in enumerate(target):
        if not isinstance(size, int) and (size is None or source[axis : axis + 1] != (size,)):
            return None
        numbers.append(size if isinstance(size, int) else 0)
    return numbers
