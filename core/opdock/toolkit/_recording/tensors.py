"""Tensors while a run is recorded: strided views of buffers that have no address yet.

Transposes, slices and broadcasts only change a view. So does a layout: an image whose channels are last
in memory is an NCHW tensor with other strides.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from opdock._ir.types import Array, dtype_name
from opdock.toolkit._recording.sizes import all_coincide, coincide, sample


class Buffer:
    """Memory of `size` bytes. A constant has its contents in `array`, or already in the provider's own `handle`."""

    __slots__ = ("array", "handle", "place", "size")

    CONSTANT, TEMPORARY, FIRST_INPUT = 0, 1, 2
    """Values of `place`. A run's other inputs and then its outputs follow."""

    def __init__(self, size: int, place: int = TEMPORARY, array: Array | None = None) -> None:
        self.size, self.place, self.array = size, place, array
        self.handle: Any = None


def widened(array: Array) -> Array:
    """float16 is only a way to store values: kernels get them as float32."""
    return array.astype(np.float32) if array.dtype == np.float16 else array


@cache
def item_size(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """The strides of a tensor with no gaps, whose axes lie in `order` from the outermost."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if coincide(size, result[axis]):
                continue
            if coincide(result[axis], 1):
                result[axis] = size
            elif size != 1:
                raise ValueError(f"shapes {' and '.join(str(list(each)) for each in shapes)} do not broadcast")
    return tuple(result)


class Tensor:
    """`dtype` is a type's name. Strides count elements, and `start` counts bytes."""

    __slots__ = ("__weakref__", "buffer", "dtype", "shape", "start", "strides")

    def __init__(
        self, buffer: Buffer, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], start: int = 0
    ) -> None:
        self.buffer, self.dtype, self.shape, self.strides, self.start = buffer, dtype, shape, strides, start

    @classmethod
    def constant(cls, array: Array) -> Tensor:
        array = np.asarray(array, order="C")
        buffer = Buffer(array.nbytes, Buffer.CONSTANT, array)
        return cls(buffer, dtype_name(array.dtype), array.shape, dense_strides(array.shape))

    @classmethod
    def scalar(cls, number: float, dtype: str = "float32") -> Tensor:
        return cls.constant(np.array(number, dtype))

    @property
    def item_size(self) -> int:
        return item_size(self.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """The axes, from the outermost in memory."""
        return sorted(
            range(self.rank), key=lambda axis: (-abs(sample(self.strides[axis])), sample(self.shape[axis]) != 1)
        )

    @property
    def is_contiguous(self) -> bool:
        step = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides)):
            if not (coincide(stride, step) or coincide(size, 1)):
                return False
            step *= size
        return True

    @property
    def has_dense_rows(self) -> bool:
        return coincide(self.strides[-1], 1) or coincide(self.shape[-1], 1)

    def restrided(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> Tensor:
        start = self.start + skip * item_size(self.dtype)
        return Tensor(self.buffer, self.dtype, tuple(shape), tuple(strides), start)

    def permuted(self, axes: Sequence[int]) -> Tensor:
        return self.restrided([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def unpermuted(self, axes: Sequence[int]) -> Tensor:
        return self.permuted(sorted(range(len(axes)), key=axes.__getitem__))

    def transposed(self) -> Tensor:
        """With the last two axes exchanged. A vector stays as it is."""
        return self.permuted((*range(self.rank - 2), -1, -2)) if self.rank > 1 else self

    def with_axis(self, axis: int) -> Tensor:
        """With a new axis of size 1."""
        shape, strides = self.shape, self.strides
        return self.restrided((*shape[:axis], 1, *shape[axis:]), (*strides[:axis], 1, *strides[axis:]))

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> Tensor:
        """`count` positions of an axis. The step is a plain integer."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis] = count
        strides[axis] *= step if step == 1 or count > 1 else 1  # one that leads nowhere may be too large for a stride
        return self.restrided(shape, strides, 0 if coincide(count, 0) else start * self.strides[axis])

    def at(self, axis: int, index: int) -> Tensor:
        """The slice at one position, without that axis."""
        kept = [other for other in range(self.rank) if other != axis % self.rank]
        return self.sliced(axis, index, 1).permuted(kept)

    def broadcast_to(self, shape: tuple[int, ...]) -> Tensor:
        if all_coincide(shape, self.shape):
            return self
        added = len(shape) - self.rank
        strides = [0 if coincide(size, 1) else stride for size, stride in zip(self.shape, self.strides)]
        if added < 0 or not all(coincide(size, 1) or size == wanted for size, wanted in zip(self.shape, shape[added:])):
            raise ValueError(f"shape {list(self.shape)} does not broadcast to {list(shape)}")
        return self.restrided(shape, [0] * added + strides)

    def view(self, shape: Sequence[int]) -> Tensor | None:
        """The same elements in another shape, or None if that takes a copy."""
        if self.is_contiguous or not self.size:
            return self.restrided(shape, dense_strides(shape))
        sizes, (steps,) = coalesce(self.shape, [self.strides])
        strides, left, step = [], 1, 1
        for size in reversed(shape):
            if coincide(left, 1) and not coincide(size, 1):
                left, step = sizes.pop(), steps.pop()
            if not coincide(left % size, 0):
                return None
            strides.append(step)
            left, step = left // size, step * size
        return self.restrided(shape, strides[::-1])


def coalesce(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[list[int], list[list[int]]]:
    """Drop axes of size 1, and merge neighbours that every one of the tensors walks as one."""
    sizes: list[int] = []
    kept: list[int] = []
    for axis, size in enumerate(shape):
        if coincide(size, 1):
            continue
        if kept and all_coincide([each[kept[-1]] for each in strides], [each[axis] * size for each in strides]):
            sizes[-1] *= size
            kept[-1] = axis
        else:
            sizes.append(size)
            kept.append(axis)
    return sizes, [[each[axis] for axis in kept] for each in strides]
