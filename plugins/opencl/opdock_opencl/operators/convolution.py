"""Conv and ConvTranspose in one to three dimensions."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit import Window, sliding_window
from opdock.toolkit.recording import Epilogue, Packing, Phases, Tensor, ceil_div, per_channel, round_up
from opdock_opencl.operators.binary import ADD
from opdock_opencl.operators.registry import producer
from opdock_opencl.routines import convolution, winograd
from opdock_opencl.routines.product import as_panels
from opdock_opencl.routines.window import SPATIAL_AXES, slide
from opdock_opencl.runtime.trace import Trace
from opdock_opencl.runtime.weights import DeviceWeights
from opdock_opencl.schedules import PANEL

_WINOGRAD_CHANNELS = range(32, 512 + 1)
"""With fewer, the transforms cost more than they save. With more, its fourfold weights take too much memory."""
_WINOGRAD_FEWEST_TILES = 8
_MOST_PHASES = 4096


class Filters:
    """A convolution's weights, as one of the routines reads them."""

    def __init__(self, method: str, shape: Sequence[int], groups: int, packed: Tensor | winograd.Weights) -> None:
        self._method, self._groups, self._packed = method, groups, packed
        self._columns, self._channels, *self.kernel = shape

    @classmethod
    def of_constant(cls, store: DeviceWeights, weights: Array, groups: int, by_winograd: bool) -> "Filters":
        columns, channels = weights.shape[:2]
        if channels == 1 and columns == groups > 1:
            taps = np.zeros((weights[0].size, round_up(columns, PANEL)), np.float32)
            taps[:, :columns] = weights.reshape(columns, -1).T
            return cls("depthwise", weights.shape, groups, store.constant(taps))
        if by_winograd and (packed := winograd.packed(store, weights)):
            return cls("winograd", weights.shape, groups, packed)
        matrices = np.moveaxis(weights.reshape(groups, columns // groups, channels, -1), (1, 3), (3, 1))
        return cls("direct", weights.shape, groups, store.panels(matrices.reshape(groups, -1, columns // groups)))

    @classmethod
    def of_tensor(cls, trace: Trace, weights: Tensor, groups: int) -> "Filters":
        (columns, channels, *kernel), each = weights.shape, weights.shape[0] // groups
        split = trace.reshaped(weights, (groups, each, channels, math.prod(kernel))).permuted((0, 3, 2, 1))
        matrices = trace.reshaped(split, (groups, weights.size // columns, each))
        return cls("direct", weights.shape, groups, as_panels(trace, matrices))

    def apply(self, trace: Trace, epilogue: Epilogue, x: Tensor, window: Window, bias: Tensor | None) -> Tensor:
        if x.shape[1] != self._channels * self._groups:
            raise ValueError(f"the weights are for an input with {self._channels * self._groups} channels")
        if bias is not None:
            epilogue = epilogue.after(ADD, per_channel(bias, self._columns, x.rank))
        if isinstance(self._packed, winograd.Weights):
            return winograd.convolve(trace, epilogue, x, self._packed, self._columns, window)
        if self._method == "depthwise":
            return slide(trace, "depthwise", "SUM", epilogue, x, window, self._packed)
        return convolution.convolve(trace, epilogue, x, self._packed, self._columns, window)


def _check_weights(shape: Sequence[int], attributes: dict[str, Any]) -> None:
    groups = attributes["group"]
    if len(shape) < 3 or 0 in shape or groups < 1 or shape[0] % groups:
        raise ValueError(f"weights of shape {list(shape)} are not filters that divide among {groups} groups")
    if tuple(attributes.get("kernel_shape", shape[2:])) != tuple(shape[2:]):
        raise ValueError("kernel_shape is not that of the weights")


def _has_few_axes(node: Node) -> str | None:
    shape = node.operands[1].shape
    if shape is None or len(shape) > 2 + SPATIAL_AXES or 0 in shape:
        return "its kernel takes weights that are not empty, of a known rank, for one to three dimensions"
    return None


def _has_enough_tiles(node: Node) -> bool:
    sizes = (node.results[0].shape or (None,) * 4)[2:]
    known = [ceil_div(size, 4) for size in sizes if isinstance(size, int)]
    return len(known) < len(sizes) or math.prod(known) >= _WINOGRAD_FEWEST_TILES


def _suits_winograd(store: DeviceWeights, shape: Sequence[int], groups: int) -> bool:
    columns, channels, *kernel = shape
    is_ordinary = kernel == [3, 3] and groups == 1
    return (
        store.winograd and is_ordinary and channels in _WINOGRAD_CHANNELS and PANEL <= columns <= _WINOGRAD_CHANNELS[-1]
    )


@producer("Conv", where=_has_few_axes)
class Conv(Packing):
    _filters: Filters | None = None

    def __init__(self, **attributes: Any) -> None:
        self._attributes, self._groups = attributes, attributes["group"]

    def variant(self, node: Node) -> bool:
        return _has_enough_tiles(node)

    def pack(self, node: Node, store: DeviceWeights) -> Collection[int]:
        if (weights := node.constant(1)) is None:
            return ()
        _check_weights(weights.shape, self._attributes)
        steps = {*self._attributes.get("strides", ()), *self._attributes.get("dilations", ())}
        # A GPU reads the larger weights so fast that it gains even on a tiny image.
        gains = steps <= {1} and (store.schedule.on_gpu or _has_enough_tiles(node))
        by_winograd = gains and _suits_winograd(store, weights.shape, self._groups)
        self._filters = Filters.of_constant(store, weights, self._groups, by_winograd)
        return (1,)

    def __call__(
        self, trace: Trace, epilogue: Epilogue, x: Tensor, weights: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        if (filters := self._filters) is None:
            _check_weights(weights.shape, self._attributes)
            filters = Filters.of_tensor(trace, weights, self._groups)
        return filters.apply(trace, epilogue, x, sliding_window(x.shape[2:], filters.kernel, self._attributes), bias)


def _has_short_steps(node: Node) -> str | None:
    steps = (*node.attributes.get("strides", ()), *node.attributes.get("dilations", ()))
    is_modest = math.prod(steps) <= _MOST_PHASES
    return _has_few_axes(node) or (None if is_modest else "its strides and dilations would spread its weights too far")


@producer("ConvTranspose", where=_has_short_steps)
class ConvTranspose(Packing):
    _packed: tuple[Phases, list[Filters]] | None = None

    def __init__(self, **attributes: Any) -> None:
        self._attributes, self._groups = attributes, attributes["group"]

    def pack(self, node: Node, store: DeviceWeights) -> Collection[int]:
        if (weights := node.constant(1)) is None:
            return ()
        phases = self._phases(weights.shape)
        is_dense = set(self._attributes.get("dilations", ())) <= {1}
        self._packed = (
            phases,
            [
                Filters.of_constant(
                    store, part, self._groups, is_dense and _suits_winograd(store, part.shape, self._groups)
                )
                for part in phases.part_filters(weights)
            ],
        )
        return (1,)

    def __call__(
        self, trace: Trace, epilogue: Epilogue, x: Tensor, weights: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        phases, parts = self._packed or self._pack_on_device(trace, weights)

        def convolve(part: int, window: Window, bias: Tensor | None) -> Tensor:
            return parts[part].apply(trace, Epilogue(), x, window, bias)

        return trace.apply_epilogue(epilogue, phases.sum_of_parts(trace, x, bias, convolve, ADD))

    def _phases(self, shape: Sequence[int]) -> Phases:
        _check_weights(shape, self._attributes)
        return Phases(shape, self._attributes)

    def _pack_on_device(self, trace: Trace, weights: Tensor) -> tuple[Phases, list[Filters]]:
        """Packing the weights' positions shows where each goes."""
        phases, flat = self._phases(weights.shape), trace.reshaped(weights, [weights.size])
        places = phases.part_filters(np.arange(weights.size, dtype=np.int32).reshape(weights.shape))
        parts = (trace.gather(flat, Tensor.constant(each), 0) for each in places)
        return phases, [Filters.of_tensor(trace, part, self._groups) for part in parts]
