"""Changing the element type."""

import numpy as np

from opdock.plugin import Array, dtype_from_onnx, dtype_name
from opdock.toolkit import type_bits
from opdock_numpy.conversion import convert
from opdock_numpy.registry import kernel


@kernel("Cast", since=6)
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return convert(x, dtype_from_onnx(to), saturate=bool(saturate), round_mode=round_mode)


@kernel("Cast", until=5)
def cast_to_named_type(x: Array, *, to: str) -> Array:
    import onnx  # it is slow to import, and such old models are rare

    return cast(x, to=onnx.TensorProto.DataType.Value(to.upper()))


@kernel("CastLike")
def cast_like(x: Array, target: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return convert(x, target.dtype, saturate=bool(saturate), round_mode=round_mode)


@kernel("BitCast")
def bit_cast(x: Array, *, to: int) -> Array:
    dtype, bits = dtype_from_onnx(to), type_bits(x.dtype)
    if type_bits(dtype) != bits:
        raise ValueError(f"{dtype_name(x.dtype)} has {bits} bits, but {dtype_name(dtype)} has {type_bits(dtype)}")
    if x.dtype == bool:
        x = x.astype(np.uint8)  # any byte but 0 becomes 1
    elif bits < 8:  # the rest of each element's byte is not defined
        x = np.asarray(x.view(np.uint8) & (2**bits - 1))
    return x.view(dtype)
