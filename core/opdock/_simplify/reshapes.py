"""A Reshape whose computed target only repeats its input's sizes gets a constant one, and the computation dies."""

from dataclasses import replace

import numpy as np

from opdock._ir.graph import Value
from opdock._ir.types import Shape
from opdock._simplify.editor import Editor


def fix_reshape_targets(editor: Editor) -> None:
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
