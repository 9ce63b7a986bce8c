"""Conv and ConvTranspose in one and two dimensions."""

import math
import operator as python
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit import Window, sliding_window, transposed_window
from opdock_jit.operators.images import channels_last, new_image, per_channel, planar
from opdock_jit.operators.movement import merged_image
from opdock_jit.operators.registry import Packing, producer
from opdock_jit.routines import channelwise, gemm, winograd
from opdock_jit.routines.elementwise import apply_tail, reshaped
from opdock_jit.routines.formula import Tail
from opdock_jit.routines.panels import pack_filters
from opdock_jit.runtime.tensor import Tensor
from opdock_jit.runtime.trace import Trace, ceil_div, round_up
from opdock_jit.runtime.weights import WeightStore

_WINOGRAD_FEWEST_CHANNELS = 16
_WINOGRAD_FEWEST_TILES = 8
"""Its weights are four times as large, and with fewer tiles reading them costs more than it saves."""
_WINOGRAD_MOST_WEIGHTS = 512 * 512


def constant_weights(node: Node, position: int = 1) -> str | None:
    weights, group = node.constant(position), node.attributes["group"]
    if weights is None:
        return "its kernel needs constant weights"
    if weights.ndim not in (3, 4) or not weights.size or group < 1 or len(weights) % group:
        return "its kernel takes weights for one or two dimensions that divide among the groups"
    return (
        None
        if node.attributes.get("kernel_shape", weights.shape[2:]) == weights.shape[2:]
        else "kernel_shape is not that of the weights"
    )


