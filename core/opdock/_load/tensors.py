"""Stored tensors, as arrays."""

import math
import re

import ml_dtypes
import numpy as np
import onnx

from opdock._ir.types import Array, DType, dtype_from_onnx, dtype_name
from opdock._load.external import ExternalData
from opdock._load.formats import LFS_POINTER
from opdock.errors import InvalidGraph

MAX_DENSIFIED_BYTES = 2 << 30
_SMALLEST_MAPPED = 1 << 16
"""Smaller external tensors are copied, so that a file is let go once its large ones are packed."""


def stored_tensors(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    """A graph's initializers by name, dense and sparse alike."""
    dense = {item.name: item for item in graph.initializer}
    return {**dense, **{item.values.name: item for item in graph.sparse_initializer}}


def read_tensor(proto: onnx.TensorProto | onnx.SparseTensorProto, external: ExternalData) -> Array:
    """A tensor's contents. Large external data is memory-mapped."""
    name = proto.values.name if isinstance(proto, onnx.SparseTensorProto) else proto.name
    try:
        if min(proto.dims, default=0) < 0:
            raise ValueError("a size is negative")
        if isinstance(proto, onnx.SparseTensorProto):
            return _densify(
                read_tensor(proto.values, external), read_tensor(proto.indices, external), tuple(proto.dims)
            )
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            return _external(proto, external)
        if proto.HasField("raw_data") and proto.data_type != onnx.TensorProto.STRING:
            return _from_bytes(np.frombuffer(proto.raw_data, np.uint8), proto)
        if _bits(dtype_from_onnx(proto.data_type)) in (2, 4):  # onnx would ignore a surplus
            return _from_bytes(np.array(proto.int32_data).astype(np.uint8), proto)
        return onnx.numpy_helper.to_array(proto)
    except (ValueError, TypeError, LookupError) as error:
        reason = str(error).rstrip(".")
        raise InvalidGraph(f"Tensor {name!r} of shape {list(proto.dims)} cannot be read: {reason}.") from None


def _bits(dtype: DType) -> int:
    """The bits that an element takes in a file, where those narrower than a byte are packed."""
    if dtype.itemsize > 1 or dtype.kind == "b":
        return 8 * dtype.itemsize
    return (ml_dtypes.iinfo if "int" in dtype_name(dtype) else ml_dtypes.finfo)(dtype).bits


def _stored_bytes(proto: onnx.TensorProto) -> int:
    return (math.prod(proto.dims) * _bits(dtype_from_onnx(proto.data_type)) + 7) // 8


def _from_bytes(data: Array, proto: onnx.TensorProto) -> Array:
    dtype, needed = dtype_from_onnx(proto.data_type), _stored_bytes(proto)
    if data.size != needed:
        raise ValueError(f"as {dtype_name(dtype)} it needs {needed:,} bytes, but it has {data.size:,}")
    if _bits(dtype) < 8:
        packed = onnx.TensorProto(data_type=proto.data_type, dims=proto.dims, raw_data=data.tobytes())
        return onnx.numpy_helper.to_array(packed)
    stored = data.view(dtype if np.little_endian else dtype.newbyteorder("<"))
    return np.require(stored, dtype, "A").reshape(tuple(proto.dims))


def _external(proto: onnx.TensorProto, external: ExternalData) -> Array:
    entries = {entry.key: entry.value for entry in proto.external_data}
    if not entries.get("location"):
        raise ValueError("its external data has no location")
    location = entries["location"]
    file = external.open(location, proto.name).array()
    start, length = int(entries.get("offset") or 0), int(entries.get("length") or 0) or _stored_bytes(proto)
    if re.match(LFS_POINTER, file[:64].tobytes()):
        raise ValueError(f"{location!r} is a Git LFS pointer. Fetch the file itself with `git lfs pull`")
    if not 0 <= start <= start + length <= file.size:
        raise ValueError(f"{location!r} is too short: it has {file.size:,} bytes, not {start:,} to {start + length:,}")
    data = file[start : start + length]
    return _from_bytes(data.copy() if length < _SMALLEST_MAPPED else data, proto)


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
