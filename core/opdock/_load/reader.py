"""From protobuf graphs and functions to ours."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from opdock._ir.attributes import attribute_from_proto
from opdock._ir.catalog import Catalog, StandardSchema, newest_opsets
from opdock._ir.editing import in_running_order, splice
from opdock._ir.graph import Graph, Node, Value, operator_name
from opdock._ir.schema import Schema
from opdock._ir.types import Array, type_from_proto, without_shape
from opdock._load.external import ExternalData
from opdock._load.local_functions import LocalFunctions
from opdock._load.repairs import DEVICE_COPIES, assumed_opset, constant_names, is_constant, repaired_attributes
from opdock._load.tensors import read_tensor, stored_tensors
from opdock.errors import InvalidGraph, NotImplemented

_CONSTANT_DTYPES = {
    **dict.fromkeys(("value", "sparse_value")),
    **dict.fromkeys(("value_float", "value_floats"), np.float32),
    **dict.fromkeys(("value_int", "value_ints"), np.int64),
    **dict.fromkeys(("value_string", "value_strings"), object),
}


class Scope:
    """The names that a graph can see. Reading an outer one makes a capture."""

    def __init__(self, outer: Scope | None = None) -> None:
        self.values: dict[str, Value | None] = {}
        self.captures: dict[Value, Value] = {}
        """From an outer value to the inner one that stands for it."""
        self._outer = outer

    def define(self, name: str) -> Value:
        if name in self.values:
            raise InvalidGraph(f"The value {name!r} is defined twice.")
        value = self.values[name] = Value(name)
        return value

    def define_constant(self, name: str, contents: Array) -> None:
        """Of the constants that have one name, the last counts."""
        known = self.values.get(name)
        if known is not None and known.const is not None:
            del self.values[name]
        self.define(name).set_constant(contents)

    def find(self, name: str, reader: str) -> Value | None:
        if name in self.values:
            return self.values[name]
        if self._outer is None:
            raise InvalidGraph(f"{reader} reads {name!r}, which no input, initializer or node defines.")
        outer = self._outer.find(name, reader)
        return outer and self.captures.setdefault(outer, Value(name))


def read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """Each domain's opset. Of repeated imports the last counts."""
    return {_domain(entry.domain): entry.version for entry in imports}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


