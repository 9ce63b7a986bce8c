"""One sweep of a rewrite over a graph."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from opdock._interrupts import lazy_property
from opdock._ir.editing import live_nodes
from opdock._ir.graph import Graph, Node, Value, substitute
from opdock._simplify.context import Context
from opdock._simplify.folding import infer_and_fold


class Editor:
    """Answers questions about a graph as it was before the sweep, and collects the changes to it."""

    def __init__(self, graph: Graph, context: Context) -> None:
        self.graph, self.context = graph, context
        self.inputs, self.outputs = set(graph.inputs), set(graph.outputs)
        self._opset = context.opsets.get("", 1)
        self._aliases: dict[Value, Value] = {}
        self._replaced: dict[Node, Sequence[Node]] = {}

    @lazy_property
    def _producers(self) -> Mapping[Value, Node]:
        return self.graph.producers()

    @lazy_property
    def _readers(self) -> Mapping[Value, list[Node]]:
        return self.graph.consumers()

    def nodes(self, *operators: str) -> list[Node]:
        return [node for node in self.graph.nodes if node.operator in operators and _is_modern(node)]

    def producer(self, value: Value | None, *operators: str) -> Node | None:
        """The node that writes a value, if it is one of the operators."""
        return self._if_one_of(self._producers.get(value) if value else None, operators)

    def private_producer(self, value: Value | None, *operators: str) -> Node | None:
        """The same, if the value has only one use."""
        return self.producer(value, *operators) if value and self.uses(value) == 1 else None

    def sole_reader(self, value: Value | None, *operators: str) -> Node | None:
        """The node that has the only use of a value, if it is one of the operators."""
        if value is None or value in self.outputs or len(self._readers[value]) != 1:
            return None
        return self._if_one_of(self._readers[value][0], operators)

    def readers(self, value: Value) -> Sequence[Node]:
        return self._readers[value]

    def uses(self, value: Value) -> int:
        return len(self._readers[value]) + (value in self.outputs)

    def encloses(self, nodes: Collection[Node], result: Value) -> bool:
        """Whether `result` is all that the rest of the graph takes from these nodes."""
        inner = [value for node in nodes for value in node.results if value is not result]
        return all(
            value not in self.outputs and all(reader in nodes for reader in self._readers[value]) for value in inner
        )

    def make_node(self, op_type: str, inputs: Sequence[Value], result: Value, **attributes: Any) -> Node:
        """A node with one output, at the model's opset."""
        name = f"{result.name}/{op_type}"
        return self.context.catalog.make_node(op_type, inputs, [result], attributes, name=name, opset=self._opset)

    def append(
        self, nodes: list[Node], op_type: str, inputs: Sequence[Value], result: Value, **attributes: Any
    ) -> Value:
        """Add an inferred node to `nodes`, unless it folds, and return its result."""
        nodes += infer_and_fold([self.make_node(op_type, inputs, result, **attributes)], self.context, lambda _: None)
        return result

    def append_reduction(self, nodes: list[Node], op_type: str, source: Value, axis: int, result: Value) -> Value:
        """The same for a reduction that keeps its axis, which older opsets give as an attribute."""
        schema = self.context.catalog.find("", op_type, self._opset)
        if schema is not None and "axes" in schema.attributes:
            return self.append(nodes, op_type, [source], result, axes=(axis,))
        axes = Value.constant(f"{result.name}/axes", np.array([axis], np.int64))
        return self.append(nodes, op_type, [source, axes], result)

    def alias(self, value: Value, other: Value) -> None:
        """Make the readers of `value` read `other`. The graph's outputs stay what they are."""
        self._aliases[value] = self._aliases.get(other, other)

    def refresh(self, node: Node) -> None:
        """Apply the aliases so far to a node."""
        if self._aliases:
            substitute(node, self._aliases)

    def replace(self, node: Node, nodes: Sequence[Node] = ()) -> None:
        self._replaced[node] = nodes

    def finish(self) -> None:
        """Apply the changes, and drop the nodes that they left with no reader."""
        nodes = self.graph.nodes
        if self._replaced:
            nodes = [new for node in nodes for new in self._replaced.get(node, (node,))]
        for node in nodes if self._aliases else ():
            substitute(node, self._aliases)
        if self._replaced or self._aliases:
            self.graph.nodes = live_nodes(nodes, self.graph.outputs)

    def _if_one_of(self, node: Node | None, operators: Collection[str]) -> Node | None:
        if node is None or node in self._replaced:
            return None
        return node if node.operator in operators and _is_modern(node) else None


def _is_modern(node: Node) -> bool:
    """Before opset 7, arithmetic broadcast by rules of its own, which no pattern here allows for."""
    return node.schema is not None and "broadcast" not in node.attributes and node.outputs[0] is not None


def names_of(*nodes: Node) -> tuple[str, ...]:
    """What to add to the `origins` of a node that takes over from these."""
    return tuple(name for node in nodes for name in (node.name, *node.origins))
