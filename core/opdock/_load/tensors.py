"""Stored tensors, as arrays."""

import math
from pathlib import Path

import numpy as np
import onnx

from opdock._ir.types import Array, dtype_from_onnx
from opdock.errors import InvalidGraph


def read_tensor(proto: onnx.TensorProto | onnx.SparseTensorProto, folder: Path | None) -> Array:
    """A tensor's contents. External data is looked for in `folder`, and is memory-mapped."""
    if isinstance(proto, onnx.SparseTensorProto):
        return _densify(read_tensor(proto.values, folder), read_tensor(proto.indices, folder), tuple(proto.dims))
    try:
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            return _map_external(proto, folder)
        return onnx.numpy_helper.to_array(proto)
    except (ValueError, TypeError, KeyError) as error:
        raise InvalidGraph(f"Tensor {proto.name!r} of shape {list(proto.dims)} cannot be read: {error}.") from None


def _densify(values: Array, indices: Array, shape: tuple[int, ...]) -> Array:
    dense = np.full(shape, "" if values.dtype == object else 0, values.dtype)
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


def _map_external(proto: onnx.TensorProto, folder: Path | None) -> Array:
    entries = {entry.key: entry.value for entry in proto.external_data}
    if folder is None:
        raise InvalidGraph(f"Tensor {proto.name!r} has external data, so the model must be opened by its path.")
    dtype, count = dtype_from_onnx(proto.data_type), math.prod(proto.dims)
    mapped = np.memmap(folder / entries["location"], dtype, "r", int(entries.get("offset", 0)), (count,))
    return np.asarray(mapped).reshape(proto.dims)
