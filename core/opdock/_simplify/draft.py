"""New nodes for a rewrite."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from opdock._ir.graph import Node, Value
from opdock._ir.types import Dim
from opdock._simplify.editor import Editor
from opdock._simplify.folding import infer_and_fold


class Draft:
    """The nodes that are to give `result` in another way. Each is valid at the model's opset, inferred and folded."""

    def __init__(self, editor: Editor, result: Value) -> None:
        self.editor, self.result = editor, result
        self.nodes: list[Node] = []
        self._serials = count()

    def op(self, op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
        return self._add(self._node(op_type, inputs, attributes))

    def on_axes(self, op_type: str, source: Value, *axes: int) -> Value:
        """A reduction, Squeeze or Unsqueeze, whose axes are an attribute in older opsets."""
        schema = self.editor.context.catalog.find("", op_type, self.editor.opset)
        if schema is not None and "axes" in schema.attributes:
            return self.op(op_type, source, axes=axes)
        return self.op(op_type, source, self.integers(axes))

    def copy(self, node: Node, *inputs: Value, **attributes: Any) -> Value:
        """One of the model's nodes, under its own name, on other inputs."""
        outputs: list[Value | None] = [Value(self._name(node.op_type))]
        return self._add(replace(node, inputs=[*inputs], outputs=outputs, attributes=node.attributes | attributes))

    def integers(self, numbers: int | Sequence[Dim]) -> Value:
        return Value.constant(self._name("integers"), np.array(numbers, np.int64))

    def number(self, number: float, like: Value) -> Value:
        return Value.constant(self._name("number"), np.array(number, like.dtype))

    def sizes(self, source: Value, axes: int | Sequence[int]) -> Value:
        return self.op("Gather", self.op("Shape", source), self.integers(axes))

    def replace(self, node: Node, value: Value) -> None:
        """Put these nodes in the place of the one that writes the result, which is now `value`."""
        if not self.nodes or self.nodes[-1].outputs != [value]:
            self.nodes.append(self._node("Identity", [value], {}))
        self.nodes[-1].outputs = [self.result]
        self.editor.replace(node, self.nodes)

    def _node(self, op_type: str, inputs: Sequence[Value | None], attributes: Mapping[str, Any]) -> Node:
        name, catalog = self._name(op_type), self.editor.context.catalog
        return catalog.make_node(op_type, inputs, [Value(name)], attributes, name=name, opset=self.editor.opset)

    def _add(self, node: Node) -> Value:
        self.nodes += infer_and_fold([node], self.editor.context, lambda _: None)
        return node.results[0]

    def _name(self, what: str) -> str:
        return f"{self.result.name}/{what}_{next(self._serials)}"