def as_matrices(weights: Array, groups: int) -> Array:
    """[column, channel, *taps] as [group, depth, column], with the depth running like an NHWC patch."""
    return np.moveaxis(weights, 1, -1).reshape(groups, len(weights) // groups, -1).swapaxes(1, 2)


def check_image(x: Tensor, channels: int, rank: int) -> None:
    if x.rank != rank or x.shape[1] != channels:
        raise ValueError(f"the weights are for an input of rank {rank} with {channels} channels")


@producer("Conv", where=constant_weights)
class Conv(Packing):
    def __init__(self, **attributes: Any) -> None:
        self._attributes, self._groups = attributes, attributes["group"]

    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        self.pack_weights(node, node.constant(1), store)
        return (1,)

    def is_depthwise(self, shape: Sequence[int]) -> bool:
        return shape[1] == 1 and shape[0] == self._groups > 1

    def pack_weights(self, node: Node, weights: Any, store: WeightStore) -> None:
        self._shape = weights.shape
        floats = weights.dtype.kind == "f"
        if floats and self.is_depthwise(weights.shape):
            self._method, self._weights = "depthwise", channelwise.pack(store, weights)
        elif floats and store.winograd and self._suits_winograd(node):
            self._method, self._weights = "winograd", winograd.pack(store, weights)
        else:
            self._method, self._weights = (
                "direct",
                pack_filters(store, as_matrices(weights, self._groups), weights.shape[1]),
            )

    def variant(self, node: Node) -> bool:
        """Whether there are enough tiles for Winograd's method."""
        sizes = (node.results[0].shape or (None,) * 4)[2:]
        tiles = math.prod(ceil_div(size, 4) if isinstance(size, int) else _WINOGRAD_FEWEST_TILES for size in sizes)
        return tiles >= _WINOGRAD_FEWEST_TILES

    def _suits_winograd(self, node: Node) -> bool:
        """It depends on no size that a run decides, so that equal inputs always give equal results."""
        columns, channels, *kernel = self._shape
        steps = (*self._attributes.get("strides", ()), *self._attributes.get("dilations", ()), self._groups)
        return (
            kernel == [3, 3]
            and set(steps) == {1}
            and channels >= _WINOGRAD_FEWEST_CHANNELS
            and channels * columns <= _WINOGRAD_MOST_WEIGHTS
            and self.variant(node)
        )

    def __call__(self, trace: Trace, tail: Tail, x: Tensor, _: None, bias: Tensor | None = None) -> Tensor:
        columns, channels, *kernel = self._shape
        check_image(x, channels * self._groups, len(self._shape))
        window = sliding_window(x.shape[2:], kernel, self._attributes)
        if bias is not None:
            tail = tail.after(python.add, per_channel(bias, columns, x.rank))
        y, output = new_image(trace, tail, (x.shape[0], columns, *window.output), x.dtype)
        if self._method == "depthwise":
            channelwise.slide(trace, "convolve", channels_last(x), planar(window), output, self._weights)
        else:
            method = winograd if self._method == "winograd" else gemm
            method.convolve(trace, channels_last(x), self._weights, planar(window), output)
        return y


def _modest_steps(node: Node) -> str | None:
    steps = (*node.attributes.get("strides", ()), *node.attributes.get("dilations", ()))
    return constant_weights(node) or (None if all(0 < step <= 64 for step in steps) else "its steps are too long")


@producer("ConvTranspose", where=_modest_steps)
class ConvTranspose(Packing):
    """An ordinary convolution with a column for each phase of the stride, whose phases are then interleaved."""

    def __init__(self, **attributes: Any) -> None:
        self._attributes, self._groups = attributes, attributes["group"]

    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        weights: Any = node.constant(1)
        self._shape = channels, columns, *kernel = weights.shape
        window = planar(transposed_window([2**40] * len(kernel), kernel, self._attributes))
        spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(window.kernel, window.dilations)]
        self._taps = tuple(map(ceil_div, spans, window.strides))
        spread = np.zeros((channels, columns, *map(round_up, spans, window.strides)), np.float32)
        places = (slice(0, span, dilation) for span, dilation in zip(spans, window.dilations))
        spread[:, :, *places] = weights.reshape(channels, columns, *window.kernel)
        (down, across), (tall, wide) = window.strides, self._taps
        phases = spread.reshape(self._groups, -1, columns, tall, down, wide, across)[:, :, :, ::-1, :, ::-1]
        matrices = phases.transpose(0, 3, 5, 1, 4, 6, 2).reshape(self._groups, -1, down * across * columns)
        self._weights = pack_filters(store, matrices, channels // self._groups)
        return (1,)

    def __call__(self, trace: Trace, tail: Tail, x: Tensor, _: None, bias: Tensor | None = None) -> Tensor:
        channels, columns, *kernel = self._shape
        check_image(x, channels, len(self._shape))
        window = planar(transposed_window(x.shape[2:], kernel, self._attributes))
        images, groups, strides = x.shape[0], self._groups, window.strides
        firsts, skipped = zip(*map(divmod, window.pads_begin, strides))
        size = tuple(ceil_div(skip + length, stride) for skip, length, stride in zip(skipped, window.output, strides))
        pads = tuple(taps - 1 - first for taps, first in zip(self._taps, firsts))

        phases, first_tail = trace.empty((images, *size, groups, *strides, columns)), Tail()
        flat = (images, *size, math.prod(phases.shape[3:]))
        if bias is not None:
            grouped = reshaped(trace, per_channel(bias, groups * columns, 2), (groups, 1, 1, columns))
            first_tail = first_tail.after(python.add, reshaped(trace, grouped.broadcast_to(phases.shape[3:]), flat[3:]))
        plain = Window(self._taps, (1, 1), (1, 1), pads, pads, size)
        gemm.convolve(trace, channels_last(x), self._weights, plain, first_tail.into(reshaped(trace, phases, flat)))

        shape = (images, groups * columns, *map(python.mul, size, strides))
        y = _cropped(merged_image(trace, phases.permuted((0, 3, 6, 1, 4, 2, 5)), shape), skipped, window.output)
        return apply_tail(trace, tail, y if x.rank == 4 else y.at(2, 0))


def _cropped(image: Tensor, starts: Sequence[int], sizes: Sequence[int]) -> Tensor:
    for axis, (start, size) in enumerate(zip(starts, sizes), 2):
        image = image.sliced(axis, range(start, start + size))
    return image
