"""One sweep of a rewrite over a graph."""

from collections.abc import Collection, Mapping, Sequence

from opdock._interrupts import lazy_property
from opdock._ir.editing import live_nodes
from opdock._ir.graph import Graph, Node, Value, substitute
from opdock._ir.traits import SHAPE_READERS
from opdock._simplify.context import Context


class Editor:
    """Answers questions about a graph as it was before the sweep, and collects the changes to it."""

    def __init__(self, graph: Graph, context: Context) -> None:
        self.graph, self.context = graph, context
        self.inputs, self.outputs = set(graph.inputs), set(graph.outputs)
        self.opset = context.opsets.get("", 1)
        self._aliases: dict[Value, Value] = {}
        self._replaced: dict[Node, Sequence[Node]] = {}
        self._has_changed = False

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

    def inner_producer(self, value: Value | None, *operators: str) -> Node | None:
        """The producer, if only one use needs the value's contents. It must stay in the graph for the others."""
        return self.producer(value, *operators) if value and len(self.content_readers(value)) == 1 else None

    def content_readers(self, value: Value) -> Sequence[Node]:
        """The readers that need more than a value's shape, or none for an output, which no rewrite may swallow."""
        if value in self.outputs:
            return ()
        return [node for node in self._readers[value] if node.operator not in SHAPE_READERS]

    def sole_content_reader(self, value: Value, *operators: str) -> Node | None:
        readers = self.content_readers(value)
        return self._if_one_of(readers[0], operators) if len(readers) == 1 else None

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

    def alias(self, value: Value, other: Value) -> None:
        """Make the readers of `value` read `other`. The graph's outputs stay what they are."""
        self._aliases[value] = self._aliases.get(other, other)

    def refresh(self, node: Node) -> None:
        """Apply the aliases so far to a node."""
        if self._aliases:
            substitute(node, self._aliases)

    def replace(self, node: Node, nodes: Sequence[Node] = ()) -> None:
        self._replaced[node] = nodes

    def drop_unread(self) -> None:
        """Note that a node was changed in place, which may have left others with no reader."""
        self._has_changed = True

    def finish(self) -> None:
        """Apply the changes, and drop the nodes that they left with no reader."""
        nodes = self.graph.nodes
        if self._replaced:
            nodes = [new for node in nodes for new in self._replaced.get(node, (node,))]
        for node in nodes if self._aliases else ():
            substitute(node, self._aliases)
        if self._replaced or self._aliases or self._has_changed:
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
