"""Whether an additive mask can hide a whole row with -inf."""

from functools import cached_property

import numpy as np

from opdock._ir.graph import Node, Value
from opdock._ir.types import is_float
from opdock._simplify.editor import Editor

_KEEP_FINITE = frozenset(
    {
        *("Abs", "Add", "Cast", "CastLike", "Max", "Min", "Mul", "Neg", "Range", "Sub", "Where"),
        *("Concat", "ConstantOfShape", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "ScatterND"),
        *("Slice", "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze"),
    }
)
"""Short of overflow, these give an infinity only if they are given one."""


class Masks:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._finite: dict[Value, bool] = {}

    def leaves_a_key(self, mask: Value) -> bool:
        """Whether every row is known to have a finite element."""
        if mask.const is not None:
            return bool(np.isfinite(np.atleast_1d(mask.const)).any(-1).all())
        pending = [mask]
        while pending:
            value = pending[-1]
            node = self._sources.get(value)
            unknown = [item for item in node.operands if item not in self._finite] if node else []
            if unknown:
                pending += unknown
            elif pending.pop() not in self._finite:
                self._finite[value] = self._keeps_finite(node) if node else _is_finite(value)
        return self._finite[mask]

    @cached_property
    def _sources(self) -> dict[Value, Node]:
        return {node.results[0]: node for node in self._editor.nodes(*_KEEP_FINITE) if not _is_whole(node.results[0])}

    def _keeps_finite(self, node: Node) -> bool:
        filling = node.attributes.get("value", 0)
        return all(self._finite[value] for value in node.operands) and bool(np.isfinite(filling).all())


def _is_whole(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind in "iub"


def _is_finite(value: Value) -> bool:
    if value.const is not None and is_float(value.const.dtype):
        return bool(np.isfinite(value.const).all())
    return _is_whole(value)
