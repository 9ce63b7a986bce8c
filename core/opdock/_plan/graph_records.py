"""Partitions and nodes as plain data. Values and nodes stand in tables, and are named by their positions there."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from opdock import _plugins
from opdock._contract.provider import HostFunction, Partition
from opdock._interrupts import uninterrupted
from opdock._ir.graph import Graph, Node, Value
from opdock._ir.types import MapType, OptionalType, SequenceType, TensorType, ValueType, dtype_from_name, dtype_name

_LONGEST_LIST = 64
"""A longer list of numbers is kept as an array."""
_PARTITION_FIELDS = [each.name for each in fields(Partition)]


def type_record(kind: ValueType | None) -> Any:
    if kind is None or isinstance(kind, TensorType):
        return kind and [dtype_name(kind.dtype), kind.shape]
    key = dtype_name(kind.key) if isinstance(kind, MapType) else None
    return [type(kind).__name__, key, type_record(kind.element)]


def restored_type(record: Any) -> Any:
    match record:
        case [name, shape]:
            return TensorType(dtype_from_name(name), None if shape is None else tuple(shape))
        case ["MapType", key, element]:
            return MapType(dtype_from_name(key), restored_type(element))
        case [name, _, element]:
            return (SequenceType if name == "SequenceType" else OptionalType)(restored_type(element))
    return None


def partition_record(partition: Partition) -> list[Any]:
    """A snapshot, which outlives whatever compiling does to the partition."""
    writer = _Writer()
    return [writer.values, writer.nodes, writer.partition(partition)]


class SavedPartition(Partition):
    """It is read when a field is first used, which for most that a provider has saved is never."""

    __slots__ = ("_bind", "_read")
    _bind: Callable[[Node], HostFunction]
    _read: Callable[[], Any] | None

    @classmethod
    def of(cls, read: Callable[[], Any], bind: Callable[[Node], HostFunction]) -> Partition:
        """`bind` gives the function of a host node."""
        partition = cls.__new__(cls)
        partition._read, partition._bind = read, bind
        return partition

    def __getattr__(self, name: str) -> Any:
        if name in _PARTITION_FIELDS:
            with uninterrupted():  # two threads must see the same nodes
                if self._read is not None:
                    values, nodes, record = self._read()
                    whole = _Reader(values, nodes, self._bind).partition(record)
                    for each in _PARTITION_FIELDS:
                        setattr(self, each, getattr(whole, each))
                    self._read = None
        return object.__getattribute__(self, name)


class _SavedNode(Node):
    """It finds its schema when that is first used, since schemas need onnx."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name == "schema":
            self.schema = _plugins.installed().catalog.find(self.domain, self.op_type, self.version)
        return object.__getattribute__(self, name)


class _Writer:
    def __init__(self) -> None:
        self.values: list[Any] = []
        self.nodes: list[Any] = []
        self._positions: dict[Value | Node | None, int | None] = {None: None}

    def partition(self, graph: Partition) -> list[Any]:
        bodies = [
            (self._node(node), {name: self.partition(body) for name, body in each.items()})
            for node, each in graph.bodies.items()
        ]
        on_host = self._each(graph.host_values), list(map(self._node, graph.host_nodes))
        return [self._graph(graph), *on_host, self._each(graph.unrounded), bodies]

    def _graph(self, graph: Graph) -> list[Any]:
        declared = [list(map(type_record, types)) for types in (graph.declared_inputs, graph.declared_outputs)]
        nodes = list(map(self._node, graph.nodes))
        return [self._each(graph.inputs), nodes, self._each(graph.outputs), graph.name, *declared]

    def _each(self, values: Any) -> list[int | None]:
        for value in values:
            if value not in self._positions:
                self._positions[value] = len(self.values)
                self.values.append((value.name, type_record(value.type), value.const))
        return [self._positions[value] for value in values]

    def _node(self, node: Node) -> int | None:
        if node not in self._positions:
            edges = map(self._each, (node.inputs, node.outputs, node.captures))
            attributes = [(name, self._attribute(value)) for name, value in node.attributes.items()]
            expansion = node.expansion and self._graph(node.expansion)
            plain = node.op_type, node.name, node.domain, node.version, node.origins, node.is_internal
            self._positions[node] = len(self.nodes)  # after the nodes within it
            self.nodes.append((*edges, attributes, expansion, node.schema is not None, *plain))
        return self._positions[node]

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            if len(value) > _LONGEST_LIST and isinstance(value[0], int | float):
                return {"numbers": np.array(value)}
            return value if not value or isinstance(value[0], str) else list(map(self._attribute, value))
        if isinstance(value, Graph):
            return {"graph": self._graph(value)}
        return {"type": type_record(value)} if isinstance(value, ValueType) else value


class _Reader:
    def __init__(self, values: Sequence[Any], nodes: Sequence[Any], bind: Callable[[Node], HostFunction]) -> None:
        self._values = [Value(name, restored_type(kind), const) for name, kind, const in values]
        self._bind, self._nodes = bind, list[Node]()
        for record in nodes:
            self._nodes.append(self._node(*record))

    def partition(self, record: Sequence[Any]) -> Partition:
        graph, host_values, host_nodes, unrounded, bodies = record
        return Partition(
            *self._graph(*graph),
            host_values=frozenset(self._each(host_values)),
            host_nodes={self._nodes[at]: self._bind(self._nodes[at]) for at in host_nodes},
            unrounded=frozenset(self._each(unrounded)),
            bodies={
                self._nodes[at]: {name: self.partition(body) for name, body in each.items()} for at, each in bodies
            },
        )

    def _graph(
        self, inputs: Any, nodes: Any, outputs: Any, name: str, *declared: Any
    ) -> tuple[Any, Any, Any, str, Any, Any]:
        taken, given = (tuple(map(restored_type, each)) for each in declared)
        return self._each(inputs), [self._nodes[at] for at in nodes], self._each(outputs), name, taken, given

    def _each(self, positions: Sequence[int | None]) -> list[Any]:
        return [None if at is None else self._values[at] for at in positions]

    def _node(self, inputs: Any, outputs: Any, captures: Any, attributes: Any, expansion: Any, *plain: Any) -> Node:
        has_schema, op_type, name, domain, version, origins, is_internal = plain
        attributes = {key: self._attribute(value) for key, value in attributes}
        node = _SavedNode(op_type, self._each(inputs), self._each(outputs), attributes, name, domain, version)
        node.captures, node.expansion = self._each(captures), expansion and Graph(*self._graph(*expansion))
        node.origins, node.is_internal = tuple(origins), is_internal
        if has_schema:
            del node.schema
        return node

    def _attribute(self, value: Any) -> Any:
        match value:
            case list():
                return tuple(value if value and isinstance(value[0], str) else map(self._attribute, value))
            case {"numbers": numbers}:
                return tuple(numbers.tolist())
            case {"graph": graph}:
                return Graph(*self._graph(*graph))
            case {"type": kind}:
                return restored_type(kind)
        return value
