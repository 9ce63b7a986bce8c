"""A compiled partition: it records a run for each new set of shapes, and replays it."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from opdock.errors import Fail, InvalidArgument
from opdock.plugin import (
    Array,
    Executable,
    Launch,
    Launches,
    Partition,
    RunContext,
    TensorType,
    Value,
    dtype_name,
    node_error,
)
from opdock_jit.codegen.compiler import Compiler
from opdock_jit.codegen.values import Expr
from opdock_jit.lowering import Stage, Values, described
from opdock_jit.operators.registry import ELEMENTS
from opdock_jit.routines.elementwise import copy, evaluate_into, mapped
from opdock_jit.routines.formula import Tail
from opdock_jit.runtime import native
from opdock_jit.runtime.arena import Arena
from opdock_jit.runtime.recording import Part, Recording
from opdock_jit.runtime.tensor import Buffer, Tensor, dense_strides, item_size
from opdock_jit.runtime.trace import Source, Trace
from opdock_jit.runtime.workers import WORKERS, callable_routine

_MOST_RECORDINGS = 64
_MOST_RECORDED_BYTES = 64 << 20


class _Replayable(Recording):
    results: list[tuple[tuple[int, ...], Any]]
    """The shape and dtype of each array that the launches fill."""
    known: list[tuple[int, Array]]
    """The outputs that follow from shapes alone, with their positions."""
    nbytes: int


class JitExecutable(Executable):
    def __init__(
        self, graph: Partition, stages: Sequence[Stage], compiler: Compiler, threads: int, arenas: list[Arena]
    ) -> None:
        self._inputs, self._outputs, self._host_values = graph.inputs, graph.outputs, graph.host_values
        self._read_on_host = [index for index, value in enumerate(graph.inputs) if value in graph.host_values]
        self._stages, self._compiler, self._threads = stages, compiler, threads
        self._arenas = arenas
        self._recordings: dict[Hashable, _Replayable] = {}
        self._replay = callable_routine(native.Replay())

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        recording, arrays, outputs, arena = self._begin(inputs)
        try:
            for part in recording.parts:
                self._play(recording, part, arena, arrays, context)
        finally:
            self._arenas.append(arena)
        return outputs

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        recording, arrays, outputs, arena = self._begin(inputs)
        try:
            for index, call in enumerate(recording.calls):
                context.check()
                for part in recording.parts_of(index):
                    self._play(recording, part, arena, arrays, context)
                nodes, operands, results = call.source
                yield Launch(call.name, nodes, _types(operands), _types(results))
        finally:
            self._arenas.append(arena)
        return outputs

    def _begin(self, inputs: Sequence[Any]) -> tuple[_Replayable, tuple[Array, ...], list[Array], Arena]:
        key: list[Any] = []
        arrays = []
        for array in inputs:
            key += array.shape, array.dtype
            arrays.append(array if array.flags.c_contiguous else np.ascontiguousarray(array))
        for index in self._read_on_host:
            key.append(inputs[index].tobytes())
        recording = self._recordings.get(tuple(key)) or self._remember(tuple(key), self._record(inputs))
        try:
            outputs = [np.empty(shape, dtype) for shape, dtype in recording.results]
            arena = self._take_arena(recording.arena_bytes)
        except MemoryError as error:
            source = max(
                (call.source for call in recording.calls if call.source.nodes),
                key=lambda each: sum(y.size for y in each.outputs),
            )
            raise node_error(source.nodes[0], described(source.inputs), error) from None
        arrays += outputs
        for position, array in recording.known:
            outputs.insert(position, array)
        return recording, tuple(arrays), outputs, arena

    def _take_arena(self, size: int) -> Arena:
        """Each run in progress has its own. Untouched pages cost nothing, so a larger one gets room to spare."""
        try:
            arena = self._arenas.pop()
        except IndexError:
            return Arena(size)
        return arena if arena.size >= size else Arena(max(size, min(2 * arena.size, size + (256 << 20))))

    def _play(
        self, recording: Recording, part: Part, arena: Arena, arrays: tuple[Array, ...], context: RunContext
    ) -> None:
        if part.shared:
            status = WORKERS.replay(
                self._replay, self._threads, part.address, arena.address, id(arrays), context.cancel_address
            )
        else:
            status = self._replay(part.address, arena.address, id(arrays), context.cancel_address, 0)
        if status == native.CANCELLED:
            context.check()
            raise Fail("The run was cancelled.")  # by a flag that has been cleared again
        if status:
            call = recording.calls[status - 1]
            raise node_error(call.source.nodes[0], described(call.source.inputs), IndexError(call.complaint))

    def _remember(self, key: Hashable, recording: _Replayable) -> _Replayable:
        kept, size = {key: recording}, recording.nbytes
        for old_key, old in reversed(self._recordings.items()):
            size += old.nbytes
            if len(kept) == _MOST_RECORDINGS or size > _MOST_RECORDED_BYTES:
                break
            kept[old_key] = old
        self._recordings = dict(reversed(kept.items()))  # replaced whole, so that other threads need no lock
        return recording

    def _record(self, inputs: Sequence[Array]) -> _Replayable:
        trace = Trace(self._compiler, self._threads)
        values: Values = {}
        for index, (value, array) in enumerate(zip(self._inputs, inputs)):
            values[value] = array.copy() if value in self._host_values else _receive(trace, value, array, index)
        for stage in self._stages:
            stage(trace, values)
        filled = [value for value in self._outputs if value not in self._host_values]
        for index, value in enumerate(filled, len(inputs)):
            trace.source = source = trace.sources[value]
            try:
                _deliver(trace, value, values[value], index)
            except MemoryError as error:
                raise node_error(source.nodes[0], described(source.inputs), error) from None
        recording = _Replayable(trace, len(inputs) + len(filled))
        recording.results = [(values[value].shape, value.dtype) for value in filled]
        recording.known = [
            (at, _frozen(values[value])) for at, value in enumerate(self._outputs) if value in self._host_values
        ]
        recording.nbytes = 64 * len(trace.words) + sum(
            item.nbytes for item in values.values() if isinstance(item, np.ndarray)
        )
        return recording


def _receive(trace: Trace, value: Value, array: Array, index: int) -> Any:
    if value.dtype is not None and array.dtype != value.dtype:
        raise InvalidArgument(
            f"The value {value.name!r} is {array.dtype}, but the model says that it is {value.dtype}."
        )
    if dtype_name(array.dtype) not in ELEMENTS:
        return np.broadcast_to(np.empty((), array.dtype), array.shape)  # only its shape is read
    buffer = Buffer(array.nbytes, Buffer.FIRST_ARRAY + index)
    tensor = Tensor(buffer, dtype_name(array.dtype), array.shape, dense_strides(array.shape))
    trace.source = Source((), [tensor], [tensor])
    return mapped(trace, _widen, tensor) if tensor.dtype == "float16" else tensor


def _deliver(trace: Trace, value: Value, tensor: Tensor, index: int) -> None:
    """Have the result end up in the caller's array: where it can, by computing it there."""
    buffer, narrow = tensor.buffer, value.dtype == np.float16
    whole = tensor.is_contiguous and tensor.size * item_size(tensor.dtype) == buffer.size
    if narrow or not whole or buffer.base != Buffer.ARENA or buffer in trace.overread:
        result = trace.empty(tensor.shape, "float16" if narrow else tensor.dtype)
        if narrow:
            evaluate_into(trace, Tail().after(_narrow, tensor, dtype="float16", incoming=False), result)
        else:
            copy(trace, tensor, result)
        buffer = result.buffer
    buffer.base = Buffer.FIRST_ARRAY + index


def _widen(x: Expr) -> Expr:
    return x.to("float32")


def _narrow(x: Expr) -> Expr:
    return x.to("float16")


def _frozen(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _types(items: Sequence[Any]) -> tuple[TensorType, ...]:
    return tuple(TensorType(item.dtype, item.shape) for item in described(items))
