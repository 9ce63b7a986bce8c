"""Constants in the forms that kernels read."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np

from opdock._ir.graph import Node
from opdock._ir.types import Array
from opdock.toolkit._ml.forest import Forest
from opdock.toolkit._recording.tensors import Tensor, widened


class Convolution(NamedTuple):
    """What is known of one when its weights are packed. No size that a run decides is among it."""

    groups: int
    is_dense: bool = False
    """Its strides and dilations are all 1."""
    is_tiny: bool = False
    """Its result has only a few tiles of 4x4."""
    most_padding: int | None = None


def as_matrices(weights: Array, groups: int) -> Array:
    """[column, channel, *taps] as [group, depth, column]. The depth runs over the taps, and in them the channels."""
    return np.moveaxis(weights, 1, -1).reshape(groups, len(weights) // groups, -1).swapaxes(1, 2)


class WeightStore:
    """Holds one partition's constants. A provider adds its ways of packing them, and counts them in `nbytes`."""

    def __init__(self) -> None:
        self.nbytes = 0
        self.node: Node | None = None
        """The node whose weights are being packed."""

    def constant(self, array: Array) -> Tensor:
        """The array as it is. Override this to upload it."""
        self.nbytes += array.nbytes
        return Tensor.constant(array)

    def matrices(self, b: Array) -> Any:
        """[..., depth, columns] as the trace's `multiply` takes it."""
        return self.constant(widened(b))

    def filters(self, weights: Array, layer: Convolution) -> Any:
        """[column, channel, ...] as the trace's `convolve` takes it."""
        return self.matrices(as_matrices(weights, layer.groups))

    def forest(self, forest: Forest, dtype: str) -> Any:
        """As the trace's `score_trees` takes it, for features of that type."""
        return forest


class Packing(ABC):
    """A class kernel that rearranges constant inputs once. Nodes with the same constants and attributes share it."""

    def variant(self, node: Node) -> Hashable:
        """Whatever `pack` makes of the node's shapes."""
        return None

    @abstractmethod
    def pack(self, node: Node, store: Any) -> Collection[int]:
        """Returns the positions of the inputs that it has taken over, which then come as None."""
