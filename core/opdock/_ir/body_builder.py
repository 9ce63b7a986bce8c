"""Saying a node in other operators."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count, zip_longest
from typing import Any, Protocol, TypeAlias

import numpy as np

from opdock._ir.graph import Graph, Node, Value, substitute
from opdock._ir.types import Array, dtype_to_onnx, is_float

Operand: TypeAlias = Value | Array | Sequence[int] | int | float | None
"""A value, a constant, or None for an omitted input. Integers are int64, and a float has the body's `float_type`."""


class _AddNode(Protocol):
    def __call__(self, *operands: Operand, **attributes: Any) -> Value: ...


class BodyBuilder:
    """Collects the nodes that stand in for `node`. `g.Add(x, 1.0)` adds one, and returns its result.

    `opsets` gives, for each domain, the opset at which the operators are meant. The node's inputs carry what
    inference knows of their types, and the results of the new nodes have none yet.
    """

    def __init__(self, node: Node, opsets: Mapping[str, int]) -> None:
        self.node = node
        dtypes = (value.dtype for value in node.operands if value.dtype is not None and value.dtype.itemsize > 1)
        self.float_type = next(filter(is_float, dtypes), np.dtype(np.float32))
        """The type in which the body computes. It starts as that of the first input with floats of 16 bits or more."""
        self._opsets, self._nodes, self._numbers = opsets, list[Node](), count()

    def __getattr__(self, op_type: str) -> _AddNode:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *operands, **attributes: self.several(op_type, 1, *operands, **attributes)[0]

    def several(self, operator: str, results: int, /, *operands: Operand, **attributes: Any) -> list[Value]:
        """Add a node of an operator such as "Split" or "com.microsoft.Gelu". An attribute of None is left out."""
        domain, _, op_type = operator.rpartition(".")
        if domain not in self._opsets:
            raise ValueError(f"its body uses {operator}, and gives no opset for the domain {domain!r}")
        inputs, name = list(map(self._value, operands)), self._name(op_type)
        outputs = [Value(f"{name}:{index}") for index in range(results)]
        given = {key: _attribute(value) for key, value in attributes.items() if value is not None}
        node = Node(op_type, inputs, [*outputs], given, name, domain, self._opsets[domain])
        _capture(node)
        self._nodes.append(node)
        return outputs

    def subgraph(self, build: Callable[..., Sequence[Value]], inputs: int = 0) -> Graph:
        """An attribute for one If, Loop or Scan. `build` gets its inputs, adds its nodes and returns its outputs."""
        outer, self._nodes = self._nodes, []
        formals = [Value(self._name("input")) for _ in range(inputs)]
        outputs = [self.Identity(result) for result in build(*formals)]
        inner, self._nodes = self._nodes, outer
        return Graph(formals, inner, outputs, declared_inputs=(None,) * inputs, declared_outputs=(None,) * len(outputs))

    def inline(self, graph: Graph, *arguments: Value) -> list[Value]:
        """Add the nodes of one of the node's own subgraphs, and return its outputs. Each may be inlined once."""
        if len(arguments) != (count := len(graph.inputs) - len(self.node.captures)):
            raise ValueError(f"its subgraph {graph.name!r} has {count} inputs; expected {len(arguments)}")
        values = dict(zip(graph.inputs, (*arguments, *self.node.captures)))
        for original in graph.nodes:
            values.update({value: replace(value) for value in original.results})
            self._nodes.append(replace(original, outputs=[value and values[value] for value in original.outputs]))
            substitute(self._nodes[-1], values)
        return [values.get(value, value) for value in graph.outputs]

    def real(self, x: Operand) -> Value:
        """A value in the body's float type."""
        if isinstance(x, Value) and x.dtype is not None and x.dtype == self.float_type:
            return x
        return self.Cast(x, to=dtype_to_onnx(self.float_type))

    def known_size(self, x: Value, axis: int) -> int | None:
        """The size of an axis, if inference has found it."""
        size = x.shape[axis] if x.shape is not None and -len(x.shape) <= axis < len(x.shape) else None
        return size if isinstance(size, int) else None

    def size(self, x: Value, axis: int, parts: int = 1) -> Operand:
        """The size of an axis, or of one of its equal parts, as a vector of one element."""
        known = self.known_size(x, axis)
        if known is not None:
            return [known // parts]
        size = self.Shape(x, start=axis, end=axis + 1 or None)
        return size if parts == 1 else self.Div(size, [parts])

    def count(self, size: Operand) -> Value:
        """The numbers from 0 up to a size."""
        return self.Range(0, self.Reshape(size, []), 1)

    def wants(self, output: int) -> bool:
        """Whether the node has the output at this position."""
        return any(self.node.outputs[output : output + 1])

    def graph(self, *results: Value | None) -> Graph:
        """The finished body, from a result for each of the operator's outputs. One that is not wanted may be None."""
        outputs = []
        for index, (result, output) in enumerate(zip_longest(results, self.node.outputs)):
            if output is not None:
                if result is None:
                    raise ValueError(f"its inputs and attributes do not provide for output {index}")
                outputs.append(result)
        return Graph(self.node.operands, self._nodes, outputs)

    def _value(self, operand: Operand) -> Value | None:
        if operand is None or isinstance(operand, Value):
            return operand
        if isinstance(operand, float):
            return self.real(self._value(np.array(operand, np.float32)))
        contents = operand if isinstance(operand, np.ndarray) else np.array(operand, np.int64)
        return Value.constant(self._name("Constant"), contents)

    def _name(self, kind: str) -> str:
        return f"{self.node.name}/{kind}_{next(self._numbers)}"


def _attribute(value: Any) -> Any:
    """The value as a model's file would give it, whose floats are float32."""
    if isinstance(value, list | tuple):
        return tuple(map(_attribute, value))
    return float(np.float32(value)) if isinstance(value, float) else value


def _capture(node: Node) -> None:
    """Make the outer values that the node's subgraphs read their last inputs."""
    read = [value for graph in node.subgraphs for inner in graph.nodes for value in inner.operands]
    own = {value for graph in node.subgraphs for value in (*graph.inputs, *graph.producers())}
    node.captures = [value for value in dict.fromkeys(read) if value not in own]
    for graph in node.subgraphs:
        formals = {outer: Value(outer.name) for outer in node.captures}
        graph.inputs += formals.values()
        for inner in graph.nodes:
            substitute(inner, formals)
