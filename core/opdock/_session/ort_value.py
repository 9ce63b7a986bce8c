"""A value that may stay on a device between runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock._contract.device import HOST, Device, DeviceTensor, move
from opdock._ir.types import Array, DType, TensorType, dtype_from_onnx, dtype_to_onnx
from opdock._session import dlpack
from opdock._session.arguments import instance, rows, sizes, wrong_type
from opdock._session.hardware import OrtMemoryInfo
from opdock._session.metadata import type_string
from opdock._session.packed import Packed, is_narrow, stored_bytes, unpacked
from opdock._session.providers import find_device
from opdock.errors import Fail, InvalidArgument, OpdockError

Tensor = Array | DeviceTensor | Packed


class OrtValue:
    """A tensor on the host or on a device, or a sequence, a map or an empty optional.

    A `device_type` is "cpu", or the name of a provider or of its device.
    """

    def __init__(self, contents: Any, type_name: str = "") -> None:
        self._contents = contents
        self._type_name = type_name

    @classmethod
    def ortvalue_from_numpy(
        cls, array: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """On the host it shares the array's memory. On a device it is a copy."""
        return cls(find_device(device_type, device_id).upload(host_tensor(array, "The array")))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        """The array's memory, read as an ONNX type of the same width: uint16 as bfloat16, say.

        Elements that are narrower than a byte are packed, as in a file. The array still gives their shape.
        """
        dtype = element_dtype(onnx_element_type)
        if dtype.itemsize != instance(data, np.ndarray, "The data").itemsize or dtype.hasobject or data.dtype.hasobject:
            raise InvalidArgument(f"The memory of a {data.dtype} array cannot be read as {dtype}.")
        if is_narrow(dtype) and data.dtype != dtype:
            memory = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
            return cls(Packed(memory[: stored_bytes(data.shape, dtype)], data.shape, dtype))
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: Any = None,
    ) -> OrtValue:
        """A tensor with any contents. `element_type` is NumPy's, or a `TensorProto.DataType`."""
        if memory_info is not None:
            device_type, device_id = instance(memory_info, OrtMemoryInfo, "memory_info").name, memory_info.device_id
        return cls(allocate(find_device(device_type, device_id), shape, element_type))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """Share the memory of another library's CPU tensor."""
        return cls(import_tensor(data))

    def numpy(self) -> Any:
        """The contents on the host: the same memory if they are there, or else a copy once the device is done."""
        return move(unpacked(self._contents), HOST)

    def update_inplace(self, data: Any) -> None:
        """Overwrite the tensor with an array or an OrtValue of the same type and shape."""
        source = data._tensor if isinstance(data, OrtValue) else host_tensor(data, "The data")
        check_fits(source, self._tensor, "The data")
        overwrite(self._tensor, source)

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        """Such as "tensor(float)"."""
        return type_string(TensorType(self._tensor.dtype)) if self.is_tensor() else self._type_name

    def element_type(self) -> int:
        """The `TensorProto.DataType` of a tensor, or of a sequence's tensors."""
        return dtype_to_onnx(
            (self._contents[0] if self.is_tensor_sequence() and self._contents else self._tensor).dtype
        )

    def device_name(self) -> str:
        return self._contents.device.name if isinstance(self._contents, DeviceTensor) else "cpu"

    def tensor_size_in_bytes(self) -> int:
        return stored_bytes(tuple(self._tensor.shape), self._tensor.dtype)

    def data_ptr(self) -> int:
        """The address of a host tensor's elements, in row-major order.

        An array that is strided, or whose elements are narrower than a byte, is first replaced by a packed copy.
        """
        if not isinstance(self._tensor, Packed):
            array = self._host_array("has no address")
            self._contents = Packed.of(array) if is_narrow(array.dtype) else np.require(array, requirements="C")
        return (self._contents.memory if isinstance(self._contents, Packed) else self._contents).ctypes.data

    def has_value(self) -> bool:
        return self._contents is not None

    def is_tensor(self) -> bool:
        return is_tensor(self._contents)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._contents, list) and all(map(is_tensor, self._contents))

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.to_dlpack(self._host_array("cannot be shared through DLPack"), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        self._host_array("cannot be shared through DLPack")
        return dlpack.HOST_DEVICE

    def __repr__(self) -> str:
        return f"OrtValue({tensor_type(self._contents) if self.is_tensor() else self._type_name}, {self.device_name()})"

    def _get_c_value(self) -> OrtValue:
        """onnxruntime wraps a native value, which libraries reach through this or `_ortvalue`."""
        return self

    _ortvalue = property(_get_c_value)

    @property
    def _tensor(self) -> Tensor:
        if not self.is_tensor():
            raise InvalidArgument(f"This OrtValue is not a tensor, but {self._type_name or 'empty'}.")
        return self._contents

    def _host_array(self, otherwise: str) -> Array:
        if isinstance(self._tensor, DeviceTensor):
            raise InvalidArgument(f"A tensor on {self.device_name()} {otherwise}. Copy it to the host with .numpy().")
        return unpacked(self._tensor)


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: Any = None) -> None:
    """Copy each value into its counterpart, which may be on another device."""
    for source, target in rows(src=src, dst=dst):
        instance(target, OrtValue, "Each of dst").update_inplace(source)


