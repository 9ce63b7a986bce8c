"""The types of values, and their names. onnx and ml_dtypes take a second to import, so NumPy's types need neither."""

from __future__ import annotations

import importlib
import math
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias, final

import numpy as np

from opdock._interrupts import uninterrupted
from opdock.errors import InvalidGraph

if TYPE_CHECKING:
    import onnx

Array: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Dim: TypeAlias = int | str | None
"""A size, a symbol (equal symbols are equal sizes in any one run), or None for unknown."""
Shape: TypeAlias = tuple[Dim, ...]


@final
@dataclass(frozen=True, slots=True)
class TensorType:
    """A tensor. Strings have dtype `object`, and the shape is None when even the rank is unknown."""

    dtype: DType
    shape: Shape | None = None

    @property
    def name(self) -> str:
        return dtype_name(self.dtype)

    def __str__(self) -> str:
        if self.shape is None:
            return self.name
        return f"{self.name}[{','.join('?' if dim is None else str(dim) for dim in self.shape)}]"


@final
@dataclass(frozen=True, slots=True)
class SequenceType:
    """A list at run time."""

    element: ValueType

    @property
    def name(self) -> str:
        return f"seq({self.element.name})"

    def __str__(self) -> str:
        return self.name


@final
@dataclass(frozen=True, slots=True)
class OptionalType:
    """The element itself at run time, or None."""

    element: ValueType

    @property
    def name(self) -> str:
        return f"optional({self.element.name})"

    def __str__(self) -> str:
        return self.name


@final
@dataclass(frozen=True, slots=True)
class MapType:
    """A dict at run time."""

    key: DType
    element: ValueType

    @property
    def name(self) -> str:
        return f"map({dtype_name(self.key)},{self.element.name})"

    def __str__(self) -> str:
        return self.name


ValueType: TypeAlias = TensorType | SequenceType | OptionalType | MapType


@cache
def dtype_name(dtype: DType) -> str:
    """NumPy's name for an element type, or "string"."""
    return "string" if dtype.kind in "OUS" else dtype.name


_NUMPY_NAMES = (
    "float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64 complex64 complex128"
)
_NUMPY_TYPES = dict(enumerate(map(np.dtype, _NUMPY_NAMES.split()), 1))
"""By their `TensorProto.DataType`."""
_NUMPY_CODES = {dtype: code for code, dtype in _NUMPY_TYPES.items()}
_ONNX_NAMES = {"float32": "float", "float64": "double"}


@cache
def dtype_from_onnx(code: int) -> DType:
    """The element type for a `TensorProto.DataType`, such as Cast's `to`."""
    if code in _NUMPY_TYPES:
        return _NUMPY_TYPES[code]
    try:
        return np.dtype(_imported("onnx").helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise InvalidGraph(f"{code} is not an ONNX element type.") from None


@cache
def dtype_to_onnx(dtype: DType) -> int:
    """The `TensorProto.DataType` for an element type."""
    return _NUMPY_CODES.get(dtype) or _imported("onnx").helper.np_dtype_to_tensor_dtype(dtype)


def onnx_type_name(dtype: DType) -> str:
    """As in "tensor(float)"."""
    if dtype in _NUMPY_CODES:
        return _ONNX_NAMES.get(dtype.name, dtype_name(dtype))
    return _imported("onnx").TensorProto.DataType.Name(dtype_to_onnx(dtype)).lower()


@cache
def dtype_from_name(name: str) -> DType:
    if name != "string" and name not in np.sctypeDict:
        _imported("ml_dtypes")
    return np.dtype(object if name == "string" else name)


@uninterrupted()
def _imported(module: str) -> Any:
    return importlib.import_module(module)


def is_float(dtype: DType) -> bool:
    """Whether this is a real floating-point type. NumPy's `kind` does not say so of those from ml_dtypes."""
    return "float" in dtype_name(dtype)


def is_narrow_float(dtype: DType) -> bool:
    """Whether this is a floating-point type of fewer than 32 bits."""
    return dtype.itemsize < 4 and is_float(dtype)


def type_bits(dtype: DType) -> int:
    """The width of an element. One that is narrower than a byte is packed in a file, and not in an array."""
    if dtype.itemsize > 1 or dtype in _NUMPY_CODES:
        return 8 * dtype.itemsize
    ml_dtypes = _imported("ml_dtypes")
    return (ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits


def in_numpy_types(array: Array) -> Array:
    """The same elements, widened if their type is one that only ml_dtypes has."""
    if array.dtype.type.__module__ != "ml_dtypes":
        return array
    return array.astype(np.float32 if is_float(array.dtype) else np.int8)


def known_sizes(kind: TensorType) -> tuple[int, ...]:
    return tuple(dim for dim in kind.shape or () if isinstance(dim, int))


def byte_count(kind: TensorType) -> int:
    """A size that is unknown counts as 1."""
    return kind.dtype.itemsize * math.prod(known_sizes(kind))


def without_shape(kind: ValueType) -> ValueType:
    if isinstance(kind, TensorType):
        return TensorType(kind.dtype)
    if isinstance(kind, MapType):
        return MapType(kind.key, without_shape(kind.element))
    return type(kind)(without_shape(kind.element))


def type_from_proto(proto: onnx.TypeProto) -> ValueType | None:
    match proto.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type" as field:
            tensor = getattr(proto, field)
            if not tensor.elem_type:
                return None
            shape = tuple(map(_dim_from_proto, tensor.shape.dim)) if tensor.HasField("shape") else None
            return TensorType(dtype_from_onnx(tensor.elem_type), shape)
        case "sequence_type":
            element = type_from_proto(proto.sequence_type.elem_type)
            return element and SequenceType(element)
        case "optional_type":
            element = type_from_proto(proto.optional_type.elem_type)
            return element and OptionalType(element)
        case "map_type":
            element = type_from_proto(proto.map_type.value_type)
            return element and MapType(dtype_from_onnx(proto.map_type.key_type), element)
    return None


def _dim_from_proto(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None  # exporters write -1 for "any"
    return dim.dim_param or None


def type_to_proto(kind: ValueType) -> onnx.TypeProto:
    helper = _imported("onnx").helper
    if isinstance(kind, TensorType):
        return helper.make_tensor_type_proto(dtype_to_onnx(kind.dtype), kind.shape)
    element = type_to_proto(kind.element)
    if isinstance(kind, SequenceType):
        return helper.make_sequence_type_proto(element)
    if isinstance(kind, OptionalType):
        return helper.make_optional_type_proto(element)
    return helper.make_map_type_proto(dtype_to_onnx(kind.key), element)
