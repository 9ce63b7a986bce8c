"""The files that a model consists of."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

import onnx


def model_files(path: Path, model: onnx.ModelProto) -> dict[Path, str]:
    """The model's file and those of its external data, each with words for what it is."""
    return {**{path.parent / each: "the model's external data" for each in data_locations(model)}, path: "the model"}


def data_locations(model: onnx.ModelProto) -> set[str]:
    tensors = [*_of_graph(model.graph), *_of_nodes(node for function in model.functions for node in function.node)]
    entries = (entry for tensor in tensors for entry in tensor.external_data if entry.key == "location")
    return {PureWindowsPath(os.fsdecode(entry.value)).as_posix() for entry in entries}


def _of_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
    yield from _of_nodes(graph.node)


def _of_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from _of_graph(attribute.g)
        elif attribute.HasField("t"):
            yield attribute.t
        elif attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
