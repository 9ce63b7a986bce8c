"""Whole-graph edits that several stages make."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from opdock._ir.catalog import Catalog, newest_opsets
from opdock._ir.graph import Graph, Node, Value, substitute
from opdock.errors import InvalidGraph


def splice(graph: Graph, arguments: Sequence[Value | None], node: Node, catalog: Catalog) -> list[Node]:
    """Copies of a graph's nodes that stand in for `node`: they read `arguments` and write its outputs."""
    copies = {formal: actual for formal, actual in zip(graph.inputs, arguments) if actual is not None}
    written = graph.producers()
    wanted = [(inner, outer) for inner, outer in zip(graph.outputs, node.outputs) if outer is not None]
    for inner, outer in wanted:
        if inner in written and inner not in copies:
            copies[inner] = outer
    nodes = []
    for original in live_nodes(graph.nodes, [inner for inner, _ in wanted]):
        copies.update({value: replace(value) for value in original.results if value not in copies})
        copy = replace(original, outputs=[value and copies[value] for value in original.outputs])
        substitute(copy, copies)
        nodes.append(copy)
    for inner, outer in wanted:
        source = copies.get(inner, inner)
        if source is not outer:
            nodes.append(identity(source, outer, node, catalog))
    return nodes


def identity(source: Value, output: Value, node: Node, catalog: Catalog) -> Node:
    """A node that gives one of `node`'s outputs the contents of `source`."""
    name = f"{node.name}/{output.name}"
    return catalog.make_node("Identity", [source], [output], {}, name=name, opset=newest_opsets()[""])


def live_nodes(nodes: Sequence[Node], outputs: Iterable[Value]) -> list[Node]:
    """Those of the nodes that the outputs depend on, in their order."""
    needed, live = set(outputs), []
    for node in reversed(nodes):
        if any(value in needed and value.const is None for value in node.results):
            live.append(node)
            needed.update(node.operands)
    return live[::-1]


def dependencies(nodes: Sequence[Node]) -> tuple[list[set[int]], Mapping[int, list[int]]]:
    """By their positions, the nodes that each one waits for, and those that read its results."""
    producers = {value: index for index, node in enumerate(nodes) for value in node.results}
    waits_for = [{producers[value] for value in node.operands if value in producers} for node in nodes]
    readers = defaultdict(list)
    for index, sources in enumerate(waits_for):
        for source in sources:
            readers[source].append(index)
    return waits_for, readers


def in_running_order(nodes: Sequence[Node]) -> list[Node]:
    """The nodes sorted so that each follows its producers, and otherwise in their given order."""
    waits_for, readers = dependencies(nodes)
    ready, ordered = [index for index, sources in enumerate(waits_for) if not sources], []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for reader in readers[index]:
            waits_for[reader].remove(index)
            if not waits_for[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        raise InvalidGraph(f"The graph has a cycle through {nodes[_on_a_cycle(waits_for)]}.")
    return ordered


def _on_a_cycle(waits_for: Sequence[set[int]]) -> int:
    index, seen = next(index for index, sources in enumerate(waits_for) if sources), set()
    while index not in seen:
        seen.add(index)
        index = min(waits_for[index])
    return index
