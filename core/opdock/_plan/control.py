"""If, Loop, Scan and SequenceMap. Each body is compiled once, and state stays on its device."""

import contextlib
import itertools
from abc import abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opdock._contract.device import HOST, move
from opdock._contract.executable import Executable, Launches, RunContext, node_error
from opdock._ir.geometry import normalize_axis
from opdock._ir.graph import Graph, Node
from opdock._ir.types import Array, TensorType
from opdock.errors import OpdockError

_Calls = Generator[tuple[Executable, Sequence[Any]], Sequence[Any], Sequence[Any]]


class ControlFlow(Executable):
    """An operator written as the calls of its bodies, so that one text serves both ways of running."""

    def __init__(self, node: Node, bodies: Mapping[str, Executable]) -> None:
        self.node, self.bodies = node, bodies

    @abstractmethod
    def calls(self, inputs: Sequence[Any]) -> _Calls:
        """Yield a body with its arguments to receive its results, and return the node's outputs."""

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        calls, captures, results = self._start(inputs)
        while isinstance(call := self._advance(calls, results, inputs, context), tuple):
            results = call[0].run([*call[1], *captures], context)
        return call

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        calls, captures, results = self._start(inputs)
        while isinstance(call := self._advance(calls, results, inputs, context), tuple):
            results = yield from _marking_first(call[0].launches([*call[1], *captures], context))
        return call

    def _start(self, inputs: Sequence[Any]) -> tuple[_Calls, Sequence[Any], Any]:
        count = len(self.node.inputs)
        return self.calls(inputs[:count]), inputs[count:], None

    def _advance(
        self, calls: _Calls, results: Any, inputs: Sequence[Any], context: RunContext
    ) -> tuple[Executable, Sequence[Any]] | list[Any]:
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
    def calls(self, inputs: Sequence[Any]) -> _Calls:
        return (yield self.bodies["then_branch" if _scalar(inputs[0]) else "else_branch"], ())


class Loop(ControlFlow):
    def __init__(self, node: Node, bodies: Mapping[str, Executable]) -> None:
        super().__init__(node, bodies)
        body: Graph = node.attributes["body"]
        self._empty = _empty_stacks(body)
        # Some exporters declare the trip count and the condition as [1], and their bodies rely on it.
        self._counter_shapes = [
            (1,) if isinstance(kind, TensorType) and kind.shape == (1,) else () for kind in body.declared_inputs[:2]
        ]

    def calls(self, inputs: Sequence[Any]) -> _Calls:
        limit, condition, *state = [*inputs, None, None][: max(2, len(inputs))]
        trip_shape, condition_shape = self._counter_shapes
        going = condition is None or _scalar(condition)
        scanned = []
        for trip in itertools.count() if limit is None else range(_scalar(limit)):
            if not going:
                break
            counters = np.full(trip_shape, trip, np.int64), np.full(condition_shape, True)
            again, *results = yield self.bodies["body"], (*counters, *state)
            state, going = results[: len(state)], _scalar(again)
            if len(results) > len(state):  # or an endless loop would fill the memory with empty rows
                scanned.append(move(results[len(state) :], HOST))
        return [*state, *_stacks(scanned, self._empty[1 + len(state) :])]


class Scan(ControlFlow):
    def __init__(self, node: Node, bodies: Mapping[str, Executable]) -> None:
        super().__init__(node, bodies)
        self._empty = _empty_stacks(node.attributes["body"])

    def calls(self, inputs: Sequence[Any]) -> _Calls:
        return self._batched(move(list(inputs), HOST)) if self.node.version < 9 else self._scan(inputs)

    def _scan(self, inputs: Sequence[Any]) -> _Calls:
        attributes = self.node.attributes
        count = attributes["num_scan_inputs"]
        state, sequences = inputs[:-count], move(list(inputs[-count:]), HOST)
        axes = attributes.get("scan_input_axes") or (0,) * count
        directions = attributes.get("scan_input_directions") or attributes.get("directions") or (0,) * count
        sequences = [
            np.moveaxis(sequence, normalize_axis(axis, sequence.ndim), 0)[:: -1 if backward else 1]
            for sequence, axis, backward in zip(sequences, axes, directions, strict=True)
        ]
        if len({len(sequence) for sequence in sequences}) > 1:
            raise ValueError("its scan inputs differ in length")
        scanned = []
        for trip in range(len(sequences[0])):
            results = yield self.bodies["body"], (*state, *(sequence[trip, ...] for sequence in sequences))
            state = results[: len(state)]
            scanned.append(move(list(results[len(state) :]), HOST))
        stacks = _stacks(scanned, self._empty[len(state) :])
        axes = attributes.get("scan_output_axes") or (0,) * len(stacks)
        directions = attributes.get("scan_output_directions") or (0,) * len(stacks)
        return [
            *state,
            *(
                np.moveaxis(stack[:: -1 if backward else 1], 0, normalize_axis(axis, stack.ndim))
                for stack, axis, backward in zip(stacks, axes, directions, strict=True)
            ),
        ]

    def _batched(self, inputs: Sequence[Any]) -> _Calls:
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
            results = yield from self._scan([*(tensor[row, ...] for tensor in tensors[:states]), *sequences])
            results = move(list(results), HOST)
            padding = [np.zeros((longest - length, *stack.shape[1:]), stack.dtype) for stack in results[states:]]
            rows.append([*results[:states], *map(np.concatenate, zip(results[states:], padding))])
        return _stacks(
            rows, [*tensors[:states], *(np.empty((0, longest, *e.shape[1:]), e.dtype) for e in self._empty[states:])]
        )


class SequenceMap(ControlFlow):
    def calls(self, inputs: Sequence[Any]) -> _Calls:
        length = len(inputs[0])
        if any(isinstance(item, list) and len(item) != length for item in inputs):
            raise ValueError("its sequences differ in length")
        rows = []
        for index in range(length):
            rows.append(
                (yield self.bodies["body"], [item[index] if isinstance(item, list) else item for item in inputs])
            )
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


def _scalar(value: Any) -> Any:
    array = move(value, HOST)
    if array.size != 1:
        raise ValueError(f"a condition or a trip count has {array.size} elements instead of one")
    return array.item()


def _stacks(trips: Sequence[Sequence[Array]], empty: Sequence[Array]) -> list[Array]:
    return [np.stack(column) for column in zip(*trips)] if trips else [array.copy() for array in empty]


def _empty_stacks(body: Graph) -> list[Array]:
    """What each output of a body stacks up to over no trips."""
    stacks = []
    for value, declared in zip(body.outputs, body.declared_outputs):
        shape = value.shape if value.shape is not None else getattr(declared, "shape", None)
        sizes = [dim if isinstance(dim, int) else 0 for dim in shape or ()]
        stacks.append(np.empty((0, *sizes), value.dtype or np.float32))
    return stacks
