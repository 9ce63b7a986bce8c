"""A compiled partition: it records a run for each new set of shapes, and replays it."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from opdock.errors import Fail
from opdock.plugin import (
    Array,
    Executable,
    Launch,
    Launches,
    Partition,
    RunContext,
    TensorType,
    node_error,
)
from opdock_jit.lowering import described
from opdock_jit.recorder import Recorder, Run
from opdock_jit.runtime import native
from opdock_jit.runtime.arena import Arena
from opdock_jit.runtime.recording import Part, Recording
from opdock_jit.runtime.workers import WORKERS, callable_routine

_MOST_RECORDINGS = 64
_MOST_RECORDED_BYTES = 64 << 20


class JitExecutable(Executable):
    def __init__(self, graph: Partition, recorder: Recorder, threads: int, arenas: list[Arena]) -> None:
        self._read_on_host = [index for index, value in enumerate(graph.inputs) if value in graph.host_values]
        self._recorder, self._threads = recorder, threads
        self._arenas = arenas
        self._recordings: dict[Hashable, Run] = {}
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
                for part in recording.parts_of([index]):
                    self._play(recording, part, arena, arrays, context)
                nodes, operands, results = call.source
                yield Launch(call.name, nodes, _types(operands), _types(results))
        finally:
            self._arenas.append(arena)
        return outputs

    def _begin(self, inputs: Sequence[Any]) -> tuple[Recording, tuple[Array, ...], list[Array], Arena]:
        key: list[Any] = []
        arrays = []
        for array in inputs:
            key += array.shape, array.dtype
            arrays.append(array if array.flags.c_contiguous else np.ascontiguousarray(array))
        for index in self._read_on_host:
            key.append(inputs[index].tobytes())
        run = self._recordings.get(tuple(key)) or self._remember(tuple(key), self._recorder.record(inputs))
        recording, results, known, _ = run
        try:
            outputs = [np.empty(shape, dtype) for shape, dtype in results]
            arena = self._take_arena(recording.arena_bytes)
        except MemoryError as error:
            source = max(
                (call.source for call in recording.calls if call.source.nodes),
                key=lambda each: sum(y.size for y in each.outputs),
            )
            raise node_error(source.nodes[0], described(source.inputs), error) from None
        arrays += outputs
        for position, array in known:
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

    def _remember(self, key: Hashable, run: Run) -> Run:
        kept, size = {key: run}, run.nbytes
        for old_key, old in reversed(self._recordings.items()):
            size += old.nbytes
            if len(kept) == _MOST_RECORDINGS or size > _MOST_RECORDED_BYTES:
                break
            kept[old_key] = old
        self._recordings = dict(reversed(kept.items()))  # replaced whole, so that other threads need no lock
        return run


def _types(items: Sequence[Any]) -> tuple[TensorType, ...]:
    return tuple(TensorType(item.dtype, item.shape) for item in described(items))
