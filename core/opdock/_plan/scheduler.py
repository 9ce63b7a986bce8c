"""Turning a simplified graph into a program: place, group, compile, and add the transfers."""

import logging
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

from opdock._cache.records import Section
from opdock._contract.checked import checked, compiled, expected_results
from opdock._contract.device import HOST, Device
from opdock._contract.executable import Executable, compile_error, reason_of
from opdock._contract.program import Program
from opdock._contract.provider import Partition, Provider
from opdock._ir.editing import identity, live_nodes
from opdock._ir.float16 import is_float16, rounds
from opdock._ir.graph import Graph, Node, Value
from opdock._ir.traits import LOOPS, SHAPE_READERS, TREE_ENSEMBLES
from opdock._load.expansion import expand
from opdock._place.bodies import bodies_of, captured
from opdock._place.grouping import Group
from opdock._place.placed import Placed, with_bodies
from opdock._place.placer import Placer
from opdock._plan.account import Account, Compiled
from opdock._plan.builder import ProgramBuilder
from opdock._plan.control import CONTROL_FLOW_CLASSES
from opdock._plan.graph_records import partition_record
from opdock._plan.judging import accepted_groups, crossing_values
from opdock._plan.partitions import Need, make_partition
from opdock._plan.plan import SHAPE_ARITHMETIC, Placement, Providers
from opdock._simplify.context import Context, Level
from opdock._simplify.folding import infer_and_fold
from opdock._simplify.pipeline import simplify
from opdock.errors import InvalidArgument, InvalidGraph, NotImplemented

log = logging.getLogger("opdock")


