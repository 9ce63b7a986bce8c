"""A node with the provider that it has gone to."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opdock._contract.provider import Provider
from opdock._ir.graph import Node, Value
from opdock._ir.traits import SHAPE_READERS


@dataclass(eq=False)
class Placed:
    node: Node
    provider: Provider | None
    """None for control flow that the core runs."""
    refusals: Mapping[str, str] = field(default_factory=dict)
    """Why each provider before this one declined."""
    is_shape_arithmetic: bool = False
    is_inlined: bool = False
    """It is shape arithmetic that may be a host node within another provider's partition."""
    bodies: Mapping[str, PlacedBody] = field(default_factory=dict)
    """Those of control flow that a provider takes whole."""
    is_guarded: bool = False
    """It is an If whose condition the host reads."""

    @property
    def reads(self) -> list[Value | None]:
        return [*self.node.inputs, *self.node.captures]

    @property
    def host_reads(self) -> Collection[int]:
        """The positions in `reads` of the values whose contents it needs on the host."""
        node, reads = self.node, self.reads
        if self.is_inlined:
            return () if node.operator in SHAPE_READERS else range(len(reads))
        found = {0} if self.is_guarded else set()
        for body in self.bodies.values():
            on_host = body.host_inputs
            found.update(len(reads) - at for at in range(1, len(node.captures) + 1) if body.inputs[-at] in on_host)
        return found.union(self.provider.host_inputs(node) if self.provider else ())

    @property
    def host_values(self) -> list[Value]:
        reads = self.reads
        return [value for at in self.host_reads if at < len(reads) and (value := reads[at]) is not None]


class PlacedBody(NamedTuple):
    inputs: list[Value]
    members: Sequence[Placed]
    outputs: list[Value]

    @property
    def host_inputs(self) -> set[Value]:
        on_host = {value for member in self.members for value in member.host_values}
        return {value for value in self.inputs if value in on_host and value.const is None}


def with_bodies(members: Sequence[Placed]) -> list[Placed]:
    """Each followed by the members of its bodies."""
    return [
        each
        for member in members
        for each in (member, *(inner for body in member.bodies.values() for inner in with_bodies(body.members)))
    ]
