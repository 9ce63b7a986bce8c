"""DLPack on the host. NumPy does the work, except that it knows no bfloat16, which so travels as uint16."""

import ctypes
from typing import Any

import numpy as np

from opdock._ir.types import Array, dtype_from_name

HOST_DEVICE = (1, 0)
_UNSIGNED, _BFLOAT = 1, 4


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Importer:
    """Stands between NumPy and a producer, or a bare capsule."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.is_bfloat = self.is_unversioned = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options) if hasattr(self._producer, "__dlpack__") else self._producer
        tensor, self.is_unversioned = _tensor(capsule), _name(capsule) == b"dltensor"
        if tensor.type_code == _BFLOAT:
            tensor.type_code, self.is_bfloat = _UNSIGNED, True
        return capsule


class _Writable:
    """NumPy makes an unversioned capsule's array read-only, since that form cannot say whether it is."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def from_dlpack(producer: Any) -> Array:
    """An array on the memory of another library's CPU tensor."""
    importer = _Importer(producer)
    array = np.from_dlpack(importer)
    if importer.is_unversioned:
        array = np.asarray(_Writable(array))
    return array.view(dtype_from_name("bfloat16")) if importer.is_bfloat else array


def to_dlpack(array: Array, **options: Any) -> Any:
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _tensor(capsule).type_code = _BFLOAT
    return capsule


def _tensor(capsule: Any) -> _Tensor:
    name = _name(capsule)
    if name == b"dltensor_versioned":
        return _VersionedTensor.from_address(_pointer(capsule, name)).tensor
    if name == b"dltensor":
        return _Tensor.from_address(_pointer(capsule, name))
    raise ValueError("it is not an unused DLPack capsule")
