"""Placing and grouping nodes until each provider accepts its partitions as wholes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

from opdock._contract.provider import Provider, partition_refusals
from opdock._ir.graph import Node, Value
from opdock._place.grouping import Group, group
from opdock._place.placed import Placed
from opdock._place.placer import Placer
from opdock._plan.partitions import make_partition
from opdock._plan.plan import Providers
from opdock._simplify.context import Context
from opdock._simplify.folding import infer_and_fold
from opdock._simplify.pipeline import simplify
from opdock._simplify.quantized.weights import weight_nodes


def accepted_groups(
    nodes: Sequence[Node],
    outputs: Collection[Value],
    order: Sequence[Provider],
    placer: Placer,
    providers: Providers,
    context: Context,
) -> list[Group]:
    """A declined node only ever moves down the `order`, so this ends.

    A provider is asked only once those before it are content, since what they decline may join its partitions.
    """
    placed = placer.place(nodes, outputs, order)
    judges = [each for each in order if type(each).check_partition is not Provider.check_partition]
    while True:
        groups = group(placed, providers.host, providers.cut_before)
        declined = next(filter(None, (_declined(judge, groups, outputs, providers) for judge in judges)), None)
        if declined is None:
            return groups
        placed = placer.place_again(_with_weights_folded(placed, declined, context), declined, order)


def crossing_values(groups: Iterable[Group], outputs: Iterable[Value]) -> set[Value]:
    """Those that are read outside the group that writes them."""
    wanted = set(outputs)
    for each in groups:
        written = {value for member in each.members for value in member.node.results}
        wanted.update(value for member in each.members for value in member.node.operands if value not in written)
    return wanted


def _declined(
    judge: Provider, groups: Sequence[Group], outputs: Iterable[Value], providers: Providers
) -> dict[Placed, str]:
    wanted, declined = crossing_values(groups, outputs), {}
    for each in groups:
        if each.provider is judge:
            partition, _ = make_partition(each, judge, providers.host, wanted, ())
            members = dict(zip(partition.nodes, each.members))
            declined.update({members[node]: why for node, why in partition_refusals(judge, partition).items()})
    return declined


def _with_weights_folded(placed: Sequence[Placed], declined: Mapping[Placed, str], context: Context) -> list[Placed]:
    """Weights were left quantised for the sake of the nodes that are now declined."""
    weights, needed, stranded = set(weight_nodes([item.node for item in placed])), set[Value](), []
    for item in reversed(placed):
        if item in declined or (item.node in weights and not needed.isdisjoint(item.node.results)):
            needed.update(item.node.operands)
            stranded += [item.node] if item.node in weights else []
    folded = set(stranded).difference(infer_and_fold(stranded[::-1], context, partial(simplify, context=context)))
    return [item for item in placed if item.node not in folded]
