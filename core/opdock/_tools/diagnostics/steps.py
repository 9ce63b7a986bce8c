"""From the launches of a run to its steps: one for each group of nodes, transfer or change of layout."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from opdock._contract.executable import Launch
from opdock._ir.graph import Node, Value
from opdock._ir.types import TensorType
from opdock._session.timing import Timed
from opdock._tools.diagnostics.cost import is_product
from opdock._tools.diagnostics.sizes import fits, is_concrete

COMPUTE, LAYOUT, TRANSFER = "compute", "layout", "transfer"


@dataclass(eq=False)
class TimedStep:
    """A step's launches. In a loop it is called many times, and a call may take many launches."""

    kind: str
    calls: list[Launch] = field(default_factory=list)
    """The first launch of each call."""
    timed: list[Timed] = field(default_factory=list)

    @property
    def first(self) -> Launch:
        return self.calls[0]

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.timed)


def kind_of(launch: Launch) -> str:
    if launch.kernel == "relayout":
        return LAYOUT
    return TRANSFER if launch.provider == "core" else COMPUTE


def gather(run: Sequence[Timed]) -> dict[Hashable, TimedStep]:
    """The steps in the order of their first launches. Their keys are the same from run to run."""
    steps: dict[Hashable, TimedStep] = {}
    open_key: Hashable = None
    unnamed = Counter[Hashable]()
    for timed in run:
        launch, kind = timed.launch, kind_of(timed.launch)
        if launch.starts_body:
            open_key = None
            unnamed.clear()
        key: Hashable = kind, launch.provider, launch.nodes
        if not launch.nodes:  # only its place among its like tells it from them
            key = key, launch.kernel, launch.inputs
            unnamed[key] += 1
            key = key, unnamed[key]
        step = steps.setdefault(key, TimedStep(kind))
        if key != open_key:
            step.calls.append(launch)
        step.timed.append(timed)
        open_key = key if kind == COMPUTE else open_key
    return steps


def operands_of(nodes: Sequence[Node]) -> list[Value]:
    """What a group of nodes reads from outside itself."""
    inside = {value for node in nodes for value in node.results}
    return list(dict.fromkeys(value for node in nodes for value in node.operands if value not in inside))


def types_in(launch: Launch, inferred: Mapping[str, TensorType]) -> dict[Value, TensorType]:
    """The types of the values of a launch's nodes: from inference, and where that falls short, from the launch."""
    values = [value for node in launch.nodes for value in (*node.operands, *node.results)]
    found = {value: value.type if is_concrete(value.type) else inferred.get(value.name) for value in values}
    types = {value: kind for value, kind in found.items() if isinstance(kind, TensorType)}
    head = launch.nodes[0]
    operands = head.operands if len(head.operands) == len(launch.inputs) else operands_of(launch.nodes)
    given = list(launch.inputs)
    for value in operands:  # a packed weight is absent, so the rest are matched in order
        if given and _could_be(types.get(value, value.type), given[0]):
            types.setdefault(value, given.pop(0))
    if len(launch.nodes[-1].results) == len(launch.outputs):
        types = {**dict(zip(launch.nodes[-1].results, launch.outputs)), **types}
        # A product's elementwise epilogue keeps its shape.
        if is_product(head) and launch.outputs and head.results[0].shape == launch.nodes[-1].results[0].shape:
            types.setdefault(head.results[0], launch.outputs[0])
    return types


def _could_be(kind: object, given: TensorType) -> bool:
    return kind is None or (isinstance(kind, TensorType) and fits(given.shape or (), kind))
