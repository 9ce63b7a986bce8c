"""Tensors made from a description."""

import math
from collections.abc import Sequence

import numpy as np

from opdock.plugin import Array, DType, dtype_from_onnx
from opdock.toolkit import integers, normalize_axis
from opdock_numpy.arguments import resized, scalar
from opdock_numpy.registry import arithmetic, kernel
from opdock_numpy.type_groups import FLOATS, INTEGERS


def zeros(shape: Sequence[int], dtype: DType) -> Array:
    """Filled with 0, False or the empty string."""
    return np.full(shape, "", dtype) if dtype.kind == "O" else np.zeros(shape, dtype)


@kernel("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    if value is None:
        return np.zeros(integers(shape), np.float32)
    return np.full(integers(shape), scalar(value, "value"), value.dtype)


@kernel("EyeLike")
def eye_like(x: Array, *, k: int, dtype: int | None = None) -> Array:
    if x.ndim != 2:
        raise ValueError("the input must be a matrix")
    return np.eye(x.shape[0], x.shape[1], k, x.dtype if dtype is None else dtype_from_onnx(dtype))


@kernel("Range", types={"T": INTEGERS})
def integer_range(start: Array, limit: Array, delta: Array) -> Array:
    count = len(range(*(int(bound) for bound in _range_bounds(start, limit, delta))))
    return np.arange(count, dtype=np.int64) * delta.item() + start.item()


@arithmetic("Range", types={"T": FLOATS})
def float_range(start: Array, limit: Array, delta: Array) -> Array:
    start, limit, delta = _range_bounds(start, limit, delta)
    count = math.ceil(float(limit - start) / float(delta))
    return np.arange(max(count, 0), dtype=np.float64) * delta + start


def _range_bounds(start: Array, limit: Array, delta: Array) -> tuple[Array, Array, Array]:
    if scalar(delta, "delta") == 0:
        raise ValueError("delta cannot be 0")
    return scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")


@kernel("OneHot", since=11)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    classes = indices.astype(np.int64)
    from_front = np.where(indices <= -1, classes + int(scalar(depth, "depth")), classes)
    return one_hot_from_front(from_front, depth, values, axis=axis)


@kernel("OneHot", until=10)
def one_hot_from_front(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    """Before opset 11, a negative index is out of range."""
    count, axis = int(scalar(depth, "depth")), normalize_axis(axis, indices.ndim + 1)
    if count < 0 or values.size != 2:
        raise ValueError("depth cannot be negative, and values must be [off, on]")
    classes = np.arange(count).reshape(resized((1,) * (indices.ndim + 1), axis, count))
    is_on = np.expand_dims(indices.astype(np.int64), axis) == classes
    return np.where(is_on, values.reshape(2)[1:], values.reshape(2)[:1])
