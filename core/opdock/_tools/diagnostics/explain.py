"""What planning makes of a model, without running it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate

from opdock._contract.device import HOST
from opdock._contract.executable import CompileFailure, Specialization
from opdock._ir.graph import Value
from opdock._ir.types import TensorType, byte_count
from opdock._load.source import ModelLike, Source
from opdock._plan.account import Account, Move
from opdock._plan.plan import SHAPE_ARITHMETIC, Placement
from opdock._session.planner import Planner
from opdock._session.providers import ProviderList
from opdock._tools.diagnostics.inputs import ModelInputs, Sizes
from opdock._tools.diagnostics.placements import fallen_back
from opdock._tools.diagnostics.sizes import concrete_types, is_concrete
from opdock._tools.diagnostics.specializations import specializations
from opdock._tools.diagnostics.static_shapes import has_fixed_shapes, planner_for
from opdock._tools.diagnostics.subject import (
    FORMAT_VERSION,
    Progress,
    begin,
    chosen_providers,
    naming_lack_of_memory,
    silent,
)


@dataclass(frozen=True, kw_only=True)
class PlannedPartition:
    """Neighbouring nodes that one provider compiled together. It is "core" for control flow that none took."""

    provider: str
    nodes: tuple[str, ...]
    operators: Mapping[str, int]
    weight_bytes: int
    specializations: tuple[Specialization, ...] = ()
    """The sizes of which each new value costs a recording."""
    shape_operators: Mapping[str, int] = field(default_factory=dict)
    """The part of `operators` that is shape arithmetic."""


@dataclass(frozen=True, kw_only=True)
class PlannedTransfer:
    """A copy between devices in each run, if the caller's inputs and outputs are on the host."""

    value: str
    type: str
    source: str
    target: str
    bytes: int | None


@dataclass(frozen=True, kw_only=True)
class DeviceMemory:
    device: str
    weight_bytes: int
    value_bytes: int
    """The most that is alive at once if nodes run one by one. Fusion lowers it, and scratch space raises it."""
    unsized_values: int
    """How many values that leaves out, since their sizes are known only in a run."""


@dataclass(frozen=True, kw_only=True)
class Fallback:
    """The nodes that went to a later provider for one reason."""

    provider: str
    reason: str
    nodes: tuple[str, ...]
    operators: Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class Explanation:
    format_version: int = FORMAT_VERSION
    providers: tuple[str, ...]
    inputs: Mapping[str, str]
    """The types and shapes that the sizes in bytes hold for."""
    nodes_loaded: int
    """With those of subgraphs and inlined functions, and without Constant nodes."""
    removed: Mapping[str, int]
    """The number of nodes that each pass removed."""
    shape_nodes: int
    """How many of the partitions' nodes are shape arithmetic, which stays on the host and is no fallback."""
    partitions: tuple[PlannedPartition, ...]
    transfers: tuple[PlannedTransfer, ...]
    memory: tuple[DeviceMemory, ...]
    fallbacks: tuple[Fallback, ...]
    fixed_shapes: bool = False
    """Whether the inputs' shapes were fixed at load, since the providers then take more nodes."""


