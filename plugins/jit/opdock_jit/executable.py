"""A compiled partition: it records a run for each new set of shapes, and replays it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock.errors import Fail
from opdock.plugin import Array, Executable, Launches, RunContext
from opdock.toolkit.recording import Recorder
from opdock_jit.runtime import native
from opdock_jit.runtime.arena import Arena
from opdock_jit.runtime.playback import Part, Playback
from opdock_jit.runtime.workers import WORKERS, callable_routine


class JitExecutable(Executable):
    def __init__(self, recorder: Recorder[Playback], threads: int, arenas: list[Arena]) -> None:
        self._recorder, self._threads, self._arenas = recorder, threads, arenas
        self._replay = callable_routine(native.Replay())

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        playback, arrays, outputs, arena = self._begin(inputs, context)
        try:
            for part in playback.parts:
                self._play(playback, part, arena, arrays, context)
        finally:
            self._arenas.append(arena)
        return outputs

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        playback, arrays, outputs, arena = self._begin(inputs, context)
        try:
            for index, call in enumerate(playback.calls):
                context.check()
                for part in playback.parts_of([index]):
                    self._play(playback, part, arena, arrays, context)
                yield call.site.launch(call.name)
        finally:
            self._arenas.append(arena)
        return outputs

    def _begin(
        self, inputs: Sequence[Any], context: RunContext
    ) -> tuple[Playback, tuple[Array, ...], list[Array], Arena]:
        playback = self._recorder.prepared(inputs, context)
        arrays = [array if array.flags.c_contiguous else np.ascontiguousarray(array) for array in inputs]
        try:
            outputs = [np.empty(shape, dtype) for shape, dtype in playback.results]
            arena = self._take_arena(playback.arena_bytes)
        except MemoryError as error:
            site = max(
                (call.site for call in playback.calls if call.site.nodes),
                key=lambda each: sum(y.size for y in each.outputs),
            )
            raise site.error(error) from None
        arrays += outputs
        for position, array in playback.known:
            outputs.insert(position, array)
        return playback, tuple(arrays), outputs, arena

    def _take_arena(self, size: int) -> Arena:
        """Each run in progress has its own. Untouched pages cost nothing, so a larger one gets room to spare."""
        try:
            arena = self._arenas.pop()
        except IndexError:
            return Arena(size)
        return arena if arena.size >= size else Arena(max(size, min(2 * arena.size, size + (256 << 20))))

    def _play(
        self, playback: Playback, part: Part, arena: Arena, arrays: tuple[Array, ...], context: RunContext
    ) -> None:
        board = WORKERS.wake(self._threads) if part.shared else 0
        status = self._replay(part.address, arena.address, id(arrays), context.cancel_address, board)
        if status == native.CANCELLED:
            context.check()
            raise Fail("The run was cancelled.")  # by a flag that has been cleared again
        if status:
            call = playback.calls[status - 1]
            raise call.site.error(IndexError(call.complaint))
