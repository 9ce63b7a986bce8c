"""A model's own functions, which are inlined as it loads."""

from collections.abc import Iterable, Iterator

import onnx

from opdock._ir.graph import Graph
from opdock.errors import InvalidGraph

MAX_CALL_DEPTH = 64
MAX_INLINED_NODES = 1_000_000

_Key = tuple[str, str, str]


class LocalFunctions:
    def __init__(self, functions: Iterable[onnx.FunctionProto] = ()) -> None:
        self._functions = {(function.domain, function.name, function.overload): function for function in functions}
        self._measured: dict[_Key, tuple[int, int]] = {}

    def called_by(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((node.domain, node.op_type, node.overload)) if self._functions else None

    def check_expansion(self, graph: onnx.GraphProto) -> None:
        """Refuse recursion and explosion by counting, before any node is made."""
        if self._functions:
            _check_count(self._measure(graph.node, ())[0])

    def check_inlined(self, graph: Graph) -> None:
        """A graph that is passed to a function is read once, but may stand in any number of places."""
        if self._functions:
            _check_count(_count(graph, {}))

    def _measure(self, nodes: Iterable[onnx.NodeProto], callers: tuple[_Key, ...]) -> tuple[int, int]:
        """The number of nodes after inlining, and the depth of the calls."""
        total = deepest = 0
        for node in _with_subgraphs(nodes):
            key = node.domain, node.op_type, node.overload
            total += 1
            if key in callers:
                raise InvalidGraph(f"Function {node.op_type!r} calls itself, which ONNX forbids.")
            if key in self._functions:
                if key not in self._measured and len(callers) < MAX_CALL_DEPTH:
                    self._measured[key] = self._measure(self._functions[key].node, (*callers, key))
                count, depth = self._measured.get(key, (0, 0))
                if len(callers) + depth >= MAX_CALL_DEPTH:
                    raise InvalidGraph(f"Calls of function {node.op_type!r} nest more than {MAX_CALL_DEPTH} deep.")
                total, deepest = total + count, max(deepest, depth + 1)
        return total, deepest


def _count(graph: Graph, known: dict[Graph, int]) -> int:
    if graph not in known:
        known[graph] = sum(1 + sum(_count(inner, known) for inner in node.subgraphs) for node in graph.nodes)
    return known[graph]


def _check_count(nodes: int) -> None:
    if nodes > MAX_INLINED_NODES:
        raise InvalidGraph(f"The model's functions expand to more than {MAX_INLINED_NODES:,} nodes.")


def _with_subgraphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_subgraphs(attribute.g.node)
