"""What recording providers have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opdock._contract.provider import Partition, Provider, ProviderContext, Quantization
from opdock._contract.weights import WeightCache
from opdock._interrupts import uninterrupted
from opdock._ir.graph import Node
from opdock._ir.traits import LOOPS
from opdock.toolkit._recording.type_groups import ELEMENTS

if TYPE_CHECKING:  # a saved recording needs none of these
    from opdock.toolkit._recording.operator_set import OperatorSet
    from opdock.toolkit._recording.stages import Stages
    from opdock.toolkit._recording.weights import WeightStore


class RecordingProvider(Provider):
    """A provider whose kernels are an `OperatorSet`. Its `compile` hands `lower`'s stages to a `Recorder`."""

    inlines_shape_arithmetic = True
    launches_shape_tensors = True
    widens_float16 = True
    quantization: Quantization = "floats"

    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        self._packed = WeightCache()

    def check(self, node: Node) -> str | None:
        untyped = any(value.dtype is None for value in (*node.operands, *node.results))
        unknown = "the type of an input or an output is unknown" if untyped else None
        if node.operator in {*LOOPS, "If"} and self.takes_control_flow:
            return unknown or _unusual_state(node)
        return super().check(node) or unknown or _broadcasting_bounds(node)

    def lower(self, graph: Partition, operators: OperatorSet, store: WeightStore) -> Stages:
        """Fuse the nodes, and put into `store` those constants that no earlier partition has packed."""
        with uninterrupted():
            from opdock.toolkit._recording.stages import Lowering

        return Lowering(self, graph, store, self._packed).stages(operators)


def _unusual_state(node: Node) -> str | None:
    types = {value.type.name for value in (*node.inputs, *node.outputs) if value and value.type} - {*ELEMENTS}
    return f"it passes on no {min(types)}" if types else None


def _broadcasting_bounds(node: Node) -> str | None:
    """A formula broadcasts its operands together, where Clip's result has the shape of its first."""
    if node.operator != "Clip":
        return None
    x, *bounds = node.operands
    fits = all(each.shape == () or (each.shape == (1,) and (x.rank or each.const is not None)) for each in bounds)
    return None if fits else "its kernel takes bounds that are known to be scalars"
