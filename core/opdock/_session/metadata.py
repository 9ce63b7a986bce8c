"""What a session says about its model, in onnxruntime's terms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from opdock._ir.graph import Graph
from opdock._ir.types import Dim, MapType, OptionalType, SequenceType, TensorType, ValueType, onnx_type_name

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class NodeArg:
    """An input or an output."""

    name: str
    type: str
    """Such as "tensor(float)" or "seq(map(int64,tensor(float)))"."""
    shape: list[Dim]
    """Sizes, names and None. It is empty for a scalar, and also where the rank is unknown."""

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def node_arg(name: str, kind: ValueType | None) -> NodeArg:
    tensor = kind.element if isinstance(kind, OptionalType) else kind
    shape = tensor.shape if isinstance(tensor, TensorType) else None
    return NodeArg(name, type_string(kind) if kind else "", list(shape or ()))


def type_string(kind: ValueType) -> str:
    if isinstance(kind, TensorType):
        return f"tensor({onnx_type_name(kind.dtype)})"
    if isinstance(kind, MapType):
        return f"map({onnx_type_name(kind.key)},{type_string(kind.element)})"
    return f"{'seq' if isinstance(kind, SequenceType) else 'optional'}({type_string(kind.element)})"


def model_metadata(header: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=header.producer_name,
        graph_name=header.graph.name,
        domain=header.domain,
        description=header.doc_string,
        graph_description=header.graph.doc_string,
        version=header.model_version if header.HasField("model_version") else 2**63 - 1,
        custom_metadata_map={entry.key: entry.value for entry in header.metadata_props},
    )


def output_types(graph: Graph) -> list[ValueType | None]:
    """An inferred graph's output types: what inference found, with the file's names for the sizes that vary."""
    names: dict[Dim, Dim] = {}
    for value, declared in zip(graph.inputs, graph.declared_inputs):
        names.update(zip(value.shape or (), getattr(declared, "shape", None) or ()))
    types: list[ValueType | None] = []
    for value, declared in zip(graph.outputs, graph.declared_outputs):
        if value.dtype is None or value.shape is None or isinstance(declared, OptionalType):
            types.append(declared or value.type)
            continue
        stated = getattr(declared, "shape", None)
        if stated is None or len(stated) != len(value.shape):
            stated = (None,) * len(value.shape)
        shape = [dim if isinstance(dim, int) else own or names.get(dim) for dim, own in zip(value.shape, stated)]
        types.append(TensorType(value.dtype, tuple(shape)))
    return types
