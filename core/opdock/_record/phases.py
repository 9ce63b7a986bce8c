"""ConvTranspose as an ordinary convolution."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdock._ir.geometry import Window, transposed_window
from opdock._ir.types import Array
from opdock._record.images import merged_image, per_channel
from opdock._record.tensors import Tensor, ceil_div, round_up
from opdock._record.trace import Trace


class Phases:
    """A ConvTranspose is a convolution with a channel for each phase of the stride, whose phases are then interleaved.

    No zero is multiplied between the input's pixels, and few output channels become many.
    """

    def __init__(self, weights_shape: Sequence[int], attributes: Mapping[str, Any]) -> None:
        self._attributes, self._groups = attributes, attributes["group"]
        _, self._columns, *self._kernel = weights_shape
        window = transposed_window([2**40] * len(self._kernel), self._kernel, attributes)
        self._strides, self._dilations = window.strides, window.dilations
        self._spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(self._kernel, window.dilations)]

    def filters(self, weights: Array) -> Array:
        """The convolution's weights. They hold each of the given ones once, and zeros."""
        rank = len(self._kernel)
        spread = np.zeros((*weights.shape[:2], *map(round_up, self._spans, self._strides)), weights.dtype)
        spread[:, :, *(slice(0, span, step) for span, step in zip(self._spans, self._dilations))] = weights
        pairs = [size for pair in zip(self._taps, self._strides) for size in pair]
        taps, phases = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
        split = np.flip(spread.reshape(self._groups, -1, self._columns, *pairs), tuple(taps))
        return split.transpose(0, *phases, 2, 1, *taps).reshape(-1, split.shape[1], *self._taps)

    def bias(self, trace: Trace, bias: Tensor) -> Tensor:
        """The convolution's bias."""
        shape = self._groups, math.prod(self._strides), self._columns
        grouped = trace.reshaped(per_channel(bias, self._groups * self._columns, 2), (self._groups, 1, self._columns))
        return trace.reshaped(grouped.broadcast_to(shape), [math.prod(shape)])

    def window(self, size: Sequence[int]) -> Window:
        """The convolution's window over spatial axes of `size`. Its pads may be negative."""
        wanted, ones = transposed_window(size, self._kernel, self._attributes), (1,) * len(size)
        firsts, skipped = zip(*map(divmod, wanted.pads_begin, self._strides))
        output = tuple(map(ceil_div, map(operator.add, skipped, wanted.output), self._strides))
        begins = tuple(taps - 1 - first for taps, first in zip(self._taps, firsts))
        ends = tuple(count + first - length for count, first, length in zip(output, firsts, size))
        return Window(self._taps, ones, ones, begins, ends, output)

    def interleaved(self, trace: Trace, y: Tensor, size: Sequence[int]) -> Tensor:
        """ConvTranspose's result from the convolution's, for an input with spatial axes of `size`."""
        (images, _, *counts), rank = y.shape, len(size)
        split = trace.reshaped(y, (images, self._groups, *self._strides, self._columns, *counts))
        pairs = [axis for index in range(rank) for axis in (3 + rank + index, 2 + index)]
        shape = (images, self._groups * self._columns, *map(operator.mul, counts, self._strides))
        image = merged_image(trace, split.permuted((0, 1, 2 + rank, *pairs)), shape)
        wanted = transposed_window(size, self._kernel, self._attributes)
        for axis, (begin, stride, length) in enumerate(zip(wanted.pads_begin, self._strides, wanted.output), 2):
            image = image.sliced(axis, range(begin % stride, begin % stride + length))
        return image

    @property
    def _taps(self) -> tuple[int, ...]:
        return tuple(map(ceil_div, self._spans, self._strides))
