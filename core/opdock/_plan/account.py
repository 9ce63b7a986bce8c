"""What planning did, kept for those who ask why a model is slow."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opdock._cache.records import Section
from opdock._contract.device import Device
from opdock._contract.executable import Executable
from opdock._contract.provider import Provider
from opdock._ir.graph import Node, Value


class Compiled(NamedTuple):
    provider: Provider | None
    """None for one control-flow node."""
    nodes: Sequence[Node]
    executable: Executable
    seconds: float = 0
    inputs: Sequence[Value] = ()
    constant_bytes: int = 0

    @property
    def weight_bytes(self) -> int:
        return self.executable.weight_bytes or self.constant_bytes


class Move(NamedTuple):
    value: Value
    source: Device
    target: Device


@dataclass
class Account:
    """It covers subgraphs too, and takes the inputs and the results of control flow to be on the host."""

    nodes_loaded: int = 0
    removed: Counter[str] = field(default_factory=Counter)
    """The number of nodes that each pass removed."""
    inputs: Sequence[Value] = ()
    outputs: Sequence[Value] = ()
    partitions: list[Compiled] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    homes: dict[Value, Device] = field(default_factory=dict)
    """Where each value that leaves a partition is."""
    snapshots: dict[Executable, Section] = field(default_factory=dict)
    """Each partition's graph as plain data, until the plan is saved. They keep its weights alive."""
    has_fallen_back: bool = False
    """Whether a provider failed to compile."""

    @property
    def weight_bytes(self) -> Counter[str]:
        """By the name of the device."""
        totals = Counter[str]()
        for partition in self.partitions:
            if partition.provider:
                totals[partition.provider.device.name] += partition.weight_bytes
        return totals
