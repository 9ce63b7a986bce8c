"""A node said in other operators."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx

from opdock._ir.catalog import Catalog, StandardSchema, newest_opsets
from opdock._ir.editing import splice
from opdock._ir.graph import Graph, Node
from opdock._ir.types import type_to_proto
from opdock._load.attention_body import attention_body
from opdock._load.reader import Reader
from opdock._load.writer import Writer
from opdock.errors import InvalidGraph, OpdockError, PluginError


def expand(node: Node, catalog: Catalog) -> list[Node] | None:
    """New nodes that write the node's outputs: those it was raised from, or else its schema's body."""
    if node.expansion is not None:
        return splice(node.expansion, node.inputs, node, catalog)
    if not isinstance(node.schema, StandardSchema):
        return _built_body(node, node.schema.body, catalog) if node.schema and node.schema.body else None
    if node.operator == "Attention":
        return _built_body(node, attention_body, catalog)
    writer = Writer()
    body = _standard_body(node, node.schema, writer)
    if body is None:
        return None
    return Reader(catalog, newest_opsets()).function(body, node, [writer.name(value) for value in node.captures])


def _built_body(node: Node, build: Callable[[Node], Graph | None], catalog: Catalog) -> list[Node] | None:
    try:
        body = build(node)
    except OpdockError:
        raise
    except (ValueError, LookupError, ArithmeticError) as error:
        raise InvalidGraph(f"The {node} is invalid: {error}.") from error
    if body is None:
        return None
    if not isinstance(body, Graph):
        raise PluginError(f"The body of {node.operator} is a {type(body).__name__}. Build it with a BodyBuilder.")
    _attach_schemas(body, catalog)
    return splice(body, node.operands, replace(node, outputs=[*node.results]), catalog)


def _attach_schemas(graph: Graph, catalog: Catalog) -> None:
    for index, node in enumerate(graph.nodes):
        if node.schema is not None:  # it is inlined from a subgraph
            continue
        graph.nodes[index] = catalog.make_node(
            node.op_type,
            node.inputs,
            node.outputs,
            node.attributes,
            name=node.name,
            opset=node.version,
            domain=node.domain,
        )
        graph.nodes[index].captures = node.captures
        for subgraph in node.subgraphs:
            _attach_schemas(subgraph, catalog)


def _standard_body(node: Node, schema: StandardSchema, writer: Writer) -> onnx.FunctionProto | None:
    source = schema.source
    if node.op_type == "Shrink" and not _shrinks_in_own_type(node):
        return None
    if source.has_function:  # type: ignore[attr-defined]
        data = source.get_function_with_opset_version(max(source.function_opset_versions))  # type: ignore[attr-defined]
    elif source.has_context_dependent_function:  # type: ignore[attr-defined]
        types = [type_to_proto(value.type) if value and value.type else onnx.TypeProto() for value in node.inputs]
        try:
            data = source.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                max(source.context_dependent_function_opset_versions),  # type: ignore[attr-defined]
                writer.node(node).SerializeToString(),
                [kind.SerializeToString() for kind in types],
            )
        except (RuntimeError, ValueError, onnx.shape_inference.InferenceError):
            return None
    else:
        return None
    body = onnx.FunctionProto.FromString(data)
    return body if body.node else None


def _shrinks_in_own_type(node: Node) -> bool:
    """Shrink's body casts the bias and the threshold to the input's type, which for integers may change the result."""
    dtype, bias, threshold = node.operands[0].dtype, node.attributes["bias"], node.attributes["lambd"]
    if dtype is None or dtype.kind not in "iu":
        return dtype is not None
    largest = np.iinfo(dtype).max
    return dtype.kind == "i" and bias.is_integer() and abs(bias) <= largest and 0 <= threshold <= largest
