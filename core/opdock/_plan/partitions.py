"""From a group of placed nodes to the partition that its provider compiles."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from opdock._contract.device import HOST, Device
from opdock._contract.kernel_provider import KernelProvider
from opdock._contract.provider import HostFunction, Partition, Provider
from opdock._ir.float16 import is_float16, rounded
from opdock._ir.graph import Node, Value

if TYPE_CHECKING:
    from opdock._place.grouping import Group
    from opdock._place.placed import Placed, PlacedBody


class Need(NamedTuple):
    """An outer value that a partition reads, and the device that it must be on."""

    value: Value
    device: Device


def make_partition(
    group: Group, provider: Provider, host: KernelProvider, wanted: Container[Value], unrounded: Container[Value]
) -> tuple[Partition, list[Need]]:
    """The partition, and what to feed to each of its inputs. `wanted` holds the values that are read later."""
    written = [value for member in group.members for value in member.node.results]
    inside = set(written)
    inputs: dict[tuple[Value, bool], Value] = {}
    host_values, host_nodes, nodes, bodies = set(), {}, [], {}

    def operand(value: Value | None, on_host: bool) -> Value | None:
        if value is None or value.const is not None or value in inside:
            return value
        if (value, on_host) not in inputs:
            # One value may be needed both on the device and on the host, so the host gets a twin.
            inputs[value, on_host] = replace(value) if on_host else value
        return inputs[value, on_host]

    for member in group.members:
        on_host, count = () if provider is host else member.host_reads, len(member.node.inputs)
        reads: list[Any] = [operand(item, at in on_host) for at, item in enumerate(member.reads)]
        nodes.append(node := replace(member.node, inputs=reads[:count], captures=reads[count:]))
        if member.bodies:
            bodies[node] = _bodies(member, provider, host)
        if member.is_inlined and provider is not host:
            host_nodes[node] = host_function(node, host, provider)
            host_values.update(node.results)
    host_values.update(twin for (_, on_host), twin in inputs.items() if on_host)
    outputs = [value for value in written if value in wanted]
    partition = Partition(
        list(inputs.values()),
        nodes,
        outputs,
        provider.name,
        host_values=frozenset(host_values),
        host_nodes=host_nodes,
        unrounded=frozenset(value for value in outputs if value in unrounded),
        bodies=bodies,
    )
    return partition, [Need(value, HOST if on_host else provider.device) for value, on_host in inputs]


def _bodies(placed: Placed, provider: Provider, host: KernelProvider) -> dict[str, Partition]:
    return {name: _body(body, provider, host) for name, body in placed.bodies.items()}


def _body(body: PlacedBody, provider: Provider, host: KernelProvider) -> Partition:
    host_nodes = {item.node: host_function(item.node, host, provider) for item in body.members if item.is_inlined}
    return Partition(
        body.inputs,
        [item.node for item in body.members],
        body.outputs,
        provider.name,
        host_values=frozenset(body.host_inputs.union(*(node.results for node in host_nodes))),
        host_nodes=host_nodes,
        bodies={item.node: _bodies(item, provider, host) for item in body.members if item.bodies},
    )


def host_function(node: Node, host: KernelProvider, reader: Provider) -> HostFunction:
    function = host.bind(node)
    if reader.widens_float16 or not any(map(is_float16, node.outputs)):
        return function
    halves = [is_float16(value) for value in node.outputs]
    return lambda inputs: [rounded(y) if is_half else y for y, is_half in zip(function(inputs), halves)]
