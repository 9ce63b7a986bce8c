"""Conv and ConvTranspose in one and two dimensions."""

import math
from collections.abc import Collection, Sequence
from operator import add
from typing import Any

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit import Window, sliding_window
from opdock.toolkit.recording import Epilogue, Packing, Phases, Tensor, ceil_div, per_channel, winograd_scales
from opdock_jit.operators.images import channels_last, new_image, planar
from opdock_jit.operators.registry import producer
from opdock_jit.routines import channelwise, gemm, winograd
from opdock_jit.routines.panels import pack_filters
from opdock_jit.runtime.trace import Trace
from opdock_jit.runtime.weights import WeightStore

_FEWEST_CHANNELS_TO_ADD = 8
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
    if node.attributes.get("kernel_shape", weights.shape[2:]) != weights.shape[2:]:
        return "kernel_shape is not that of the weights"
    return None


def _as_matrices(weights: Array, groups: int) -> Array:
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
        self._weights: Any
        floats = weights.dtype.kind == "f"
        if floats and self.is_depthwise(weights.shape):
            self._method, self._weights = "depthwise", channelwise.pack(store, weights)
        elif floats and self._suits_winograd(node, store) and (scales := winograd_scales(weights)) is not None:
            self._method, self._weights = "winograd", winograd.pack(store, weights, scales)
        else:
            matrices = _as_matrices(weights, self._groups)
            self._method, self._weights = "direct", pack_filters(store, matrices, weights.shape[1])

    def variant(self, node: Node) -> bool:
        """Whether there are enough tiles for Winograd's method."""
        sizes = (node.results[0].shape or (None,) * 4)[2:]
        tiles = math.prod(ceil_div(size, 4) if isinstance(size, int) else _WINOGRAD_FEWEST_TILES for size in sizes)
        return tiles >= _WINOGRAD_FEWEST_TILES

    def _suits_winograd(self, node: Node, store: WeightStore) -> bool:
        """It depends on no size that a run decides, so that equal inputs always give equal results."""
        columns, channels, *kernel = self._shape
        steps = (*self._attributes.get("strides", ()), *self._attributes.get("dilations", ()), self._groups)
        return (
            store.winograd
            and kernel == [3, 3]
            and set(steps) == {1}
            and max(self._attributes.get("pads", ()), default=0) <= 2
            and channels >= _WINOGRAD_FEWEST_CHANNELS
            and channels * columns <= _WINOGRAD_MOST_WEIGHTS
            and self.variant(node)
        )

    def __call__(self, trace: Trace, epilogue: Epilogue, x: Tensor, _: None, bias: Tensor | None = None) -> Tensor:
        columns, channels, *kernel = self._shape
        check_image(x, channels * self._groups, len(self._shape))
        window = sliding_window(x.shape[2:], kernel, self._attributes)
        if bias is not None:
            epilogue = epilogue.after(add, per_channel(bias, columns, x.rank))
        y, output = new_image(trace, epilogue, (x.shape[0], columns, *window.output), x.dtype)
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
    def __init__(self, **attributes: Any) -> None:
        self._attributes = attributes

    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        weights: Any = node.constant(1)
        self._phases, self._shape = Phases(weights.shape, self._attributes), weights.shape
        self._parts = [
            (len(filters), pack_filters(store, _as_matrices(filters, self._attributes["group"]), filters.shape[1]))
            for filters in self._phases.part_filters(weights.astype(np.float32))
        ]
        return (1,)

    def __call__(self, trace: Trace, epilogue: Epilogue, x: Tensor, _: None, bias: Tensor | None = None) -> Tensor:
        check_image(x, self._shape[0], len(self._shape))
        # With few channels, the parts are added up much faster along the rows than pixel by pixel.
        is_planar = len(self._parts) > 1 and self._shape[1] < _FEWEST_CHANNELS_TO_ADD

        def convolve(part: int, window: Window, bias: Tensor | None) -> Tensor:
            columns, weights = self._parts[part]
            own_epilogue = Epilogue().after(add, per_channel(bias, columns, x.rank)) if bias else Epilogue()
            shape = x.shape[0], columns, *window.output
            y = trace.empty(shape) if is_planar else trace.image(shape)
            gemm.convolve(trace, channels_last(x), weights, planar(window), own_epilogue.into(y).viewed(channels_last))
            return y

        return trace.apply_epilogue(epilogue, self._phases.sum_of_parts(trace, x, bias, convolve, add))
