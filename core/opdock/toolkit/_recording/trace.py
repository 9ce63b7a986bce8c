"""What operators record into: the primitives, and larger steps that a provider may have a kernel of its own for."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal

import numpy as np

from opdock._ir.geometry import Window
from opdock._ir.types import Array
from opdock.toolkit._recording.epilogues import Epilogue, Output, same
from opdock.toolkit._recording.expressions import Element
from opdock.toolkit._recording.primitives import Primitives
from opdock.toolkit._recording.size_arrays import SizeArray
from opdock.toolkit._recording.sizes import are_known, maximum, minimum
from opdock.toolkit._recording.tensors import Tensor, broadcast_shapes, dense_strides, widened

Normalization = Literal["softmax", "log_softmax", "layer_norm", "rms_norm"]
_LONGEST_TABLE = 1 << 16


class Trace(Primitives):
    """Each method here is written over the primitives. Override one where a single kernel is faster."""

    def matrices(self, b: Tensor, /) -> Any:
        """[..., depth, columns] as `multiply` takes it. `WeightStore.matrices` does the same for a constant."""
        return b

    def filters(self, weights: Tensor, groups: int) -> Any:
        """[column, channel, ...] as `convolve` takes it. `WeightStore.filters` does the same for a constant."""
        (columns, channels, *kernel), each = weights.shape, weights.shape[0] // groups
        split = self.reshaped(weights, (groups, each, channels, math.prod(kernel))).permuted((0, 3, 2, 1))
        return self.matrices(self.reshaped(split, (groups, weights.size // columns, each)))

    def matmul(self, epilogue: Epilogue, a: Tensor, matrices: Any, b_shape: Sequence[int]) -> Tensor:
        """NumPy's matmul by `matrices`, which were made of a tensor of `b_shape`."""
        if not a.shape or not b_shape or a.shape[-1] != b_shape[max(-2, -len(b_shape))]:
            raise ValueError("the inner dimensions of the matrices differ")
        batch, columns = broadcast_shapes(a.shape[:-2], b_shape[:-2]), b_shape[1:][-1:]
        y = self.empty((*batch, *a.shape[-2:-1], *columns), epilogue.dtype(a.dtype))
        output = epilogue.into(y)
        if not columns:
            output = output.viewed(lambda view: view.with_axis(view.rank))
        if a.rank == 1:
            a, output = a.with_axis(0), output.viewed(lambda view: view.with_axis(view.rank - 1))
        self.multiply(a, matrices, output)
        return y

    def convolve(self, x: Tensor, filters: Any, groups: int, window: Window, output: Output) -> None:
        """Both `x` and the output are [batch, channel, ...]. This copies each patch into a row of a matrix."""
        x, (images, columns, *size) = self.padded(x, window), output.shape
        channels, (by_image, by_channel, *by_pixel) = x.shape[1] // groups, x.strides
        steps = [step * each for steps in (window.strides, window.dilations) for step, each in zip(steps, by_pixel)]
        patches = x.restrided(
            (images, groups, *size, *window.kernel, channels), (by_image, channels * by_channel, *steps, by_channel)
        )
        rows = self.reshaped(patches, (images, groups, math.prod(size), math.prod(window.kernel) * channels))
        shape = images, groups, columns // groups, math.prod(size)
        self.multiply(rows, filters, output.viewed(lambda view: self.reshaped(view, shape).transposed()))

    def padded(self, x: Tensor, window: Window, fill: Tensor | None = None) -> Tensor:
        """All of [batch, channel, ...] that a window reads, with zeros or a scalar for its padding."""
        geometry = zip(window.output, window.strides, window.kernel, window.dilations)
        size = [
            maximum((count - 1) * stride + (taps - 1) * dilation + 1, 0) for count, stride, taps, dilation in geometry
        ]
        padded = inner = self.copy(fill or Tensor.scalar(0, x.dtype), self.image((*x.shape[:2], *size), x.dtype))
        for axis, pad in enumerate(window.pads_begin, 2):
            begin = maximum(pad, 0)
            count = maximum(minimum(pad + x.shape[axis], padded.shape[axis]) - begin, 0)
            inner, x = inner.sliced(axis, begin, count), x.sliced(axis, begin - pad, count)
        self.copy(x, inner)
        return padded

    def moments(self, x: Tensor, axes: Collection[int]) -> Sequence[Tensor]:
        """The mean as the sum of two parts, and the variance. They keep their digits for values far from zero."""
        centre = self.reduce("mean", x, axes)
        rest = self.reduce("mean", self.mapped(np.subtract, x, centre), axes)
        return centre, rest, self.reduce("mean", self.mapped(_squared_deviation, x, centre, rest), axes)

    def normalize(self, kind: Normalization, x: Tensor, output: Output, epsilon: float = 0.0) -> None:
        """Along the last axis, with no scale or bias. The output's first view is contiguous."""
        last, zero = [x.rank - 1], Tensor.scalar(0)
        if kind == "layer_norm":
            y = self.mapped(_standardized, x, *self.moments(x, last), Tensor.scalar(epsilon))
        elif kind == "rms_norm":
            mean_square = self.reduce("mean", self.mapped(_squared_deviation, x, zero, zero), last)
            y = self.mapped(_standardized, x, zero, zero, mean_square, Tensor.scalar(epsilon))
        else:
            shifted = self.mapped(np.subtract, x, self.reduce("max", x, last))
            total = self.reduce("sum", weights := self.mapped(np.exp, shifted), last)
            y = self.mapped(np.divide, weights, total) if kind == "softmax" else self.mapped(_less_log, shifted, total)
        self.evaluate_into(output.epilogue.after(same, y, incoming=False), output.views[0])

    def gather_in_range(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        """`gather`, for indices that are certain to be in range, so that a run need not report on them."""
        return self.gather(x, indices, axis)

    def refuse(self, reason: str, is_faulty: Callable[..., Any], *operands: Tensor) -> None:
        """The run fails if the formula holds for any element. This makes it an index out of range, with no reason."""
        faults = Epilogue().after(_as_index, dtype="int64").after(is_faulty, *operands, dtype="bool", incoming=False)
        self.gather(self.table(np.zeros(1, np.float32)), self.evaluate(faults), 0)

    def interpolate(self, x: Tensor, axis: int, indices: Tensor, weights: Tensor) -> Tensor:
        """Along `axis`, `y[i] = sum(weights[t, i] * x[indices[t, i]] for t in taps)`. The indices are in range."""
        y, shape = Tensor.scalar(0), (weights.shape[1], *[1] * (x.rank - 1 - axis))
        for tap in range(weights.shape[0]):
            taken = self.gather_in_range(x, indices.at(0, tap), axis)
            y = self.mapped(_add_weighted, y, taken, self.reshaped(weights.at(0, tap), shape))
        return y

    def fill_ramp(self, y: Tensor, start: int, step: int) -> None:
        """`y[i] = start + i * step`, for a vector of int64. This copies a table, which fixes all three sizes."""
        self.copy(self.table(int(start) + int(step) * np.arange(int(y.size), dtype=np.int64)), y)

    def ramp(self, count: int, start: int = 0, step: int = 1) -> Tensor:
        """A new vector of int64. It is a table if that is short and the same in every run."""
        if are_known((count, start, step)) and count <= _LONGEST_TABLE:
            return self.table(start + step * np.arange(count, dtype=np.int64))
        self.fill_ramp(y := self.empty((count,), "int64"), start, step)
        return y

    def integer(self, size: int) -> Tensor:
        """A size as a scalar of int64."""
        return self.ramp(1, size, 0).at(0, 0)

    def tabulated(self, function: Callable[..., Any], *operands: Tensor, dtype: str = "float32") -> Tensor:
        """Like `mapped`, but a formula of nothing but tables is worked out now."""
        if any(x.buffer.array is None or not are_known((*x.shape, *x.strides, x.start)) for x in operands):
            return self.mapped(function, *operands, dtype=dtype)
        with np.errstate(all="ignore"):
            return self.table(np.asarray(function(*map(_contents, operands))).astype(dtype))

    def uploaded(self, array: Array | SizeArray) -> Tensor:
        """What the host has worked out, as a tensor."""
        if not isinstance(array, SizeArray):
            return self.table(widened(array))
        y = self.empty((array.size,), "int64")
        for index, element in enumerate(array):
            self.fill_ramp(y.sliced(0, index, 1), element, 0)
        y = y if array.dtype == np.int64 else self.mapped(_narrowed, y, dtype="int32")
        return Tensor(y.buffer, array.dtype.name, array.shape, dense_strides(array.shape))


def _contents(x: Tensor) -> Array:
    strides = [stride * x.item_size for stride in x.strides]
    return np.ndarray(x.shape, x.dtype, x.buffer.array, x.start, strides) if x.size else np.empty(x.shape, x.dtype)


def _as_index(x: Element) -> Element:
    return x.astype("int64")


def _narrowed(x: Element) -> Element:
    return x.astype("int32")


def _squared_deviation(x: Element, centre: Element, rest: Element) -> Element:
    deviation = x - centre - rest
    return deviation * deviation


def _standardized(x: Element, centre: Element, rest: Element, variance: Element, epsilon: Element) -> Element:
    return (x - centre - rest) / np.sqrt(variance + epsilon)


def _less_log(x: Element, total: Element) -> Element:
    return x - np.log(total)


def _add_weighted(total: Element, x: Element, weight: Element) -> Element:
    """A tap with no weight must not bring in a NaN."""
    return np.where(np.equal(weight, 0), total, total + x * weight)