class Scheduler:
    """Compiles a graph and its subgraphs, and keeps account of what went where."""

    def __init__(self, providers: Providers, context: Context, account: Account, is_saved: bool = False) -> None:
        self._is_saved, self._context = is_saved, context
        self.placements: list[Placement] = []
        self.account = account
        self.providers = providers
        barred = {name: f"failed to compile: {reason}" for name, reason in providers.failed.items()}
        self._placer = Placer(providers.host, context.catalog, partial(_expanded, context), barred)
        self._read_unrounded: set[Value] = set()
        self._compiled: list[Node] = []
        self._failed: set[Provider] = set()
        self._read_on: dict[Value, set[Device]] = {}
        self.roaming_home = HOST if all(provider.device is HOST for provider in providers.listed) else None
        """Where a graph's inputs and control flow's outputs are, or None if that is known only in a run."""

    def compile(self, graph: Graph, captures: Iterable[Value] = (), unrounded: Collection[int] = ()) -> Program:
        """A body's `captures` may be unrounded float16, and its outputs at the positions `unrounded` stay so."""
        builder = ProgramBuilder(self.roaming_home)
        builder.unrounded.update(value for value in captures if is_float16(value) and value.const is None)
        self._read_unrounded.update(graph.outputs[at] for at in unrounded)
        self._schedule(graph.nodes, graph.outputs, self.providers.in_order, builder)
        outputs = [value if at in unrounded else builder.rounded(value) for at, value in enumerate(graph.outputs)]
        self._read_on.update(builder.read_on)
        self.account.moves += builder.moves
        self.account.homes.update(builder.homes)
        return builder.program(graph.inputs, outputs)

    def groups(self, nodes: Sequence[Node], outputs: Collection[Value], order: Sequence[Provider]) -> list[Group]:
        """Where nodes would go. Nothing is compiled."""
        return accepted_groups(nodes, outputs, order, self._placer, self.providers, self._context)

    def release_constants(self) -> None:
        """Executables keep their nodes for errors and profiles, which must not keep weights alive."""
        for node in self._compiled:
            node.expansion = None
            if node.operator in TREE_ENSEMBLES:
                node.attributes = {}
            for value in [*node.operands, *(value for body in node.subgraphs for value in body.inputs)]:
                value.const = None

    def _schedule(
        self, nodes: Sequence[Node], outputs: Iterable[Value], providers: Sequence[Provider], builder: ProgramBuilder
    ) -> None:
        groups = self.groups(nodes, outputs := set(outputs), providers)
        wanted = crossing_values(groups, outputs)
        for each in groups:
            written = {value for member in each.members for value in member.node.results}
            self._read_unrounded.update(value for value in _computed_with(each) if value not in written)
            self._compiled += (member.node for member in with_bodies(each.members))
        for each in groups:
            if each.provider is None:
                self._control_flow(each.members[0], builder)
            else:
                self._partition(each, each.provider, wanted, providers, builder)

    def _control_flow(self, placed: Placed, builder: ProgramBuilder) -> None:
        node = placed.node
        self._record(placed, None)
        snapshot = self._snapshot(Partition([], [node], []))
        passed_on = self._read_unrounded if node.op_type == "If" else ()
        unrounded = {at: value for at, value in enumerate(node.outputs) if value is not None and value in passed_on}
        bodies = {
            name: self.compile(body, body.inputs[len(body.inputs) - len(node.captures) :], unrounded)
            for name, body in bodies_of(node).items()
        }
        executable = CONTROL_FLOW_CLASSES[node.op_type](node, bodies)
        self.account.partitions.append(Compiled(None, [node], executable))
        self._keep(executable, snapshot)
        captures = [value if value.const is None else None for value in node.captures]  # bodies hold their constants
        if node.operator in LOOPS:  # or each trip would move them
            for at, (inner, outer) in enumerate(captured(node, node.subgraphs[0]), 1):
                if len(devices := self._read_on.get(inner, set())) == 1:
                    captures[-at] = builder.fetch(Need(outer, next(iter(devices))), shape_only=False)
        inputs = [value and builder.rounded(value) for value in node.inputs]
        builder.add(executable, [*inputs, *captures], node.outputs, "core")
        builder.unrounded.update(unrounded.values())

    def _partition(
        self,
        each: Group,
        provider: Provider,
        wanted: set[Value],
        providers: Sequence[Provider],
        builder: ProgramBuilder,
    ) -> None:
        partition, needs = make_partition(each, provider, self.providers.host, wanted, self._read_unrounded)
        snapshot, expected, start = self._snapshot(partition), expected_results(partition), time.perf_counter()
        constant_bytes = sum(value.const.nbytes for value in partition.constants() if value.const is not None)
        try:
            executable = compiled(provider.compile(partition))
        except (InvalidGraph, InvalidArgument):
            raise  # the model is at fault, and another provider would only hide that
        except Exception as error:
            self._fall_back(each, provider, partition.outputs, providers, builder, error)
            return
        self._compiled += partition.nodes
        self._keep(executable, snapshot)
        seconds = time.perf_counter() - start
        self.account.partitions.append(
            Compiled(provider, partition.all_nodes(), executable, seconds, partition.inputs, constant_bytes)
        )
        for member in with_bodies(each.members):
            self._record(member, member.provider)
        contents = {value for node in partition.nodes if node.operator not in SHAPE_READERS for value in node.operands}
        inputs = []
        for value, need in zip(partition.inputs, needs):
            if not provider.widens_float16:
                need = need._replace(value=builder.rounded(need.value))
            inputs.append(builder.fetch(need, shape_only=need.device is HOST and value not in contents))
        builder.add(checked(executable, provider, partition, expected), inputs, partition.outputs, provider.name)
        if provider.widens_float16:
            builder.unrounded.update(filter(is_float16, partition.outputs))
        builder.homes.update(
            {value: HOST if value in partition.host_values else provider.device for value in partition.outputs}
        )

    def _fall_back(
        self,
        each: Group,
        provider: Provider,
        outputs: Sequence[Value],
        providers: Sequence[Provider],
        builder: ProgramBuilder,
        error: Exception,
    ) -> None:
        others = [other for other in providers if other is not provider]
        first, reason = len(self.placements), reason_of(error)
        fatal = compile_error(provider.name, error)
        if not others or provider is self.providers.host:
            raise fatal from error
        try:
            self._schedule([member.node for member in each.members], outputs, others, builder)
        except NotImplemented:
            raise fatal from error
        self.account.has_fallen_back = True
        if provider not in self._failed:
            self._failed.add(provider)
            log.warning("%s failed to compile a partition, which runs on the next provider: %s", provider.name, reason)
        failure = f"{provider.name}: failed to compile: {reason}"
        self.placements[first:] = [
            replace(row, reason="; ".join(filter(None, (failure, row.reason)))) for row in self.placements[first:]
        ]

    def _snapshot(self, partition: Partition) -> Section | None:
        return Section(partition_record(partition)) if self._is_saved else None

    def _keep(self, executable: Executable, snapshot: Section | None) -> None:
        if snapshot:
            self.account.snapshots[executable] = snapshot

    def _record(self, placed: Placed, provider: Provider | None) -> None:
        node = placed.node
        reason = "; ".join(f"{name}: {why}" for name, why in placed.refusals.items())
        if placed.is_shape_arithmetic:
            reason = SHAPE_ARITHMETIC
        name, kernel = (provider.name, provider.kernel_name(node)) if provider else ("core", node.op_type)
        self.placements.append(Placement(node.name, node.op_type, name, kernel, reason))


def _expanded(context: Context, node: Node) -> list[Node] | None:
    nodes = expand(node, context.catalog)
    if nodes is None:
        return None
    if node.expansion is None and not rounds(node):
        for inner in Graph([], nodes, []).walk():
            inner.is_internal = True
    # The outputs are already in use elsewhere, so an expansion that is only tried must not change them.
    before = [(value, value.type) for value in node.results]
    context = replace(context, level=max(context.level, Level.BASIC), removed=Counter())
    nodes = infer_and_fold(nodes, context, partial(simplify, context=context))
    for value, kind in before:
        if value.const is not None:
            nodes.insert(0, identity(replace(value), value, node, context.catalog))
        value.type, value.const = kind or value.type, None
    return live_nodes(nodes, node.results)


def _computed_with(each: Group) -> list[Value]:
    """The float16 values that a group reads as they are, which must therefore not be rounded on the way."""
    if each.provider is None:
        operands = each.members[0].node.captures
    else:
        nodes = [member.node for member in each.members if each.provider.widens_float16]
        operands = [value for node in nodes if node.operator not in SHAPE_READERS for value in node.operands]
    return [value for value in operands if is_float16(value)]
