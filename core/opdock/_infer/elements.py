"""What is known of the contents of short integer vectors, which are usually shapes."""

import contextlib
from typing import Any

import numpy as np

from opdock._infer.sizes import product, quotient, total
from opdock._ir.geometry import slice_span
from opdock._ir.graph import Node, Value
from opdock._ir.types import Dim, Shape

_LONGEST = 64


class Elements:
    """Follows sizes from Shape through Gather, Slice, Concat and arithmetic, to where they are used."""

    def __init__(self) -> None:
        self._known: dict[Value, Shape] = {}

    def of(self, value: Value | None) -> Shape | None:
        """The elements of an integer or boolean scalar or vector, or None if not even their number is known."""
        if value is None or value.dtype is None or value.dtype.kind not in "ib" or value.shape is None:
            return None
        length = value.shape[0] if value.shape else 1
        if len(value.shape) > 1 or not isinstance(length, int) or length > _LONGEST:
            return None
        if value.const is not None:
            return tuple(value.const.reshape(-1).tolist())
        return self._known.get(value, (None,) * length)

    def numbers(self, value: Value | None) -> tuple[int, ...] | None:
        """The elements, if all of them are known numbers."""
        elements = self.of(value)
        numbers = tuple(element for element in elements or () if isinstance(element, int))
        return numbers if elements is not None and len(numbers) == len(elements) else None

    def copy(self, source: Value, target: Value) -> None:
        if source in self._known:
            self._known[target] = self._known[source]

    def propagate(self, node: Node) -> None:
        result = node.outputs[0] if node.outputs else None
        if result is not None and result.dtype in (np.int64, bool) and result.rank in (0, 1):
            with contextlib.suppress(ValueError, LookupError, TypeError):
                elements, expected = self._computed(node), self.of(result)
                if elements is not None and expected is not None and len(elements) == len(expected):
                    self._known[result] = elements

    def _computed(self, node: Node) -> Shape | None:
        source = node.input(0)
        if source is None:
            return None
        if node.operator == "Shape" and source.shape is not None:
            return source.shape[node.attributes.get("start", 0) : node.attributes.get("end")]
        if node.operator == "Size" and source.shape is not None:
            return (product(source.shape),)
        first = self.of(source)
        if first is None:
            return None
        match node.operator:
            case "Identity" | "Squeeze" | "Unsqueeze" | "Reshape":
                return first
            case "Cast" if node.results[0].dtype == np.int64:
                return tuple(int(size) if isinstance(size, int) else size for size in first)
            case "Equal" if (second := self.of(node.input(1))) is not None:
                return tuple(_equal(*pair) for pair in zip(first, second, strict=True))
            case "Add" | "Sub" | "Mul" | "Div" if (second := self.of(node.input(1))) is not None:
                pairs = np.broadcast(np.array(first, object), np.array(second, object))
                return tuple(_calculated(node.op_type, *pair) for pair in pairs)
            case "Where" if (chosen := self.numbers(source)) is not None:
                choices: list[Any] = [self.of(value) for value in node.inputs[1:]]
                return tuple(yes if flag else no for flag, yes, no in zip(chosen, *choices, strict=True))
            case "Concat":
                parts: list[Any] = [self.of(value) for value in node.inputs]
                return None if None in parts else tuple(element for part in parts for element in part)
            case "Gather" if (indices := self.numbers(node.input(1))) is not None:
                return tuple(first[index] for index in indices)
            case "Slice" if (bounds := self.slice_bounds(node)) is not None:
                ((_, start, end, step),) = bounds
                if isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
                    return tuple(first[index] for index in slice_span(len(first), start, end, step).positions)
        return None

    def slice_bounds(self, node: Node) -> list[tuple[int, Dim, Dim, Dim]] | None:
        """A Slice's axis, start, end and step for each axis that it cuts, if those axes are known."""
        if node.version < 10:
            starts, ends, axes, steps = (node.attributes.get(name) for name in ("starts", "ends", "axes", "steps"))
        else:
            starts, ends, steps = (self.of(node.input(index)) for index in (1, 2, 4))
            axes = self.numbers(node.input(3))
            if (node.input(3) and axes is None) or (node.input(4) and steps is None):
                return None
        if starts is None or ends is None:
            return None
        return list(zip(axes or range(len(starts)), starts, ends, steps or (1,) * len(starts), strict=True))


def _calculated(op_type: str, one: Dim, other: Dim) -> Dim:
    match op_type:
        case "Add":
            return total([one, other])
        case "Sub":
            return total([one], [other])
        case "Mul":
            return product([one, other])
    return quotient([one], [other]) if isinstance(other, int) and other > 0 else None  # a run must refuse a 0


def _equal(one: Dim, other: Dim) -> bool | None:
    """PyTorch's `expand` asks whether each size is -1, which a symbol never is."""
    if one is None or other is None:
        return None
    if one == other or (isinstance(one, int) and isinstance(other, int)):
        return one == other
    return False if any(isinstance(size, int) and size < 0 for size in (one, other)) else None
