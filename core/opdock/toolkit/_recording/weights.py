"""Constants in the forms that kernels read."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable
from typing import Any

from opdock._ir.graph import Node
from opdock._ir.types import Array
from opdock.toolkit._recording.tensors import Tensor


class WeightStore:
    """Holds one partition's constants. A provider adds its ways of packing them, and counts them in `nbytes`."""

    def __init__(self) -> None:
        self.nbytes = 0

    def constant(self, array: Array) -> Tensor:
        """The array as it is. Override this to upload it."""
        self.nbytes += array.nbytes
        return Tensor.constant(array)


class Packing(ABC):
    """A class kernel that rearranges constant inputs once. Nodes with the same constants and attributes share it."""

    def variant(self, node: Node) -> Hashable:
        """Whatever `pack` makes of the node's shapes."""
        return None

    @abstractmethod
    def pack(self, node: Node, store: Any) -> Collection[int]:
        """Returns the positions of the inputs that it has taken over, which then come as None."""
