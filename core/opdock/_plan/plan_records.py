"""A plan as plain data: its program, the graph of each partition, and whatever the providers save of those."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

from opdock._cache.records import Section
from opdock._contract.checked import Checked, checked, compiled, unchecked
from opdock._contract.executable import Executable
from opdock._contract.program import Program
from opdock._contract.provider import HostFunction, Partition, Provider, partition_refusals, refusal
from opdock._contract.saving import reporting_load, saved_work
from opdock._interrupts import uninterrupted
from opdock._ir.graph import Node
from opdock._plan.account import Account, Compiled
from opdock._plan.graph_records import SavedPartition
from opdock._plan.partitions import host_function
from opdock._plan.plan import Placement, Plan, Providers
from opdock._plan.transfers import Round, ShapeOnly, Transfer


def plan_record(plan: Plan, providers: Providers) -> dict[str, Any]:
    """All but "executables", which grow as the plan runs. The plan must have been made with its `snapshots`."""
    partitions = plan.account.partitions
    positions = {each.executable: at for at, each in enumerate(partitions)}

    def describe(executable: Executable) -> list[Any]:
        if isinstance(executable, Transfer):
            owners = (each.name for each in providers.everyone if each.device is executable.device)
            return ["transfer", next(owners)]
        if isinstance(executable, Round | ShapeOnly):
            return [type(executable).__name__]
        if partitions[at := positions[unchecked(executable)]].provider:
            return ["partition", at, list(map(tuple, executable.expected)) if isinstance(executable, Checked) else ()]
        bodies: Mapping[str, Program] = executable.bodies  # type: ignore[attr-defined]
        return ["control", at, {name: body.record(describe) for name, body in bodies.items()}]

    return {
        "partitions": [
            (each.provider and each.provider.name, plan.account.snapshots[each.executable]) for each in partitions
        ],
        "program": plan.executable.record(describe),
        "names": (plan.input_names, plan.output_names),
        "host_only": plan.host_only,
        "placements": Section([tuple(vars(row).values()) for row in plan.placements]),
    }


def saved_executables(plan: Plan) -> list[Any]:
    return [each.provider and saved_work(each.provider, each.executable) for each in plan.account.partitions]


def restored_plan(record: Mapping[str, Any], providers: Providers) -> Plan:
    """It raises if a provider no longer takes its nodes."""
    by_name, loaded = {each.name: each for each in providers.everyone}, dict[int, Compiled]()

    def graph(at: int, reader: Provider) -> Partition:
        return SavedPartition.of(record["partitions"][at][1].data, partial(_deferred_function, providers, reader))

    def make(step: Sequence[Any]) -> Executable:
        match step:
            case ["transfer", name]:
                return Transfer(by_name[name].device)
            case ["partition", at, expected]:
                provider = by_name[record["partitions"][at][0]]
                partition = graph(at, provider)
                loaded[at] = Compiled(provider, (), _loaded(provider, partition, record["executables"][at]))
                return checked(loaded[at].executable, provider, partition, expected)
            case ["control", at, bodies]:
                with uninterrupted():
                    from opdock._plan.control import CONTROL_FLOW_CLASSES

                (node,) = graph(at, providers.host).nodes
                programs = {name: Program.restored(body, make) for name, body in bodies.items()}
                loaded[at] = Compiled(None, (), CONTROL_FLOW_CLASSES[node.op_type](node, programs))
            case _:
                return Round() if step[0] == "Round" else ShapeOnly()
        return loaded[at].executable

    program, (inputs, outputs) = Program.restored(record["program"], make), record["names"]
    account = Account(partitions=[loaded[at] for at in range(len(loaded))])
    return Plan(program, inputs, outputs, _SavedPlacements(record["placements"]), record["host_only"], account)


def _loaded(provider: Provider, graph: Partition, saved: Any) -> Executable:
    with reporting_load(provider):
        if saved is not None and (executable := provider.load(graph, saved)):
            return compiled(executable)
    for node in graph.nodes:
        if node not in graph.host_nodes and (reason := refusal(provider, node)):
            raise ValueError(f"{provider.name} now declines {node}: {reason}")
    for node, reason in partition_refusals(provider, graph).items():
        raise ValueError(f"{provider.name} now declines {node}: {reason}")
    return compiled(provider.compile(graph))


def _deferred_function(providers: Providers, reader: Provider, node: Node) -> HostFunction:
    function = cache(partial(host_function, node, providers.host, reader))
    return lambda inputs: function()(inputs)


class _SavedPlacements:
    def __init__(self, section: Section) -> None:
        self._section = section

    def __iter__(self) -> Iterator[Placement]:
        return (Placement(*row) for row in self._section.data())