@naming_lack_of_memory()
def explain(
    model: ModelLike, providers: ProviderList | None = None, *, sizes: Sizes | None = None, progress: Progress = silent
) -> Explanation:
    """Plan a model as a session would, and say what came of it."""
    begin(progress)
    source, opened = Source(model), chosen_providers(providers)
    inputs = ModelInputs.of(source.outline())
    shapes = inputs.shapes({}, sizes)
    planner = planner_for(source, opened, shapes if sizes else {})
    progress("Working out sizes")
    types = concrete_types(planner, shapes)
    progress("Recording")
    planner, fixed_sizes = _prepared(planner, types, inputs)
    plan, account = planner.main, planner.main.account

    def size(value: Value) -> int | None:
        kind = value.type if is_concrete(value.type) else types.get(value.name)
        return byte_count(kind) if isinstance(kind, TensorType) else None

    of_shapes = {row.node for row in plan.placements if row.reason == SHAPE_ARITHMETIC}
    fetched = [Move(value, account.homes.get(value, HOST), HOST) for value in account.outputs]
    return Explanation(
        providers=tuple(provider.name for provider in opened.in_order),
        inputs={name: str(types.get(name, kind)) for name, kind in planner.description.inputs.items()},
        nodes_loaded=account.nodes_loaded,
        removed=dict(account.removed.most_common()),
        shape_nodes=sum(row.reason == SHAPE_ARITHMETIC for row in plan.placements),
        partitions=tuple(
            PlannedPartition(
                provider=each.provider.name if each.provider else "core",
                nodes=tuple(node.name for node in each.nodes),
                operators=_tally(node.op_type for node in each.nodes),
                weight_bytes=each.weight_bytes,
                specializations=fixed,
                shape_operators=_tally(node.op_type for node in each.nodes if node.name in of_shapes),
            )
            for each, fixed in zip(account.partitions, fixed_sizes)
        ),
        transfers=tuple(
            PlannedTransfer(
                value=value.name,
                type=str(types.get(value.name, value.type or "unknown")),
                source=start.name,
                target=end.name,
                bytes=size(value),
            )
            for value, start, end in [*account.moves, *fetched]
            if start is not end
        ),
        memory=_memory(account, size),
        fallbacks=_fallbacks(plan.placements),
        fixed_shapes=has_fixed_shapes(planner),
    )


def _prepared(
    planner: Planner, types: Mapping[str, TensorType], inputs: ModelInputs
) -> tuple[Planner, list[tuple[Specialization, ...]]]:
    """As in a session, a provider that fails to compile for these shapes loses its nodes."""
    while True:
        try:
            return planner, [specializations(each, types, inputs) for each in planner.main.account.partitions]
        except CompileFailure as failure:
            if failure.provider in planner.providers.failed:
                raise
            planner = planner.without(failure)


def _tally(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())


def _fallbacks(placements: Iterable[Placement]) -> tuple[Fallback, ...]:
    groups = defaultdict(list)
    for row in fallen_back(placements):
        groups[row.provider, row.reason].append(row)
    return tuple(
        Fallback(
            provider=provider,
            reason=reason,
            nodes=tuple(row.node for row in rows),
            operators=_tally(row.op_type for row in rows),
        )
        for (provider, reason), rows in sorted(groups.items(), key=lambda item: -len(item[1]))
    )


def _memory(account: Account, size: Callable[[Value], int | None]) -> tuple[DeviceMemory, ...]:
    """A value is alive on a device from the first node there that touches it to the last."""
    nodes = [
        (each.provider.device if each.provider else HOST, node) for each in account.partitions for node in each.nodes
    ]
    variable = {value for _, node in nodes for value in node.results} | {*account.inputs}
    lives: dict[str, dict[Value, list[int]]] = defaultdict(dict)
    for position, (device, node) in enumerate(nodes):
        for value in variable.intersection([*node.operands, *node.results]):
            lives[device.name].setdefault(value, [position, position])[1] = position
    for value in variable.intersection(account.outputs):
        for name in {HOST.name, account.homes.get(value, HOST).name}:
            lives[name].setdefault(value, [len(nodes), len(nodes)])[1] = len(nodes)
    weights, memory = account.weight_bytes, []
    for name, spans in lives.items():
        changes = [0] * (len(nodes) + 2)
        for value, (first, last) in spans.items():
            changes[first] += size(value) or 0
            changes[last + 1] -= size(value) or 0
        unsized = sum(size(value) is None for value in spans)
        peak = max(accumulate(changes))
        memory.append(DeviceMemory(device=name, weight_bytes=weights[name], value_bytes=peak, unsized_values=unsized))
    return tuple(memory)
