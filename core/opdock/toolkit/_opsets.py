"""Bringing nodes to one opset. Simplifying and function bodies leave each at the version that suits it."""

from collections.abc import Sequence
from dataclasses import replace

import onnx
import onnx.version_converter

from opdock._ir.catalog import Catalog, newest_opsets
from opdock._ir.editing import in_running_order, splice
from opdock._ir.graph import Graph, Node, Value
from opdock._ir.traits import CONTROL_FLOW
from opdock._ir.types import TensorType
from opdock._load.reader import Reader, Scope
from opdock._load.writer import Writer
from opdock.errors import NotImplemented

_USUAL_OPSET = 13
"""Preferred to a lower one, since engines drop the oldest."""
_MISCONVERTED = {"GroupNormalization": 21, "PRelu": 7, "Resize": 11}
"""Operators whose meaning changed at this version in a way that onnx's converter misses."""
_LARGEST_ARGUMENT = 64


def opset_range(node: Node, catalog: Catalog) -> range:
    """The opsets of its domain at which the node means what it does."""
    newest = newest_opsets().get(node.domain, node.version)
    if node.operator == "Identity" and isinstance(node.operands[0].type, TensorType) and node.version > _USUAL_OPSET:
        return range(1, newest + 1)  # the core makes these at the newest opset
    versions = [each.since_version for each in catalog.history(node.domain, node.op_type)]
    later = (version for version in versions if version > node.version)
    if node.operator in CONTROL_FLOW and (node.op_type, node.version) != ("Scan", 8):
        return range(node.version, newest + 1)  # later versions only allow more
    return range(node.version, next(later, max(newest, node.version) + 1))


def at_one_opset(graph: Graph, opset: int | None, catalog: Catalog) -> tuple[Graph, int]:
    """By default that of the newest node. Where an older one cannot follow it, raised operators are spelled out."""
    if opset is not None:
        return _converted(_lowered(graph, opset, catalog), opset, catalog), opset
    try:
        return _converted(graph, lowest := _lowest_opset(graph, catalog), catalog), lowest
    except NotImplemented:
        plain = _lowered(graph, 0, catalog)
        return _converted(plain, lowest := _lowest_opset(plain, catalog), catalog), lowest


def _lowest_opset(graph: Graph, catalog: Catalog) -> int:
    ranges = [opset_range(node, catalog) for node in graph.walk() if not node.domain]
    return max([min([_USUAL_OPSET, *(each[-1] for each in ranges)]), *(each.start for each in ranges)])


def _lowered(graph: Graph, opset: int, catalog: Catalog) -> Graph:
    nodes = []
    for node in graph.nodes:
        if node.expansion is not None and node.version > opset:
            nodes += _lowered(Graph([], splice(node.expansion, node.inputs, node, catalog), []), opset, catalog).nodes
        else:
            bodies = {key: _lowered(body, opset, catalog) for key, body in _bodies(node).items()}
            nodes.append(replace(node, attributes=node.attributes | bodies))
    return replace(graph, nodes=nodes)


def _converted(graph: Graph, opset: int, catalog: Catalog) -> Graph:
    nodes, stale = [], []
    for node in graph.nodes:
        if node.domain or opset in opset_range(node, catalog):
            bodies = {key: _converted(body, opset, catalog) for key, body in _bodies(node).items()}
            nodes.append(replace(node, attributes=node.attributes | bodies))
        elif node.version > opset or node.subgraphs or node.version < _MISCONVERTED.get(node.op_type, 0) <= opset:
            raise NotImplemented(f"The {node} is of version {node.version}, and cannot be written at opset {opset}.")
        else:
            stale.append(node)
    while stale:  # each call of the converter takes milliseconds, so all that share an opset go together
        source = max(node.version for node in stale)
        nodes += _upgraded([node for node in stale if source in opset_range(node, catalog)], source, opset, catalog)
        stale = [node for node in stale if source not in opset_range(node, catalog)]
    return replace(graph, nodes=in_running_order(nodes))


def _upgraded(nodes: Sequence[Node], source: int, target: int, catalog: Catalog) -> list[Node]:
    """The converter sees each node on its own, between inputs and outputs of their inferred types, and no weights."""
    arguments: dict[Value, Value] = {}

    def formal(value: Value) -> Value:
        if value.const is not None and value.const.size <= _LARGEST_ARGUMENT:
            return value
        arguments[twin := Value(value.name, value.type)] = value
        return twin

    alone = [replace(node, inputs=[value and formal(value) for value in node.inputs]) for node in nodes]
    results = [value for node in nodes for value in node.results]
    imports = [onnx.helper.make_opsetid("", source)]
    model = onnx.helper.make_model(Writer().graph(Graph(list(arguments), alone, results)), opset_imports=imports)
    try:
        converted = onnx.version_converter.convert_version(model, target)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        operators = ", ".join(sorted({node.op_type for node in nodes}))
        raise NotImplemented(f"onnx cannot convert {operators} from opset {source} to {target}: {error}") from error
    graph = Reader(catalog, {"": target}).graph(converted.graph, Scope())
    return splice(graph, list(arguments.values()), Node("", [], [*results]), catalog)


def _bodies(node: Node) -> dict[str, Graph]:
    return {key: item for key, item in node.attributes.items() if isinstance(item, Graph)}
