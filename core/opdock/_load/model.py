"""A loaded model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx

from opdock._ir.catalog import Catalog
from opdock._ir.graph import Graph, Value
from opdock._ir.types import ValueType, type_from_proto
from opdock._load.local_functions import LocalFunctions
from opdock._load.reader import Reader, Scope, read_opsets
from opdock._load.source import Source


@dataclass(frozen=True)
class Model:
    graph: Graph
    opsets: Mapping[str, int]
    values: Mapping[str, Value]
    """Every value of the main graph, by its name in the file."""
    overridable: Mapping[str, ValueType | None]
    """The initializers that are listed as inputs too."""
    header: onnx.ModelProto
    """The file's fields other than its nodes and weights."""


def load_model(source: Source, catalog: Catalog, overridden: Collection[str] = ()) -> Model:
    """Read a model. The initializers named in `overridden` become inputs."""
    proto = source.read()
    opsets = read_opsets(proto.opset_import) or {"": 1}  # before IR 3 there were no imports
    functions = LocalFunctions(proto.functions)
    functions.check_expansion(proto.graph)
    scope = Scope()
    graph = Reader(catalog, opsets, source.folder, functions).graph(proto.graph, scope, overridden)
    stored = {item.name for item in proto.graph.initializer} | {s.values.name for s in proto.graph.sparse_initializer}
    overridable = {info.name: type_from_proto(info.type) for info in proto.graph.input if info.name in stored}
    values = {name: value for name, value in scope.values.items() if value is not None}
    return Model(graph, opsets, values, overridable, _header(proto))


def _header(proto: onnx.ModelProto) -> onnx.ModelProto:
    fields = {field.name: value for field, value in proto.ListFields() if field.name not in _BULK}
    return onnx.ModelProto(**fields, graph=onnx.GraphProto(name=proto.graph.name, doc_string=proto.graph.doc_string))


_BULK = ("graph", "functions", "training_info")
