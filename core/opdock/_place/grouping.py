"""Grouping placed nodes into partitions.

One topological sweep stays with a provider for as long as it has a node that is ready. Every group reads
only from groups before it, so there can be no cycle.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from opdock._contract.provider import Provider
from opdock._ir.editing import dependencies
from opdock._ir.graph import Value
from opdock._ir.traits import LOOPS, SHAPE_READERS
from opdock._place.placed import Placed
from opdock._simplify.quantized.weights import weight_nodes


@dataclass(eq=False)
class Group:
    provider: Provider | None
    """None for one node of control flow that the core runs."""
    members: list[Placed] = field(default_factory=list)


def group(placed: Sequence[Placed], host: Provider, cut_before: Collection[tuple[str, str]]) -> list[Group]:
    groups = _sweep(placed, host)
    _delay_shape_arithmetic(groups, placed)
    groups = [piece for item in groups for piece in _pieces(item, cut_before)]
    for item in groups:
        if all(member.is_inlined for member in item.members):
            item.provider = host
        elif item.provider is None:
            item.provider = item.members[0].provider
    return [item for item in groups if item.members]


def _pieces(whole: Group, cut_before: Collection[tuple[str, str]]) -> list[Group]:
    pieces = [Group(whole.provider)]
    for member in whole.members:
        if member.provider and (member.provider.name, member.node.operator) in cut_before:
            pieces.append(Group(whole.provider))
        pieces[-1].members.append(member)
    return pieces


def _sweep(placed: Sequence[Placed], host: Provider) -> list[Group]:
    waits_for, readers = dependencies([item.node for item in placed])
    ready: dict[Provider | None, list[int]] = defaultdict(list)
    arithmetic: list[int] = []
    inliner = next((item.provider for item in placed if item.provider and item.provider.inlines_shape_arithmetic), host)

    def release(index: int) -> None:
        item = placed[index]
        stands_alone = item.node.operator in LOOPS  # its results' shapes may follow from data
        heapq.heappush(arithmetic if item.is_inlined else ready[None if stands_alone else item.provider], index)

    for index, sources in enumerate(waits_for):
        if not sources:
            release(index)
    groups: list[Group] = []
    while arithmetic or any(ready.values()):
        waiting = [provider for provider, indices in ready.items() if indices]
        provider = min(waiting, key=lambda each: ready[each][0]) if waiting else inliner
        inlines = provider is host or (provider is not None and provider.inlines_shape_arithmetic)
        if arithmetic and not inlines:  # it comes first, or it would cut the provider's partition short
            provider, inlines = host, True
        current, computed, postponed = Group(provider), set[Value](), []
        while (inlines and arithmetic) or (ready[provider] and (provider or not current.members)):
            index = heapq.heappop(arithmetic if inlines and arithmetic else ready[provider])
            item = placed[index]
            # The host can read a value only between partitions.
            if provider is not host and not computed.isdisjoint(item.host_values):
                postponed.append(index)
                continue
            current.members.append(item)
            if not item.is_inlined:
                computed.update(item.node.results)
            for reader in readers[index]:
                waits_for[reader].remove(index)
                if not waits_for[reader]:
                    release(reader)
        groups.append(current)
        for index in postponed:
            release(index)
    return groups


def _delay_shape_arithmetic(groups: Sequence[Group], placed: Sequence[Placed]) -> None:
    """Move shape arithmetic into the first partition that reads it, so that few values cross between them.

    The same goes for what dequantises weights, and for any DequantizeLinear whose provider takes it as written.
    """
    homes = {member: position for position, item in enumerate(groups) for member in item.members}
    first_read: dict[Value, int] = {}
    followers = _dequantizers(placed)
    for item in reversed(placed):
        needed = min((first_read[value] for value in item.node.results if value in first_read), default=homes[item])
        if item.is_inlined and item.node.operator not in SHAPE_READERS:
            if (provider := groups[needed].provider) is not None and provider.inlines_shape_arithmetic:
                homes[item] = needed
        elif item in followers and groups[needed].provider is item.provider:
            homes[item] = needed
        for value in item.node.operands:
            first_read[value] = min(homes[item], first_read.get(value, len(groups)))
    for each in groups:
        each.members = []
    for item in placed:
        groups[homes[item]].members.append(item)


def _dequantizers(placed: Sequence[Placed]) -> set[Placed]:
    """Except those whose results the host reads, which it can do only between partitions."""
    weights = set(weight_nodes(item.node for item in placed))
    found = [
        item
        for item in placed
        if item.node in weights
        or (item.node.operator == "DequantizeLinear" and item.provider and item.provider.quantization == "as_written")
    ]
    on_host = {value for item in placed for value in item.host_values} if found else set()
    return {item for item in found if on_host.isdisjoint(item.node.results)}
