"""The few numbers that a mask is made of, such as 0 and the lowest float."""

import itertools
import math

import numpy as np

from opdock._ir.graph import Node, Value
from opdock._ir.types import is_float
from opdock._simplify.editor import Editor

_MOVES = ("Expand", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
_DEEPEST = 24
_MOST = 4


class Levels:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._known: dict[Value, set[float] | None] = {}

    def of(self, value: Value, depth: int = _DEEPEST) -> set[float] | None:
        """All that a float's elements can be, if that is known, and is a few numbers other than NaN."""
        if value not in self._known:
            found = (
                self._find(value, depth - 1) if depth and value.dtype is not None and is_float(value.dtype) else None
            )
            self._known[value] = found if found and len(found) <= _MOST and not any(map(math.isnan, found)) else None
        return self._known[value]

    def _find(self, value: Value, depth: int) -> set[float] | None:
        if (const := value.const) is not None:
            ends = {const.min(), const.max()} if const.size else set()
            return set(map(float, ends)) if np.isin(const, list(ends)).all() else None
        node = self._editor.producer(
            value, *_MOVES, *_ARITHMETIC, "Cast", "ConstantOfShape", "Trilu", "ScatterND", "Where"
        )
        if node is None:
            return None
        first, *others = node.operands
        match node.op_type:
            case "Cast":
                return {0.0, 1.0} if first.dtype == np.bool_ else None
            case "ConstantOfShape":
                return {float(np.ravel(node.attributes.get("value", 0))[0])}
            case "Where" if self._is_truth_of(first, others[1]):  # masked_fill(x.bool(), fill) leaves only zeros of x
                return _union(self.of(others[0], depth), {0.0})
            case "Where":
                return _union(*(self.of(each, depth) for each in others))
            case "Trilu":
                return _union(self.of(first, depth), {0.0})
            case "ScatterND" if node.attributes.get("reduction", "none") == "none":
                return _union(self.of(first, depth), self.of(others[1], depth))
            case "Add" | "Sub" | "Mul":
                return self._calculated(node, depth)
        return self.of(first, depth) if node.op_type in _MOVES else None

    def _is_truth_of(self, condition: Value, value: Value) -> bool:
        cast = self._editor.producer(condition, "Cast")
        return cast is not None and cast.input(0) is value

    def _calculated(self, node: Node, depth: int) -> set[float] | None:
        left, right = (self.of(operand, depth) for operand in node.operands)
        if left is None or right is None:
            return None
        with np.errstate(all="ignore"):
            pairs = np.array(list(itertools.product(left, right)), node.results[0].dtype)
            return set(map(float, _ARITHMETIC[node.op_type](*pairs.T)))


def _union(one: set[float] | None, other: set[float] | None) -> set[float] | None:
    return None if one is None or other is None else one | other
