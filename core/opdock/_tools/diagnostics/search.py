"""Finding the node at which a provider's results leave cpu-numpy's.

Asking a provider for every value would undo its fusions, and hide their faults. So it is asked only for the values
that end its steps. Each is compared twice: with cpu-numpy's own run, and with what cpu-numpy makes of the provider's
inputs to that step. Only the second can show that the step itself is wrong.
"""

import contextlib
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from opdock._contract.executable import Launch
from opdock._ir.graph import Value
from opdock._ir.traits import CONTROL_FLOW, SHAPE_READERS
from opdock._ir.types import TensorType
from opdock._session.options import NEVER_CANCELLED
from opdock._session.planner import Planner
from opdock._session.request import Feeds
from opdock._session.results import owned
from opdock._session.timing import time_launches
from opdock._tools.diagnostics.difference import default_tolerance, difference, dtypes_in, holds_floats, jittered
from opdock._tools.diagnostics.reference import Reference
from opdock._tools.diagnostics.steps import COMPUTE, kind_of, operands_of
from opdock._tools.diagnostics.subject import Progress
from opdock.errors import OpdockError

WRONG, WRONG_WHEN_FUSED, ROUNDING = "wrong", "wrong when fused", "rounding"
_JITTER_TRIALS, _JITTER_MARGIN = 3, 8


@dataclass(frozen=True, kw_only=True)
class Departure:
    """A result that is not cpu-numpy's. Errors are fractions of its largest element, and at most 1."""

    cause: str
    """One of:
    "wrong": the node differs from cpu-numpy's on the same inputs, by more than rounding explains;
    "wrong when fused": the same, but only where its inputs are not asked for;
    "rounding": the node is right, and passes on or amplifies differences that are within the tolerance.
    """
    node: str
    op_type: str
    value: str
    provider: str
    kernels: tuple[str, ...]
    fused: tuple[str, ...]
    """The nodes of its step."""
    inputs: Mapping[str, str]
    """Those of the step, without constants."""
    error: float
    """Against cpu-numpy's own run."""
    own_error: float
    """Against cpu-numpy on the provider's inputs to the step."""
    input_error: float
    """The largest error among those inputs."""
    tolerance: float


class _Observed(NamedTuple):
    """One run on the providers."""

    known: Mapping[Value, Any]
    """The values that were asked for, the inputs and the constants."""
    launches: Mapping[str, Sequence[Launch]]
    """By the name of each value that their nodes write."""


class _Verdict(NamedTuple):
    cause: str
    value: Value
    run: _Observed