@dataclass(frozen=True)
class Reader:
    catalog: Catalog
    opsets: Mapping[str, int]
    external: ExternalData = field(default_factory=ExternalData)
    functions: LocalFunctions = field(default_factory=LocalFunctions)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """Inside a function, the attributes of its call."""
    prefix: str = ""
    """Starts the names of nodes inside functions, and of unnamed ones inside subgraphs."""

    def graph(
        self,
        proto: onnx.GraphProto,
        scope: Scope,
        overridden: Collection[str] = (),
        given: Mapping[str, Array] | None = None,
    ) -> Graph:
        """An initializer is a constant, with the `given` contents if any. An `overridden` one is an input instead."""
        stored = stored_tensors(proto)
        for name, tensor in stored.items():
            if name not in overridden:
                scope.define(name).set_constant(given[name] if given and name in given else self._tensor(tensor))
        constants = {*stored, *constant_names(proto.node)}
        fed = [info for info in proto.input if info.name not in constants or info.name in overridden]
        inputs = [scope.define(info.name) for info in fed]
        nodes = self._nodes(proto.node, scope, overridden)
        outputs = self._outputs([info.name for info in proto.output], scope)
        # Stated types serve where inference has nothing to say, as after an operator with no schema.
        for info in (*fed, *proto.output, *proto.value_info):
            value = scope.values.get(info.name)
            if value is not None and value.type is None and (stated := type_from_proto(info.type)):
                value.type = without_shape(stated)
        declared_inputs = tuple(type_from_proto(info.type) for info in fed)
        declared_outputs = tuple(type_from_proto(info.type) for info in proto.output)
        return Graph(inputs, nodes, outputs, proto.name, declared_inputs, declared_outputs)

    def function(self, proto: onnx.FunctionProto, call: Node, capture_names: Sequence[str] = ()) -> list[Node]:
        """The function's nodes, standing in for its call."""
        defaults = {item.name: attribute_from_proto(item, self._tensor) for item in proto.attribute_proto}
        inner = replace(
            self,
            opsets={**self.opsets, **read_opsets(proto.opset_import)},
            arguments={**defaults, **call.attributes},
            prefix=f"{call.name}/",
        )
        scope = Scope()
        scope.values.update({name: call.input(index) for index, name in enumerate(proto.input)})
        scope.values.update(zip(capture_names, call.captures))
        nodes = inner._nodes(proto.node, scope)
        if len(call.outputs) > len(proto.output):
            raise InvalidGraph(f"The {call} has {len(call.outputs)} outputs, and its function {len(proto.output)}.")
        wanted = [(name, value) for name, value in zip(proto.output, call.outputs) if value is not None]
        body = Graph([], nodes, self._outputs([name for name, _ in wanted], scope))
        return splice(body, (), replace(call, outputs=[value for _, value in wanted]), self.catalog)

    def _tensor(self, proto: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        return read_tensor(proto, self.external)

    def _outputs(self, names: Sequence[str], scope: Scope) -> list[Value]:
        outputs = [scope.find(name, "The graph's output list") for name in names]
        if None in outputs:
            raise InvalidGraph(f"The output {names[outputs.index(None)]!r} is an input that was omitted.")
        return [value for value in outputs if value is not None]

    def _nodes(self, protos: Sequence[onnx.NodeProto], scope: Scope, overridden: Collection[str] = ()) -> list[Node]:
        # All outputs are defined first, because some exporters write nodes out of order.
        operations = []
        for index, proto in enumerate(protos):
            name = f"{self.prefix}{proto.name or f'{proto.op_type}_{index}'}"
            if is_constant(proto):
                contents = self._constant(proto, name, scope)
                if proto.output[0] not in overridden:
                    scope.define_constant(proto.output[0], contents)
            elif proto.input or proto.output:  # editors leave husks of the nodes that they remove
                operations.append((proto, name, [scope.define(item) if item else None for item in proto.output]))
        return in_running_order([node for operation in operations for node in self._node(*operation, scope)])

    def _constant(self, proto: onnx.NodeProto, name: str, scope: Scope) -> Array:
        """Any form of the value serves at any opset, and other attributes are ignored, as in onnxruntime."""
        attributes, _ = self._attributes(proto, name, scope)
        form = next((key for key in attributes if key in _CONSTANT_DTYPES), None)
        if form is None or len(proto.output) != 1 or not proto.output[0]:
            raise InvalidGraph(f"The node {name!r} (Constant) must have one value and one output.")
        _check_attribute_types(proto, name, self.catalog.history("", "Constant")[-1])
        return np.asarray(attributes[form], _CONSTANT_DTYPES[form])

    def _node(self, proto: onnx.NodeProto, name: str, outputs: list[Value | None], scope: Scope) -> list[Node]:
        domain, op_type = _domain(proto.domain), proto.op_type
        inputs = [scope.find(item, f"Node {name!r} ({op_type})") if item else None for item in proto.input]
        attributes, captures = self._attributes(proto, name, scope)
        function = self.functions.called_by(proto)
        if function is not None and not self.catalog.history(domain, op_type):
            if captures:
                raise NotImplemented(f"Node {name!r} passes its function a graph that reads outer values.")
            return self.function(function, Node(op_type, inputs, outputs, attributes, name, domain))
        opset = self._opset(domain, op_type, name)
        if not domain and op_type in DEVICE_COPIES:
            op_type, opset = "Identity", newest_opsets()[""]
        _check_attribute_types(proto, name, self.catalog.find(domain, op_type, opset))
        if not domain and self.catalog.history(domain, op_type):
            attributes = repaired_attributes(op_type, attributes)
        node = self.catalog.make_node(op_type, inputs, outputs, attributes, name=name, domain=domain, opset=opset)
        node.captures = captures
        return [node]

    def _opset(self, domain: str, op_type: str, node_name: str) -> int:
        opset = self.opsets[domain] if domain in self.opsets else assumed_opset(domain, op_type, self.catalog)
        if opset is None:
            label = domain or "ai.onnx"
            raise InvalidGraph(f"Node {node_name!r} is from the domain {label!r}, which the model does not import.")
        return opset

    def _attributes(self, proto: onnx.NodeProto, name: str, scope: Scope) -> tuple[dict[str, Any], list[Value]]:
        attributes: dict[str, Any] = {}
        scopes: dict[Graph, Scope] = {}
        for item in proto.attribute:
            if item.ref_attr_name:
                if item.ref_attr_name in self.arguments:
                    attributes[item.name] = self.arguments[item.ref_attr_name]
            elif item.type == AttributeProto.GRAPH:
                inner = Scope(scope)
                attributes[item.name] = replace(self, prefix=f"{name}/{item.name}/").graph(item.g, inner)
                scopes[attributes[item.name]] = inner
            elif not item.name.startswith("__"):  # the standard leaves such names to tools
                attributes[item.name] = attribute_from_proto(item, self._tensor)
        captures = list(dict.fromkeys(outer for inner in scopes.values() for outer in inner.captures))
        for graph, inner in scopes.items():
            graph.inputs += [inner.captures.get(outer) or Value(outer.name) for outer in captures]
        return attributes, captures


def _check_attribute_types(proto: onnx.NodeProto, name: str, schema: Schema | None) -> None:
    if isinstance(schema, StandardSchema):
        for item in proto.attribute:
            expected = schema.attribute_types.get(item.name, item.type)
            if item.type != expected and not item.ref_attr_name:
                got, want = map(AttributeProto.AttributeType.Name, (item.type, expected))
                node = f"node {name!r} ({operator_name(schema.domain, schema.op_type)})"
                raise InvalidGraph(f"Attribute {item.name!r} of {node} is {got}; the operator takes {want}.")
