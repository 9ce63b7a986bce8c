"""If, Loop, Scan and SequenceMap. Each body is compiled once, and state stays on its device."""

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opdock._contract.device import HOST, move
from opdock._contract.executable import Executable, Launches, RunContext, node_error
from opdock._ir.geometry import normalize_axis
from opdock._ir.graph import Graph, Node
from opdock._ir.traits import counter_shapes
from opdock._ir.types import Array
from opdock._plan.trips import Trips, scalar
from opdock.errors import OpdockError

_Call = tuple[Executable, Sequence[Any]]
_Calls = Generator[_Call, Sequence[Any], Sequence[Any]]


class ControlFlow(Executable):
    """An operator written as the calls of its bodies, so that one text serves both ways of running.

    In a whole run, `repeat` gets to make a loop's next trips, and returns whether it has made any.
    """

    def __init__(
        self, node: Node, bodies: Mapping[str, Executable], repeat: Callable[[Trips, RunContext], bool] | None = None
    ) -> None:
        self.node, self.bodies, self._repeat = node, bodies, repeat
        self._empty = _empty_stacks(node.attributes["body"]) if "body" in bodies else []

    @abstractmethod
    def calls(self, inputs: Sequence[Any], captures: list[Any], whole: RunContext | None) -> _Calls:
        """Yield a body with its arguments to receive its results, and return the node's outputs."""

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        calls, results = self._start(inputs, context), None
        while isinstance(call := self._advance(calls, results, inputs, context), tuple):
            results = call[0].run(call[1], context)
        return call

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        calls, results = self._start(inputs, None), None
        while isinstance(call := self._advance(calls, results, inputs, context), tuple):
            results = yield from _marking_first(call[0].launches(call[1], context))
        return call

    def _start(self, inputs: Sequence[Any], whole: RunContext | None) -> _Calls:
        count = len(self.node.inputs)
        return self.calls(inputs[:count], list(inputs[count:]), whole)

    def _make(self, trips: Trips, whole: RunContext | None) -> Generator[_Call, Sequence[Any], None]:
        while trips.are_left:
            if whole is None or self._repeat is None or not self._repeat(trips, whole):
                trips.take((yield self.bodies["body"], trips.arguments()))

    def _advance(self, calls: _Calls, results: Any, inputs: Sequence[Any], context: RunContext) -> _Call | list[Any]:
        context.check()
        try:
            return calls.send(results)
        except StopIteration as finished:
            return list(finished.value)
        except OpdockError:
            raise
        except Exception as error:
            raise node_error(self.node, inputs, error) from error


class If(ControlFlow):
    def calls(self, inputs: Sequence[Any], captures: list[Any], whole: RunContext | None) -> _Calls:
        return (yield self.bodies["then_branch" if scalar(inputs[0]) else "else_branch"], captures)


class Loop(ControlFlow):
    def calls(self, inputs: Sequence[Any], captures: list[Any], whole: RunContext | None) -> _Calls:
        limit, condition, *state = [*inputs, None, None][: max(2, len(inputs))]
        counters, going = counter_shapes(self.node.attributes["body"]), condition is None or bool(scalar(condition))
        trips = Trips(None if limit is None else scalar(limit), counters, state, [], captures, going=going)
        yield from self._make(trips, whole)
        return [*trips.state, *trips.stacked(self._empty[1 + len(state) :])]


class Scan(ControlFlow):
    def calls(self, inputs: Sequence[Any], captures: list[Any], whole: RunContext | None) -> _Calls:
        if self.node.version < 9:
            return self._batched(move(list(inputs), HOST), captures, whole)
        return self._scan(inputs, captures, whole)

    def _scan(self, inputs: Sequence[Any], captures: list[Any], whole: RunContext | None) -> _Calls:
        attributes = self.node.attributes
        count = attributes["num_scan_inputs"]
        state, sequences = list(inputs[:-count]), move(list(inputs[-count:]), HOST)
        axes = attributes.get("scan_input_axes") or (0,) * count
        directions = attributes.get("scan_input_directions") or attributes.get("directions") or (0,) * count
        sequences = [
            np.moveaxis(sequence, normalize_axis(axis, sequence.ndim), 0)[:: -1 if backward else 1]
            for sequence, axis, backward in zip(sequences, axes, directions, strict=True)
        ]
        if len({len(sequence) for sequence in sequences}) > 1:
            raise ValueError("its scan inputs differ in length")
        trips = Trips(len(sequences[0]), (), state, sequences, captures)
        yield from self._make(trips, whole)
        stacks = trips.stacked(self._empty[len(state) :])
        axes = attributes.get("scan_output_axes") or (0,) * len(stacks)
        directions = attributes.get("scan_output_directions") or (0,) * len(stacks)
        return [
            *trips.state,
            *(
                np.moveaxis(stack[:: -1 if backward else 1], 0, normalize_axis(axis, stack.ndim))
                for stack, axis, backward in zip(stacks, axes, directions, strict=True)
            ),
        ]

    def _batched(self, inputs: Sequence[Any], captures: list[Any], whole: RunContext | None) -> _Calls:
        """At version 8 everything has a batch axis, and each row may have its own length."""
        lengths, *tensors = inputs
        states = len(tensors) - self.node.attributes["num_scan_inputs"]
        batch, longest = tensors[-1].shape[:2]
        rows = []
        for row in range(batch):
            length = longest if lengths is None else int(lengths[row])
            if not 0 <= length <= longest:
                raise ValueError(f"sequence length {length} is outside 0 to {longest}")
            sequences = [tensor[row, :length] for tensor in tensors[states:]]
            state = [tensor[row, ...] for tensor in tensors[:states]]
            results = yield from self._scan([*state, *sequences], captures, whole)
            results = move(list(results), HOST)
            padding = [np.zeros((longest - length, *stack.shape[1:]), stack.dtype) for stack in results[states:]]
            rows.append([*results[:states], *map(np.concatenate, zip(results[states:], padding))])
        empty = [*tensors[:states], *(np.empty((0, longest, *e.shape[1:]), e.dtype) for e in self._empty[states:])]
        return [np.stack(column) for column in zip(*rows)] or [array.copy() for array in empty]


class SequenceMap(ControlFlow):
    def calls(self, inputs: Sequence[Any], captures: list[Any], whole: RunContext | None) -> _Calls:
        length = len(inputs[0])
        if any(isinstance(item, list) and len(item) != length for item in inputs):
            raise ValueError("its sequences differ in length")
        rows = []
        for index in range(length):
            items = [item[index] if isinstance(item, list) else item for item in inputs]
            rows.append((yield self.bodies["body"], [*items, *captures]))
        return [[row[column] for row in rows] for column in range(len(self.node.outputs))]


CONTROL_FLOW_CLASSES: Mapping[str, type[ControlFlow]] = {kind.__name__: kind for kind in (If, Loop, Scan, SequenceMap)}


def _marking_first(launches: Launches) -> Launches:
    with contextlib.closing(launches):
        try:
            first = next(launches)
        except StopIteration as finished:
            return finished.value
        yield replace(first, starts_body=True)
        return (yield from launches)


def _empty_stacks(body: Graph) -> list[Array]:
    """What each output of a body stacks up to over no trips."""
    stacks = []
    for value, declared in zip(body.outputs, body.declared_outputs):
        shape = value.shape if value.shape is not None else getattr(declared, "shape", None)
        sizes = [dim if isinstance(dim, int) else 0 for dim in shape or ()]
        stacks.append(np.empty((0, *sizes), value.dtype or np.float32))
    return stacks
