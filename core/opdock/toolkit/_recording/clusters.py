"""Grouping elementwise nodes with each other, and with the heavy node that feeds them."""

from collections.abc import Container
from dataclasses import dataclass, field

from opdock._ir.graph import Graph, Node, Value

_MOST_NODES = 24
MOST_OPERANDS = 12
"""Of one formula. It bounds the time to compile a routine, and the arguments that a device must take."""


@dataclass(eq=False)
class Cluster:
    """Nodes that run as one. Only the last one's outputs are seen outside."""

    head: Node | None = None
    """The node that is not elementwise, if there is one. It may also stand alone."""
    chain: list[Node] = field(default_factory=list)

    @property
    def nodes(self) -> list[Node]:
        return [self.head, *self.chain] if self.head else self.chain


def clusters(graph: Graph, pointwise: Container[Node], producers: Container[Node]) -> list[Cluster]:
    """In running order. A cluster runs where its last node stood, when all that it reads is ready."""
    readers, outputs = graph.consumers(), set(graph.outputs)
    homes: dict[Node, Cluster] = {}
    found = []
    for node in reversed(graph.nodes):
        cluster = None
        if (node in pointwise or node in producers) and node.results[0] not in outputs:
            cluster = _only_reader(readers[node.results[0]], homes)
        if cluster is None or not _can_join(node, cluster, node in pointwise):
            found.append(cluster := Cluster())
        if node in pointwise:
            cluster.chain.insert(0, node)
            homes[node] = cluster
        else:
            cluster.head = node
    return found[::-1]


def _only_reader(readers: list[Node], homes: dict[Node, Cluster]) -> Cluster | None:
    places = {homes.get(reader) for reader in readers}
    return places.pop() if len(places) == 1 else None


def _can_join(node: Node, cluster: Cluster, is_pointwise: bool) -> bool:
    if _is_broadcast(node.results[0], cluster.chain[-1].results[0]):
        return False  # it would be computed again for each copy
    if not is_pointwise:
        return cluster.head is None
    if node.operator == "QuantizeLinear" and _quantizes_another_branch(node, cluster):
        return False  # only one branch can have its head here, and the other is best stored as its steps
    nodes = [node, *cluster.chain]
    outside = {value for each in nodes for value in each.operands} - {each.results[0] for each in nodes}
    return len(nodes) <= _MOST_NODES and len(outside) <= MOST_OPERANDS


def _quantizes_another_branch(node: Node, cluster: Cluster) -> bool:
    following = set(node.results)
    for each in cluster.chain:
        if not following.isdisjoint(each.operands):
            following.update(each.results)
        elif each.operator == node.operator:
            return True
    return False


def _is_broadcast(value: Value, result: Value) -> bool:
    if value.shape is None or result.shape is None:
        return False
    padded = (1,) * (len(result.shape) - len(value.shape)) + value.shape
    return any(size == 1 != final for size, final in zip(padded, result.shape))