class Search:
    def __init__(self, planner: Planner, feeds: Feeds, tolerance: float | None, progress: Progress) -> None:
        self._planner, self._feeds, self._tolerance_given, self._progress = planner, feeds, tolerance, progress
        self._reference = reference = Reference(planner, feeds)
        self.unchecked = reference.unchecked
        self.errors: dict[Value, float] = {}
        """For each value that ends a step."""
        self.output_errors: dict[str, float] = {}
        self.first_departure: Departure | None = None
        self.first_wrong: Departure | None = None
        self._ordinary = self._observe(reference.graph.outputs)
        self._stepwise = self._observe(self._step_ends())
        self._check_outputs(self._walk())

    def _observe(self, values: Iterable[Value]) -> _Observed:
        reference = self._reference
        drawn = [value for node in reference.unchecked for value in node.results]
        wanted = [value for value in dict.fromkeys([*values, *drawn]) if value in reference.named]
        request = self._planner.request([value.name for value in wanted], self._feeds)
        executable, inputs = request.plan.executable, request.inputs(self._feeds)
        everyone, launches = self._planner.providers.everyone, defaultdict(list)
        for launch, *_ in time_launches(executable.launches(inputs, NEVER_CANCELLED), NEVER_CANCELLED, everyone)[1]:
            for node in launch.nodes if kind_of(launch) == COMPUTE else ():
                for value in node.results:
                    launches[value.name].append(launch)
        results = owned(request.pick(executable.run(inputs, NEVER_CANCELLED)), inputs)  # the way that users run
        return _Observed(ChainMap(dict(zip(wanted, results)), reference.given), launches)

    def _step_ends(self) -> list[Value]:
        launched, graph = self._ordinary.launches, self._reference.graph
        groups = {launch.nodes for launches in launched.values() for launch in launches}
        names = {
            value.name for nodes in groups for value in (*operands_of(nodes), *nodes[-1].results)
        } & launched.keys()
        ends = (
            value
            for node in graph.nodes
            for value in node.results
            if value.name in names or node.operator in CONTROL_FLOW
        )
        return [*ends, *graph.outputs]

    def _walk(self) -> Mapping[Value, Any]:
        """Go through cpu-numpy's own run, and judge each value that departs from it. Returns its outputs."""
        reference, run = self._reference, self._stepwise
        nodes, values = reference.graph.nodes, dict(reference.given)
        last_reader = {value: node for node in nodes for value in node.operands}
        last_reader = {value: last_reader[value] for value in last_reader.keys() - reference.graph.outputs}
        for position, node in enumerate(nodes, 1):
            self._progress(f"Node {position:,} of {len(nodes):,}")
            if node in reference.unchecked:
                values.update({value: run.known[value] for value in node.results})
                continue
            try:
                values.update(reference.run(node, values))
            except OpdockError:
                if self.first_departure is None:
                    raise
                # The runs have parted, and the provider's random numbers no longer have the shape for this one.
                values.update({value: reference.compute(value, run.known) for value in node.results})
            for value in node.results:
                if value in run.known:
                    self.errors[value] = difference(run.known[value], values[value]).largest
                    self._judge(value, run, self.errors[value])
            for value in node.operands:
                if last_reader.get(value) is node:
                    values.pop(value, None)
        return values

    def _check_outputs(self, expected: Mapping[Value, Any]) -> None:
        """Asking for values changes how memory is reused, which can hide a fault too."""
        run = self._stepwise if self.unchecked else self._ordinary  # no two runs draw the same numbers
        for value in self._reference.graph.outputs:
            self.output_errors[value.name] = error = difference(run.known[value], expected[value]).largest
            if value in self.errors and self.errors[value] <= self._tolerance(value, self._stepwise):
                self.errors[value] = error
                self._judge(value, run, error)

    def _judge(self, value: Value, run: _Observed, error: float) -> None:
        if self.first_wrong is None and error > 0 and error > self._tolerance(value, run):
            verdict = self._verdict(value, run)
            if verdict.cause != ROUNDING:
                self.first_wrong = self._described(verdict)
            self.first_departure = self.first_departure or self.first_wrong or self._described(verdict)

    def _verdict(self, value: Value, run: _Observed) -> _Verdict:
        nodes, tolerance = self._reference.leading_to([value], run.known), self._tolerance(value, run)
        if self._own_error(value, run) <= tolerance:
            return _Verdict(ROUNDING, value, run)
        if len(nodes) > 1:
            apart = self._apart
            for inner in (result for node in nodes for result in node.results if result in apart.known):
                if self._is_wrong(inner, apart):
                    return _Verdict(WRONG, inner, apart)
            if difference(run.known[value], apart.known[value]).largest <= tolerance:
                return _Verdict(ROUNDING, value, run)  # the same result came from nodes that are each right
        if not self._is_wrong(value, run):
            return _Verdict(ROUNDING, value, run)
        return self._bisect(value, run) if len(nodes) > 1 else _Verdict(WRONG, value, run)

    @cached_property
    def _apart(self) -> _Observed:
        self._progress("Running each node apart")
        return self._observe(value for node in self._reference.graph.nodes for value in node.results)

    def _bisect(self, value: Value, run: _Observed) -> _Verdict:
        """The earliest of a step's values that is wrong when it alone is asked for."""
        reference, known = self._reference, run.known
        nodes = reference.leading_to([value], known)
        inputs = [each for each in operands_of(nodes) if each not in reference.given]
        suspects = [node.results[0] for node in nodes[:-1] if node.results[0] in reference.named]
        while suspects:
            self._progress(f"Narrowing down {len(suspects) + 1:,} fused nodes")
            middle = suspects[len(suspects) // 2]
            trial, before = self._observe([*inputs, middle]), set(reference.leading_to([middle], known))
            if is_wrong := self._is_wrong(middle, trial):
                value, run = middle, trial
            suspects = [
                each for each in suspects if each is not middle and (reference.producers[each] in before) == is_wrong
            ]
        return _Verdict(WRONG_WHEN_FUSED, value, run)

    def _is_wrong(self, value: Value, run: _Observed) -> bool:
        """Whether it differs on the same inputs, and by far more than cpu-numpy's result moves under other rounding."""
        compute = partial(self._reference.compute, value, run.known)
        own = difference(run.known[value], expected := compute())
        if own.largest <= self._tolerance(value, run):
            return False
        for trial in range(_JITTER_TRIALS):
            with contextlib.suppress(OpdockError):  # a varied size or index may be invalid
                moved = difference(compute(partial(jittered, trial=trial)), expected)
                if all(error <= _JITTER_MARGIN * movement for error, movement in zip(own, moved)):
                    return False
        return True

    def _own_error(self, value: Value, run: _Observed) -> float:
        return difference(run.known[value], self._reference.compute(value, run.known)).largest

    def _error(self, value: Value, run: _Observed) -> float:
        reference = self._reference
        drawn = {each: run.known[each] for node in reference.unchecked for each in node.results}
        if value in self.errors or value in drawn or value in reference.given:
            return self.errors.get(value, 0)
        return difference(run.known[value], reference.compute(value, ChainMap(drawn, reference.given))).largest

    def _tolerance(self, value: Value, run: _Observed) -> float:
        if not holds_floats(run.known[value]):
            return 0
        if self._tolerance_given is not None:
            return self._tolerance_given
        nodes = self._reference.leading_to([value], run.known)
        touched = {each for node in nodes for each in (*node.operands, *node.results)}
        dtypes = {each.dtype for each in touched if each.dtype and each not in self._reference.given}
        return default_tolerance(dtypes | dtypes_in(run.known[value]))

    def _described(self, verdict: _Verdict) -> Departure:
        (cause, value, run), reference = verdict, self._reference
        nodes, launches = reference.leading_to([value], run.known), run.launches.get(value.name, ())
        read = {value for each in nodes if each.operator not in SHAPE_READERS for value in each.operands}
        node, inputs = nodes[-1], [each for each in operands_of(nodes) if each in read]
        placed = (row.provider for row in self._planner.main.placements if row.node == node.name)
        variables = (each for each in inputs if each not in reference.given or each in reference.graph.inputs)
        arrays = {each.name: run.known[each] for each in variables if hasattr(run.known[each], "shape")}
        launched = {name for launch in launches for each in launch.nodes for name in (each.name, *each.origins)}
        return Departure(
            cause=cause,
            node=node.name,
            op_type=node.op_type,
            value=value.name,
            provider=launches[0].provider if launches else next(placed, "core"),
            kernels=tuple(dict.fromkeys(launch.kernel for launch in launches)),
            fused=tuple(each.name for each in nodes if each.name in launched or each is node),
            inputs={name: str(TensorType(array.dtype, array.shape)) for name, array in arrays.items()},
            error=self._error(value, run),
            own_error=self._own_error(value, run),
            input_error=max((self._error(each, run) for each in inputs), default=0),
            tolerance=self._tolerance(value, run),
        )
