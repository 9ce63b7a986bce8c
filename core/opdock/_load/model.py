"""A loaded model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx

from opdock._ir.catalog import Catalog
from opdock._ir.graph import Graph, Value
from opdock._ir.types import Array, TensorType, ValueType, dtype_from_onnx, type_from_proto
from opdock._load.local_functions import LocalFunctions
from opdock._load.overrides import Overrides
from opdock._load.reader import Reader, Scope, read_opsets
from opdock._load.repairs import constant_names, needed_opsets
from opdock._load.source import Source
from opdock._load.tensors import stored_tensors
from opdock.errors import InvalidArgument


@dataclass(frozen=True)
class Model:
    graph: Graph
    opsets: Mapping[str, int]
    values: dict[str, Value]
    """Every value of the main graph, by its name in the file."""
    overridable: Mapping[str, ValueType | None]
    """The initializers that are listed as inputs too."""
    header: onnx.ModelProto
    """The file's fields other than its nodes and weights."""


def load_model(
    source: Source, catalog: Catalog, overridden: Collection[str] = (), overrides: Overrides | None = None
) -> Model:
    """Read a model. The initializers named in `overridden` become inputs."""
    proto = source.outline()
    overrides = overrides or Overrides()
    source.take_external_data(proto, overrides.initializers)
    _fix_sizes(proto.graph, overrides)
    _check_replacements(proto.graph, overrides.initializers)
    opsets = read_opsets(proto.opset_import) or {"": 1}  # before IR 3 there were no imports
    functions = LocalFunctions(proto.functions)
    functions.check_expansion(proto.graph)
    scope = Scope()
    reader = Reader(catalog, opsets, source.external, functions)
    graph = reader.graph(proto.graph, scope, overridden, overrides.initializers)
    functions.check_inlined(graph)
    stored = {*stored_tensors(proto.graph), *constant_names(proto.graph.node)}
    overridable = {info.name: type_from_proto(info.type) for info in proto.graph.input if info.name in stored}
    values = {name: value for name, value in scope.values.items() if value is not None}
    return Model(graph, {**needed_opsets(graph), **opsets}, values, overridable, _header(proto))


def _fix_sizes(graph: onnx.GraphProto, overrides: Overrides) -> None:
    for info in graph.input:
        if info.name in overrides.shapes_by_input and info.type.HasField("tensor_type"):
            fixed = [{"dim_value": size} for size in overrides.shapes_by_input[info.name]]
            info.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=fixed))
        for dim in info.type.tensor_type.shape.dim:
            size = overrides.sizes_by_denotation.get(dim.denotation.lower(), overrides.sizes_by_name.get(dim.dim_param))
            if size is not None:
                if dim.dim_value > 0 and dim.dim_value != size:
                    raise InvalidArgument(f"Input {info.name!r} fixes {dim.denotation} at {dim.dim_value}, not {size}.")
                dim.dim_value = size


def _check_replacements(graph: onnx.GraphProto, arrays: Mapping[str, Array]) -> None:
    for tensor in graph.initializer:
        if (array := arrays.get(tensor.name)) is not None:
            stored = TensorType(dtype_from_onnx(tensor.data_type), tuple(tensor.dims))
            if (given := TensorType(array.dtype, array.shape)) != stored:
                raise InvalidArgument(
                    f"The options give {given} for the initializer {tensor.name!r}, which is {stored}."
                )


def _header(proto: onnx.ModelProto) -> onnx.ModelProto:
    """This uses the model up. A cleared field frees nothing, so what is left is copied."""
    for bulk in (proto.functions, proto.training_info):
        del bulk[:]
    for key in set(proto.graph.DESCRIPTOR.fields_by_name) - {"name", "doc_string"}:
        proto.graph.ClearField(key)
    return onnx.ModelProto.FromString(proto.SerializeToString())
