"""A tensor is not computed only for its shape: the sizes are read from others, which are needed anyway."""

from collections.abc import Mapping
from functools import partial, reduce

import numpy as np

from opdock._infer.sizes import parsed
from opdock._ir.graph import Node, Value
from opdock._ir.traits import SHAPE_READERS
from opdock._ir.types import Dim, Shape
from opdock._simplify.draft import Draft
from opdock._simplify.editor import Editor

_Holders = Mapping[Dim, tuple[Value, int]]
"""For each size, the first tensor that has it, and the axis."""


def read_sizes_elsewhere(editor: Editor) -> None:
    if editor.opset < 9:  # there is no Where
        return
    needed = set(editor.outputs) | editor.inputs
    for node in reversed(editor.graph.nodes):
        if not needed.isdisjoint(node.results):
            needed.update(node.results, () if _sizes(node, editor) else node.operands)
    holders: dict[Dim, tuple[Value, int]] = {}
    wasteful: set[Value] = set()
    for value in editor.graph.inputs:
        _note_sizes(value, holders)
    for node in editor.graph.nodes:
        sizes = _sizes(node, editor)
        is_reader = node.operator in SHAPE_READERS
        if sizes and (node.operands[0] not in needed if is_reader else not wasteful.isdisjoint(node.operands)):
            if node.results[0] in needed and all(_follows_from(size, holders) for size in sizes):
                _rebuild(node, sizes, holders, Draft(editor, node.results[0]))
            else:
                wasteful.add(node.results[0])
        for value in filter(needed.__contains__, node.results):
            _note_sizes(value, holders)


def _sizes(node: Node, editor: Editor) -> Shape:
    """What a node gives, if that is nothing but known sizes."""
    if len(node.outputs) != 1 or not node.results or node.results[0].dtype != np.int64:
        return ()
    sizes = editor.context.inference.elements.of(node.results[0])
    return () if sizes is None or None in sizes else sizes


def _note_sizes(value: Value, holders: dict[Dim, tuple[Value, int]]) -> None:
    for axis, size in enumerate(value.shape or ()):
        holders.setdefault(size, (value, axis))


def _follows_from(size: Dim, holders: _Holders) -> bool:
    if isinstance(size, int) or size in holders:
        return True
    operator, operands = parsed(size)
    return bool(operator) and all(_follows_from(operand, holders) for operand in operands)


def _rebuild(node: Node, sizes: Shape, holders: _Holders, draft: Draft) -> None:
    def computed(size: Dim) -> Value:
        if isinstance(size, int):
            return draft.integers([size] if draft.result.rank else size)
        if size in holders:
            holder, axis = holders[size]
            return draft.sizes(holder, [axis] if draft.result.rank else axis)
        operator, operands = parsed(size)
        return reduce(partial(_joined, operator, draft), map(computed, operands))

    parts = list(map(computed, sizes))
    draft.replace(node, parts[0] if len(parts) == 1 else draft.op("Concat", *parts, axis=0))


def _joined(operator: str, draft: Draft, one: Value, other: Value) -> Value:
    if operator in "+*":
        return draft.op("Add" if operator == "+" else "Mul", one, other)
    gives_way = draft.op("Equal", one, draft.integers(1 if operator == "|" else 0))
    return draft.op("Where", gives_way, other, one)
