"""Conv."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from opdock._ir.geometry import (
    sliding_window,
)
from opdock._ir.graph import Node
from opdock.toolkit._operators.declare import producer
from opdock.toolkit._recording.epilogues import Epilogue
from opdock.toolkit._recording.images import per_channel
from opdock.toolkit._recording.sizes import ceil_div
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.weights import Convolution, Packing, WeightStore

_FEWEST_TILES = 8


def has_filters(node: Node) -> str | None:
    shape = node.operands[1].shape
    return "its kernel takes weights that are not empty, of a known rank" if shape is None or 0 in shape else None


def check_weights(shape: Sequence[int], attributes: Mapping[str, Any]) -> None:
    groups = attributes["group"]
    if len(shape) < 3 or 0 in shape or groups < 1 or shape[0] % groups:
        raise ValueError(f"weights of shape {list(shape)} are not filters that divide among {groups} groups")
    if tuple(attributes.get("kernel_shape", shape[2:])) != tuple(shape[2:]):
        raise ValueError("kernel_shape is not that of the weights")


def check_image(x: Tensor, channels: int, rank: int) -> None:
    if x.rank != rank or x.shape[1] != channels:
        raise ValueError(f"the weights are for an input of rank {rank} with {channels} channels")


@producer("Conv", needs=["product"], where=has_filters)
class Conv(Packing):
    _packed: tuple[Any, tuple[int, ...]] | None = None

    def __init__(self, **attributes: Any) -> None:
        self._attributes, self._groups = attributes, attributes["group"]

    def variant(self, node: Node) -> Convolution:
        get, sizes = self._attributes.get, (node.results[0].shape or (None,) * 3)[2:]
        tiles = math.prod(ceil_div(size, 4) if isinstance(size, int) else _FEWEST_TILES for size in sizes)
        is_dense = {*get("strides", ()), *get("dilations", ())} <= {1}
        return Convolution(self._groups, is_dense, tiles < _FEWEST_TILES, max(get("pads", ()), default=0))

    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        if (weights := node.constant(1)) is None:
            return ()
        check_weights(weights.shape, self._attributes)
        self._packed = store.filters(weights, self.variant(node)), weights.shape
        return (1,)

    def __call__(self, trace: Trace, epilogue: Epilogue, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
        if self._packed is None:
            check_weights(w.shape, self._attributes)
        filters, (columns, channels, *kernel) = self._packed or (trace.filters(w, self._groups), w.shape)
        check_image(x, channels * self._groups, 2 + len(kernel))
        window = sliding_window(x.shape[2:], kernel, self._attributes)
        if bias is not None:
            epilogue = epilogue.after(np.add, per_channel(bias, columns, x.rank))
        y = trace.image((x.shape[0], columns, *window.output), epilogue.dtype())
        trace.convolve(x, filters, self._groups, window, epilogue.into(y))
        return y
