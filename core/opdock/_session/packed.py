"""Raw memory whose elements are narrower than a byte. ONNX packs them, where an array gives each a byte."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from opdock._interrupts import uninterrupted
from opdock._ir.types import Array, DType, dtype_to_onnx, type_bits


def is_narrow(dtype: DType) -> bool:
    return dtype.itemsize == 1 and type_bits(dtype) < 8


def stored_bytes(shape: tuple[int, ...], dtype: DType) -> int:
    return (math.prod(shape) * type_bits(dtype) + 7) // 8


@dataclass(frozen=True, eq=False)
class Packed:
    """A host tensor in memory that someone else may change, so each read unpacks it anew."""

    memory: Array
    shape: tuple[int, ...]
    dtype: DType

    @classmethod
    def of(cls, array: Array) -> Self:
        packed = cls(np.empty(stored_bytes(array.shape, array.dtype), np.uint8), array.shape, array.dtype)
        packed.write(array)
        return packed

    def write(self, array: Array) -> None:
        with uninterrupted():
            from onnx import numpy_helper

        self.memory[:] = np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8)

    def __array__(self, *_: Any, **__: Any) -> Array:
        with uninterrupted():
            from onnx import TensorProto, numpy_helper

        stored = TensorProto(data_type=dtype_to_onnx(self.dtype), dims=self.shape, raw_data=self.memory.tobytes())
        return numpy_helper.to_array(stored)


def unpacked(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Packed) else value
