"""A partition as an ONNX model, for an engine that reads those."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opdock import _plugins
from opdock._contract.provider import Partition
from opdock._ir.catalog import Catalog
from opdock._ir.float16 import rounded_constant
from opdock._ir.graph import Graph, Value
from opdock._ir.types import Array, dtype_to_onnx, type_bits
from opdock._load.writer import Writer
from opdock._writing import Contents, write_files
from opdock.errors import InvalidArgument, NotImplemented
from opdock.toolkit._opsets import at_one_opset

_LARGEST_INLINE = 2_000_000_000
"""Bytes of weights. Protobuf holds 2 GiB."""
_SMALLEST_EXTERNAL, _ALIGNMENT = 1024, 4096


def to_onnx(
    partition: Partition, path: str | os.PathLike[str] | None = None, *, opset: int | None = None
) -> onnx.ModelProto:
    """A model whose inputs and outputs are the partition's, in their order. Call it while you compile or load.

    Args:
        path: a file to save the model in as well. Weights of more than 2 GB need it, and go into "PATH.data".
        opset: that of the standard domain. By default it is the lowest that has every node's operator.
    """
    catalog = _plugins.installed().catalog
    _check_whole(partition)
    graph, opset = at_one_opset(_with_bodies(partition), opset, catalog)
    constants = {
        value: contents for value in graph.constants() if (contents := rounded_constant(value).const) is not None
    }
    external: dict[Value, Array] = {}
    if (size := sum(contents.nbytes for contents in constants.values())) > _LARGEST_INLINE:
        if path is None:
            raise InvalidArgument(
                f"The weights take {size:,} bytes, so they must be external data. Give to_onnx a path."
            )
        external = {
            value: x for value, x in constants.items() if x.nbytes >= _SMALLEST_EXTERNAL and not x.dtype.hasobject
        }
    writer = Writer()
    proto = writer.graph(replace(graph, inputs=[*graph.inputs, *external]))  # it writes no contents for an input
    del proto.input[len(graph.inputs) :]
    _name_nodes_apart(proto, set())
    imports = [helper.make_opsetid(*pair) for pair in {"": opset, **_other_opsets(graph, catalog)}.items()]
    ir_version = max(helper.find_min_ir_version_for(imports, ignore_unknown=True), 4)  # then weights need be no inputs
    model = helper.make_model(proto, opset_imports=imports, ir_version=ir_version, producer_name="opdock")
    if path is not None:
        _save(model, Path(path), {writer.name(value): contents for value, contents in external.items()})
    return model


def _check_whole(partition: Partition) -> None:
    defined = {*partition.inputs, *partition.constants(), *partition.producers()}
    for node in partition.nodes:
        if not defined.issuperset(node.operands):
            raise InvalidArgument(f"The constants of {node} are gone. Call to_onnx before `compile` returns.")


def _with_bodies(partition: Partition) -> Graph:
    """Control flow has the nodes that the provider accepted, which may be the expansions of the model's."""
    nodes = []
    for node in partition.nodes:
        bodies = {name: _with_bodies(body) for name, body in partition.bodies.get(node, {}).items()}
        nodes.append(replace(node, attributes=node.attributes | bodies))
    return Graph(partition.inputs, nodes, partition.outputs, partition.name)


def _other_opsets(graph: Graph, catalog: Catalog) -> dict[str, int]:
    nodes = sorted((node for node in graph.walk() if node.domain), key=lambda node: node.version)
    opsets = {node.domain: node.version for node in nodes}
    for node in nodes:
        if (
            opsets[node.domain] != node.version
            and catalog.find(node.domain, node.op_type, opsets[node.domain]) is not node.schema
        ):
            raise NotImplemented(f"The {node} cannot be written at opset {opsets[node.domain]} of its domain.")
    return opsets


def _name_nodes_apart(graph: onnx.GraphProto, taken: set[str]) -> None:
    for node in graph.node:
        while node.name in taken:
            node.name += f".{len(taken)}"
        taken.add(node.name)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _name_nodes_apart(attribute.g, taken)


def _save(model: onnx.ModelProto, path: Path, external: Mapping[str, Array]) -> None:
    """External weights go from their arrays to the file, and never through protobuf."""
    data, placed, end = path.with_name(f"{path.name}.data"), {}, 0
    for name, contents in external.items():
        length = -(-contents.size * type_bits(contents.dtype) // 8)
        tensor = model.graph.initializer.add(name=name, data_type=dtype_to_onnx(contents.dtype), dims=contents.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": data.name, "offset": end, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        placed[end] = contents
        end += length + -length % _ALIGNMENT
    files: dict[Path, Contents] = {data: partial(_write_weights, placed)} if placed else {}
    write_files({**files, path: model.SerializeToString()})


def _write_weights(placed: Mapping[int, Array], file: BinaryIO) -> None:
    for offset, contents in placed.items():
        file.seek(offset)
        is_packed = type_bits(contents.dtype) < 8
        file.write(numpy_helper.from_array(contents).raw_data if is_packed else np.ravel(contents).view(np.uint8).data)
