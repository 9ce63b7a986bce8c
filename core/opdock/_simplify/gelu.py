"""Spelled-out Gelu: `x/2 + x/2 * gate(p(x))`, where the gate is Erf or Tanh.

Exporters order and group the factors in many ways, so the arithmetic on each side of the gate is multiplied
out, and compared as a polynomial.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from opdock._ir.graph import Node, Value
from opdock._simplify.editor import Editor
from opdock._simplify.raising import is_moderate, is_raisable, raised, scalar

_Polynomial = Mapping[tuple[int, int], float]
"""The coefficients, by the powers of x and of the gate's result."""

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow", "Neg")
_DEEPEST = 5
_CONSTANT, _X, _GATE = (0, 0), (1, 0), (0, 1)
_ARGUMENTS: Mapping[str, _Polynomial] = {
    "Erf": {_X: math.sqrt(0.5)},
    "Tanh": {_X: math.sqrt(2 / math.pi), (3, 0): 0.044715 * math.sqrt(2 / math.pi)},
}


def raise_gelus(editor: Editor) -> None:
    for gate in editor.nodes(*_ARGUMENTS):
        for x in _sources(gate.operands[0], editor):
            if is_raisable(x) and _raise(gate, x, editor):
                break


def _raise(gate: Node, x: Value, editor: Editor) -> bool:
    inner = _Expansion(x, gate, editor)
    argument = inner.of(gate.operands[0])
    sign = math.copysign(1, (argument or {}).get(_X, 0))  # both gates are odd, and erfc is written with -x
    if not _is_close(argument, _product(_ARGUMENTS[gate.op_type], {_CONSTANT: sign})):
        return False
    for result in _results(gate.results[0], editor):
        outer = _Expansion(x, gate, editor)
        if outer.of(result) == {_X: 0.5, (1, 1): 0.5 * sign}:  # exactly, since the two cancel for a negative x
            parts = {**inner.parts, gate: None, **outer.parts}
            if editor.encloses(parts, result):
                raised(editor, "Gelu", 20, [x], parts, approximate="tanh" if gate.op_type == "Tanh" else "none")
                return True
    return False


def _sources(value: Value, editor: Editor) -> Iterator[Value]:
    """What x might be: every path back from the gate's argument leads to it."""
    for _ in range(_DEEPEST):
        node = editor.producer(value, *_ARITHMETIC)
        variables = [operand for operand in node.operands if operand.const is None] if node else []
        if not variables:
            return
        yield (value := variables[0])


def _results(value: Value, editor: Editor) -> Iterator[Value]:
    for _ in range(_DEEPEST):
        node = editor.sole_reader(value, *_ARITHMETIC)
        if node is None:
            return
        yield (value := node.results[0])


class _Expansion:
    """Multiplies values out, and notes the nodes that it passes through."""

    def __init__(self, x: Value, gate: Node, editor: Editor) -> None:
        self.parts: dict[Node, None] = {}
        self._x, self._editor = x, editor
        self._variables = {x: _X, gate.results[0]: _GATE}

    def of(self, value: Value, depth: int = _DEEPEST) -> _Polynomial | None:
        if value in self._variables:
            return {self._variables[value]: 1.0}
        if (number := scalar(value, self._x)) is not None:
            return {_CONSTANT: number}
        node = self._editor.producer(value, *_ARITHMETIC) if depth else None
        if node is None:
            return None
        operands = [found for operand in node.operands if (found := self.of(operand, depth - 1)) is not None]
        self.parts[node] = None
        result = _apply(node.op_type, operands[0], operands[-1]) if len(operands) == len(node.operands) else None
        return result if result and all(map(is_moderate, result.values())) else None


def _apply(op_type: str, left: _Polynomial, right: _Polynomial) -> _Polynomial | None:
    number = right[_CONSTANT] if right.keys() == {_CONSTANT} else None
    match op_type:
        case "Neg":
            return _product(left, {_CONSTANT: -1})
        case "Add" | "Sub":
            sign = 1 if op_type == "Add" else -1
            return {powers: left.get(powers, 0) + sign * right.get(powers, 0) for powers in {*left, *right}}
        case "Mul":
            return _product(left, right)
        case "Div" if number:
            return _product(left, {_CONSTANT: 1 / number})
        case "Pow" if number in (2, 3) and len(left) == 1:
            return _product(_product(left, left), left if number == 3 else {_CONSTANT: 1})
    return None


def _product(left: _Polynomial, right: _Polynomial) -> _Polynomial:
    product: dict[tuple[int, int], float] = defaultdict(float)
    for (x, gate), coefficient in left.items():
        for (more_x, more_gate), factor in right.items():
            product[x + more_x, gate + more_gate] += coefficient * factor
    return dict(product)


def _is_close(found: _Polynomial | None, wanted: _Polynomial) -> bool:
    """Equal to five digits. A constant that was rounded to float16 is not, and gives other results than Gelu."""
    if found is None or found.keys() != wanted.keys():
        return False
    return all(math.isclose(found[powers], wanted[powers], rel_tol=1e-5) for powers in wanted)