def is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray | DeviceTensor | Packed)


def tensor_type(tensor: Tensor) -> TensorType:
    return TensorType(tensor.dtype, tuple(tensor.shape))


def device_of(tensor: Tensor) -> Device:
    return tensor.device if isinstance(tensor, DeviceTensor) else HOST


def element_dtype(element_type: Any) -> DType:
    """From NumPy's type, or a `TensorProto.DataType`."""
    try:
        if isinstance(element_type, int | np.integer):
            return dtype_from_onnx(int(element_type))
        dtype = np.dtype(object if np.dtype(element_type).kind == "U" else element_type)
        dtype_to_onnx(dtype)
    except (TypeError, ValueError, LookupError, SyntaxError, OpdockError):
        raise InvalidArgument(f"{element_type!r} is not an element type of ONNX.") from None
    return dtype


def allocate(device: Device, shape: Sequence[int], element_type: Any) -> Array | DeviceTensor:
    kind = TensorType(element_dtype(element_type), numbers := sizes(shape))
    try:
        return device.allocate(numbers, kind.dtype)
    except (MemoryError, ValueError) as error:
        raise Fail(f"A tensor {kind} cannot be allocated: {error}") from None


def host_tensor(value: Any, subject: str) -> Array:
    """An array with an element type of ONNX. Where it can, it shares the value's memory."""
    try:
        array = np.asarray(value)
        dtype = element_dtype(object if array.dtype.kind in "UST" else array.dtype.newbyteorder("="))
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"{subject} is not a tensor: {error}") from None
    if array.dtype.hasobject and not isinstance(value, np.ndarray | OrtValue):
        raise wrong_type(subject, "an array of numbers or of strings", value)
    return array.astype(dtype, copy=False)


def import_tensor(source: Any, subject: str = "The tensor") -> Array:
    try:
        return dlpack.from_dlpack(source)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        reason = str(error).rstrip(".")
        raise InvalidArgument(f"{subject} cannot be read through DLPack as a CPU tensor: {reason}.") from error


def check_fits(source: Any, target: Tensor, subject: str) -> None:
    """Refuse to write `source` into `target` unless they agree. The shapes () and (1,) stand in for each other."""
    if not is_tensor(source):
        raise InvalidArgument(f"{subject} is not a tensor, so it cannot be written into a buffer.")
    if source.dtype != target.dtype or (tuple(source.shape) or (1,)) != (tuple(target.shape) or (1,)):
        raise InvalidArgument(f"{subject} is {tensor_type(source)}, but its buffer is {tensor_type(target)}.")
    memory = target.memory if isinstance(target, Packed) else target
    if isinstance(memory, np.ndarray) and not memory.flags.writeable:
        raise InvalidArgument(f"{subject} cannot be written, because its buffer is read-only.")


def overwrite(target: Tensor, source: Tensor) -> None:
    device = device_of(target)
    moved = move(unpacked(source), device)
    if isinstance(target, Packed):
        target.write(moved)
    else:
        device.copy(moved, target)


def copy_of(value: Any) -> Any:
    """A value in memory of its own, on the same device. A sequence or a map is copied item by item."""
    if isinstance(value, DeviceTensor):
        copy = value.device.allocate(tuple(value.shape), value.dtype)
        overwrite(copy, value)
        return copy
    if isinstance(value, list):
        return list(map(copy_of, value))
    if isinstance(value, dict):
        return {key: copy_of(item) for key, item in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else value
