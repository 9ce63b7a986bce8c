"""From timed steps to the rows of a profile."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opdock._contract.executable import Launch
from opdock._ir.graph import Value
from opdock._ir.traits import SHAPE_READERS
from opdock._ir.types import TensorType
from opdock._plan.account import Account
from opdock._tools.diagnostics.cost import is_product, operations, traffic
from opdock._tools.diagnostics.measuring import Measurements
from opdock._tools.diagnostics.peak import Peak
from opdock._tools.diagnostics.records import ProfileStep
from opdock._tools.diagnostics.steps import COMPUTE, TimedStep, kind_of, operands_of, types_in

_FAR_BELOW_PEAK, _SHARE_THAT_MATTERS = 0.2, 0.02
_LEAST_JUDGED_SECONDS = 100e-6
"""Below this, a call's time is mostly that of stopping to measure it."""


class _Work(NamedTuple):
    """What one call does. The inputs include weights, and a count that is unknown is 0."""

    inputs: Sequence[TensorType]
    outputs: Sequence[TensorType]
    operations: int
    bytes: int


def profile_rows(
    measured: Measurements, types: Mapping[str, TensorType], peaks: Mapping[str, Peak]
) -> tuple[ProfileStep, ...]:
    """`types` are by the names of values, and `peaks` by those of providers."""
    total, types = sum(measured.step_seconds), {**_reported_types(measured.steps), **types}
    # A launch that stands for a whole partition has no kernel's name.
    placed = {row.node: f":{row.kernel}" for row in measured.plan.placements if row.provider in measured.cut}

    def row(step: TimedStep, seconds: float, after: tuple[int, ...]) -> ProfileStep:
        launch = step.first
        nodes = launch.nodes if step.kind == COMPUTE else ()
        product = next(filter(is_product, nodes), None)
        head = product or next(iter(launch.nodes), None)
        calls = [(_work(call, types), count) for call, count in Counter(step.calls).items()]
        gflops = _rate(sum(work.operations * count for work, count in calls), seconds)
        bandwidth = _rate(sum(work.bytes * count for work, count in calls), seconds)
        of_peak = _of_peak(gflops, bandwidth, peaks.get(launch.provider), product is not None)
        share = seconds / total if total > 0 else 0
        matters = share >= _SHARE_THAT_MATTERS and seconds / len(step.calls) >= _LEAST_JUDGED_SECONDS
        suffix = placed.get(head.name, "") if head and nodes else ""
        return ProfileStep(
            kind=step.kind,
            name=head.name if head else launch.kernel,
            operators=tuple(node.op_type for node in nodes),
            nodes=tuple(dict.fromkeys(name for node in launch.nodes for name in (node.name, *node.origins))),
            provider=launch.provider,
            kernels=tuple(dict.fromkeys(each.launch.kernel + suffix for each in step.timed)),
            inputs=tuple(map(str, calls[0][0].inputs)),
            outputs=tuple(map(str, calls[0][0].outputs)),
            after=after,
            calls=len(step.calls),
            seconds=seconds,
            share=share,
            gflops=gflops,
            gigabytes_per_second=bandwidth,
            of_peak=of_peak,
            slow=matters and of_peak is not None and of_peak < _FAR_BELOW_PEAK,
        )

    return tuple(map(row, measured.steps, measured.step_seconds, _predecessors(measured.steps, measured.plan.account)))


def _reported_types(steps: Sequence[TimedStep]) -> dict[str, TensorType]:
    """Of the results whose sizes may follow from data, for the steps that read them. In a loop they may change."""
    launches = (step.first for step in steps if step.kind == COMPUTE and len(step.calls) == 1 and step.first.nodes)
    return {
        value.name: kind
        for launch in launches
        if len(launch.nodes[-1].results) == len(launch.outputs)
        for value, kind in zip(launch.nodes[-1].results, launch.outputs)
    }


def _work(launch: Launch, inferred: Mapping[str, TensorType]) -> _Work:
    nodes = launch.nodes
    if not nodes:
        return _Work(launch.inputs, launch.outputs, 0, traffic((), launch.inputs, launch.outputs))
    if kind_of(launch) != COMPUTE:  # its types are those of the nodes that it serves, and not of what it copies
        return _Work(launch.inputs, launch.outputs, 0, 0)
    types = types_in(launch, inferred)
    inputs = [types[value] for value in operands_of(nodes) if value in types]
    outputs = launch.outputs or [types[value] for value in nodes[-1].results if value in types]
    return _Work(inputs, outputs, operations(nodes, types) or 0, traffic(nodes, inputs, outputs))


def _rate(amount: int, seconds: float) -> float | None:
    return amount / seconds / 1e9 if amount and seconds > 0 else None


def _of_peak(gflops: float | None, bandwidth: float | None, peak: Peak | None, is_product: bool) -> float | None:
    if peak is None or (is_product and not (gflops and peak.gflops)):
        return None  # by its traffic alone, any product would look slow
    pairs = (gflops, peak.gflops), (bandwidth, peak.gigabytes_per_second)
    return max((rate / limit for rate, limit in pairs if rate and limit), default=None)


def _predecessors(steps: Sequence[TimedStep], account: Account) -> list[tuple[int, ...]]:
    """A node with no launch of its own, such as a view, passes on what it reads."""
    homes = {node: at for at, step in enumerate(steps) if step.kind == COMPUTE for node in step.first.nodes}
    found: list[set[int]] = [set() for _ in steps]
    writers: dict[Value, set[int]] = {}
    for node in (node for partition in account.partitions for node in partition.nodes):
        read = set[int]().union(*(writers.get(value, ()) for value in node.operands))
        if node in homes:
            found[homes[node]] |= read - {homes[node]}
        passed = set() if node.operator in SHAPE_READERS else read
        writers.update(dict.fromkeys(node.results, {homes[node]} if node in homes else passed))
    return [tuple(sorted(each)) for each in found]
