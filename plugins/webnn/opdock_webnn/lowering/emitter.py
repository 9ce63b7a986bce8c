"""What the rules write ONNX nodes with."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from opdock.plugin import Array, Node, Value, dtype_to_onnx
from opdock_webnn.api.operands import MLOperand, Number, Operation, cast_number

Term: TypeAlias = MLOperand | Value | Array | Sequence[int] | Number | None
"""An input of a node. A list stands for int64s, and a number for a scalar of the emitter's `data_type`."""

_Rule = TypeVar("_Rule", bound=Callable[..., Any])


class Rule(NamedTuple):
    function: Callable[..., Any]
    widens: bool
    is_exact: bool


RULES: dict[str, Rule] = {}


def lowers(*names: str, widen: bool = False, exact: bool = False) -> Callable[[_Rule], _Rule]:
    """Declare the rule for operators. It takes an `Emitter`, then their arguments by name, and returns the results.

    With `widen` it gets float16 as float32, so that a rule of several nodes rounds only once. The back end may keep
    a float16 result in float32, so a Cast rounds each, unless the rule is `exact`: it only moves or picks elements.
    """

    def declare(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, Rule(rule, widen, exact)))
        return rule

    return declare


class Emitter:
    """Adds the nodes of one operation. Calling it adds a node, and gives the output."""

    def __init__(self, operation: Operation, values: dict[MLOperand, Value], nodes: list[Node], rule: Rule) -> None:
        self.name, self.result, self.results = operation.name, operation.results[0], operation.results
        self._label, self._values, self._nodes = operation.label or operation.name, values, nodes
        self._widens, self._is_exact, self._stored_type = rule.widens, rule.is_exact, operation.operands[0].data_type
        self._widened: dict[MLOperand, Value] = {}
        self.data_type = "float32" if rule.widens and self._stored_type == "float16" else self._stored_type
        """The type that the first operand comes in."""

    def __call__(self, op_type: str, *inputs: Term, **attributes: Any) -> Value:
        return self.several(1, op_type, *inputs, **attributes)[0]

    def several(self, count: int, op_type: str, *inputs: Term, **attributes: Any) -> list[Value]:
        operands = [None if term is None else self._value(term) for term in inputs]
        name = f"{self._label}:{len(self._nodes)}"
        outputs = [Value(f"{name}:{index}") for index in range(count)]
        self._nodes.append(Node(op_type, operands, [*outputs], attributes, name))
        return outputs

    def cast(self, term: Term, data_type: str) -> Value:
        return self("Cast", term, to=dtype_to_onnx(np.dtype(data_type)))

    def permuted(self, term: Term, given: Sequence[Any], wanted: Sequence[Any]) -> Value:
        """From one order of axes to another, such as from "nhwc" to "nchw"."""
        if list(given) == list(wanted):
            return self._value(term)
        return self("Transpose", term, perm=tuple(map(given.index, wanted)))

    def full(self, shape: Sequence[int], number: Number) -> Value:
        return self("Expand", number, shape)

    def option(self, number: Number) -> float:
        """An option such as alpha, which the standard converts to the input's type."""
        return float(cast_number(number, self._stored_type))

    def deliver(self, produced: Value | Sequence[Value]) -> None:
        for result, value in zip(self.results, [produced] if isinstance(produced, Value) else produced):
            rounds = result.data_type == "float16" and not self._is_exact
            self._values[result] = self.cast(value, "float16") if rounds else value

    def _value(self, term: Term) -> Value:
        if isinstance(term, Value):
            return term
        if isinstance(term, MLOperand):
            if self._widens and term.data_type == "float16" and term not in self._widened:
                self._widened[term] = self.cast(self._values[term], "float32")
            return self._widened.get(term) or self._values[term]
        if isinstance(term, int | float):
            term = cast_number(term, self.data_type)
        array = term if isinstance(term, np.ndarray) else np.array(term, np.int64)
        return Value.constant(f"{self._label}:argument", array)
