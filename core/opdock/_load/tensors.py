"""Stored tensors, as arrays."""

import contextlib
import math
import os
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import onnx

from opdock._ir.types import Array, dtype_from_onnx, dtype_name, type_bits
from opdock._load.external import ExternalData, Place
from opdock._load.outline import position_of
from opdock._load.private_copy import SMALLEST_SHARED
from opdock.errors import InvalidGraph

MAX_DENSIFIED_BYTES = 2 << 30


def stored_tensors(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    """A graph's initializers by name, dense and sparse alike."""
    dense = {item.name: item for item in graph.initializer}
    return {**dense, **{item.values.name: item for item in graph.sparse_initializer}}


def external_places(model: onnx.ModelProto, replaced: Collection[str] = ()) -> dict[Place, str]:
    """Where the model's external data is, and whose. The main graph's `replaced` initializers need none."""
    places = {}
    for tensor in _external_tensors(model, replaced):
        with _reading(tensor):
            places[_place(tensor)] = tensor.name
    return places


def external_locations(model: onnx.ModelProto) -> set[str]:
    """The names of the model's data files."""
    entries = (entry for tensor in _external_tensors(model, ()) for entry in tensor.external_data)
    return {os.path.normpath(entry.value) for entry in entries if entry.key == "location"}


def read_tensor(proto: onnx.TensorProto | onnx.SparseTensorProto, external: ExternalData) -> Array:
    """A tensor's contents. A large one is a view of the bytes that `external` keeps."""
    with _reading(proto):
        if isinstance(proto, onnx.SparseTensorProto):
            return _densify(
                read_tensor(proto.values, external), read_tensor(proto.indices, external), tuple(proto.dims)
            )
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            data = external.read(_place(proto), proto.name)
            return _from_bytes(data.copy() if data.size < SMALLEST_SHARED else data, proto)
        if proto.HasField("raw_data") and proto.data_type != onnx.TensorProto.STRING:
            if proto.external_data and (position := position_of(proto)) is not None:
                return _from_bytes(external.model_parts[position].array(), proto)
            return _from_bytes(np.frombuffer(proto.raw_data, np.uint8), proto)
        if type_bits(dtype_from_onnx(proto.data_type)) in (2, 4):  # onnx would ignore a surplus
            return _from_bytes(np.array(proto.int32_data).astype(np.uint8), proto)
        return onnx.numpy_helper.to_array(proto)


@contextlib.contextmanager
def _reading(proto: onnx.TensorProto | onnx.SparseTensorProto) -> Iterator[None]:
    try:
        if min(proto.dims, default=0) < 0:
            raise ValueError("a size is negative")
        yield
    except (ValueError, TypeError, LookupError) as error:
        name = proto.values.name if isinstance(proto, onnx.SparseTensorProto) else proto.name
        reason = str(error).rstrip(".")
        raise InvalidGraph(f"Tensor {name!r} of shape {list(proto.dims)} cannot be read: {reason}.") from None


def _external_tensors(model: onnx.ModelProto, replaced: Collection[str]) -> Iterator[onnx.TensorProto]:
    tensors = [tensor for name, tensor in stored_tensors(model.graph).items() if name not in replaced]
    tensors += _attribute_tensors(item for node in model.graph.node for item in node.attribute)
    for function in model.functions:
        tensors += _attribute_tensors(item for node in function.node for item in node.attribute)
        tensors += _attribute_tensors(function.attribute_proto)
    for tensor in tensors:
        parts = (tensor.values, tensor.indices) if isinstance(tensor, onnx.SparseTensorProto) else (tensor,)
        yield from (part for part in parts if part.data_location == onnx.TensorProto.EXTERNAL)


def _attribute_tensors(
    attributes: Iterable[onnx.AttributeProto],
) -> Iterator[onnx.TensorProto | onnx.SparseTensorProto]:
    for item in attributes:
        match item.type:
            case onnx.AttributeProto.TENSOR:
                yield item.t
            case onnx.AttributeProto.SPARSE_TENSOR:
                yield item.sparse_tensor
            case onnx.AttributeProto.TENSORS | onnx.AttributeProto.SPARSE_TENSORS:
                yield from item.tensors
                yield from item.sparse_tensors
            case onnx.AttributeProto.GRAPH:
                yield from stored_tensors(item.g).values()
                yield from _attribute_tensors(inner for node in item.g.node for inner in node.attribute)


def _stored_bytes(proto: onnx.TensorProto) -> int:
    return (math.prod(proto.dims) * type_bits(dtype_from_onnx(proto.data_type)) + 7) // 8


def _check_size(size: int, proto: onnx.TensorProto) -> None:
    if size != (needed := _stored_bytes(proto)):
        kind = dtype_name(dtype_from_onnx(proto.data_type))
        raise ValueError(f"as {kind} it needs {needed:,} bytes, but it has {size:,}")


def _from_bytes(data: Array, proto: onnx.TensorProto) -> Array:
    _check_size(data.size, proto)
    dtype = dtype_from_onnx(proto.data_type)
    if type_bits(dtype) < 8:
        packed = onnx.TensorProto(data_type=proto.data_type, dims=proto.dims, raw_data=data.tobytes())
        return onnx.numpy_helper.to_array(packed)
    stored = data.view(dtype if np.little_endian else dtype.newbyteorder("<"))
    return np.require(stored, dtype, "A").reshape(tuple(proto.dims))


def _place(proto: onnx.TensorProto) -> Place:
    entries = {entry.key: entry.value for entry in proto.external_data}
    if not entries.get("location"):
        raise ValueError("its external data has no location")
    length = int(entries.get("length") or 0) or _stored_bytes(proto)
    _check_size(length, proto)
    return Place(os.path.normpath(entries["location"]), int(entries.get("offset") or 0), length)


def _densify(values: Array, indices: Array, shape: tuple[int, ...]) -> Array:
    if math.prod(shape) * values.itemsize > MAX_DENSIFIED_BYTES:
        raise ValueError(f"it is sparse, and would take more than {MAX_DENSIFIED_BYTES >> 30} GiB when dense")
    if indices.shape not in ((values.size,), (values.size, len(shape))) or (indices < 0).any():
        raise ValueError("its indices are negative, or do not match its values")
    dense = np.full(shape, "", object) if values.dtype == object else np.zeros(shape, values.dtype)
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense
