"""From our graphs and nodes back to protobuf."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opdock._ir.catalog import StandardSchema
from opdock._ir.float16 import is_float16, rounded
from opdock._ir.graph import Graph, Node, Value
from opdock._ir.types import ValueType, type_to_proto


class Writer:
    """Gives each value its own name, or a variant of it if that is taken."""

    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._taken: set[str] = set()

    def name(self, value: Value | None) -> str:
        if value is None:
            return ""
        if value not in self._names:
            name = value.name
            while name in self._taken or not name:
                name = f"{name}.{len(self._taken)}"
            self._names[value] = name
            self._taken.add(name)
        return self._names[value]

    def node(self, node: Node) -> onnx.NodeProto:
        inputs, outputs = map(self.name, node.inputs), map(self.name, node.outputs)
        proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain, name=node.name, input=inputs, output=outputs)
        types = node.schema.attribute_types if isinstance(node.schema, StandardSchema) else {}
        for name, value in node.attributes.items():
            kind = types.get(name, onnx.AttributeProto.INTS if isinstance(value, tuple) and not value else None)
            proto.attribute.append(helper.make_attribute(name, self._attribute(value, node), attr_type=kind))
        return proto

    def graph(self, graph: Graph, captures: list[Value] | None = None, keeps_names: bool = False) -> onnx.GraphProto:
        """With `keeps_names`, the inputs and outputs have their own names, even if another graph has those too."""
        formal = len(graph.inputs) - len(captures or ())
        self._names.update({inner: self.name(outer) for inner, outer in zip(graph.inputs[formal:], captures or ())})
        if keeps_names:
            for value in (*graph.inputs[:formal], *graph.outputs):
                self._taken.add(self._names.setdefault(value, value.name))
        inputs = [self._info(value, graph.declared_inputs, index) for index, value in enumerate(graph.inputs[:formal])]
        outputs = [self._info(value, graph.declared_outputs, index) for index, value in enumerate(graph.outputs)]
        captured = set(graph.inputs)
        initializers = [
            numpy_helper.from_array(rounded(value.const) if is_float16(value) else value.const, self.name(value))
            for value in graph.constants()
            if value.const is not None and value not in captured
        ]
        nodes = [self.node(node) for node in graph.nodes]
        return helper.make_graph(nodes, graph.name or "graph", inputs, outputs, initializers)

    def _info(self, value: Value, declared: tuple[ValueType | None, ...], index: int) -> onnx.ValueInfoProto:
        kind = (declared[index] if index < len(declared) else None) or value.type
        return onnx.ValueInfoProto(name=self.name(value), type=kind and type_to_proto(kind))

    def _attribute(self, value: Any, node: Node) -> Any:
        if isinstance(value, tuple):
            return [self._attribute(item, node) for item in value]
        if isinstance(value, Graph):
            return self.graph(value, node.captures, keeps_names=bool(node.domain))  # the standard's go by position
        if isinstance(value, np.ndarray):
            return numpy_helper.from_array(value)
        if isinstance(value, str):
            return value.encode(errors="surrogateescape")
        return type_to_proto(value) if isinstance(value, ValueType) else value
