"""A compiled partition: it fits a recording to a run's shapes, and replays it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdock.errors import Fail, OpdockError
from opdock.plugin import Array, BoundOutputs, Executable, Launches, Recordings, RunContext
from opdock.toolkit.recording import Recorder
from opdock_jit.runtime.arena import Arena, Arenas
from opdock_jit.runtime.playback import Fitted
from opdock_jit.runtime.schedule import CANCELLED, NEXT_ENTRY, NEXT_ITEM, PAUSED, RESUME, START, STEP
from opdock_jit.runtime.workers import WORKERS


class JitExecutable(Executable):
    def __init__(self, recorder: Recorder[Fitted], threads: int, arenas: Arenas, save: Callable[[], Any]) -> None:
        self._save = save
        self.recorder, self.threads, self.arenas = recorder, threads, arenas

    @property
    def recordings(self) -> Recordings:
        return self.recorder.recordings

    def save(self) -> Any:
        return self._save()

    def prepare(self, inputs: Sequence[Any], context: RunContext) -> None:
        self.recorder.prepared(inputs, context)

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        fitted, arrays, outputs, arena = self._begin(inputs, context)
        try:
            how = START
            while self._play(fitted, arena, arrays, context, how):
                how = RESUME
        finally:
            self.arenas.put_back(arena)
        return outputs

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        fitted, arrays, outputs, arena = self._begin(inputs, context)
        try:
            state, calls = arena.words, fitted.playback.calls()
            state[NEXT_ENTRY] = state[NEXT_ITEM] = 0
            while (index := state[NEXT_ENTRY]) < len(calls):
                context.check()
                while state[NEXT_ENTRY] == index:
                    self._play(fitted, arena, arrays, context, STEP)
                yield fitted.sizes(calls[index].site).launch(calls[index].name)
        finally:
            self.arenas.put_back(arena)
        return outputs

    def _begin(
        self, inputs: Sequence[Any], context: RunContext
    ) -> tuple[Fitted, tuple[Array, ...], list[Array], Arena]:
        bound = context.bound_outputs(self)
        fitted = self.recorder.prepared(inputs, context, bound.aliases if bound else ())
        buffers = bound and _usable(bound, fitted)
        if bound and buffers is None:  # the session will report it, and must find the inputs as they were
            fitted = self.recorder.prepared(inputs, context)
        arrays = [array if array.flags.c_contiguous else np.ascontiguousarray(array) for array in inputs]
        try:
            if buffers is None:
                outputs = [np.empty(shape, dtype) for shape, dtype in fitted.sizes.results]
            else:
                outputs = [np.empty(*kind) if y is None else y for y, kind in zip(buffers, fitted.sizes.results)]
            arena = self.arenas.take(fitted.arena_bytes)
        except MemoryError as error:
            raise _memory_error(fitted, error) from None
        arrays += outputs
        for position, array in fitted.sizes.known:
            outputs.insert(position, array)
        return fitted, tuple(arrays), outputs, arena

    def _play(self, fitted: Fitted, arena: Arena, arrays: tuple[Array, ...], context: RunContext, how: int) -> bool:
        """Returns whether it has paused."""
        board = WORKERS.wake(self.threads) if fitted.is_shared else 0
        status = fitted.replay(fitted.address, arena.address, id(arrays), context.cancel_address, board, how)
        if status and status != PAUSED:
            raise _failure(fitted, arena, context, status)
        return status == PAUSED


def _usable(bound: BoundOutputs, fitted: Fitted) -> list[Array | None] | None:
    """A buffer or None for each output that the launches fill. If any buffer does not fit, none may be written."""
    buffers, kinds = list(bound.buffers), list(fitted.sizes.results)
    for position, array in fitted.sizes.known:
        kinds.insert(position, (array.shape, array.dtype))
    in_place = fitted.playback.recording.in_place
    for position, buffer in enumerate(buffers):
        if position not in in_place and buffer is not None and (buffer.shape, buffer.dtype) != kinds[position]:
            return None
    if len(in_place) < len(bound.aliases):
        for position, _ in bound.aliases:  # the launches may still need the input when they write the output
            buffers[position] = buffers[position] if position in in_place else None
    for position, _ in reversed(fitted.sizes.known):
        del buffers[position]
    return buffers


def _failure(fitted: Fitted, arena: Arena, context: RunContext, status: int) -> OpdockError:
    if status == CANCELLED:
        context.check()
        return Fail("The run was cancelled.")  # by a flag that has been cleared again
    call = fitted.playback.calls()[arena.words[NEXT_ENTRY]]
    text, *sizes = fitted.sizes(call.complaint)
    return fitted.sizes(call.site).error(IndexError(text.format(*sizes)))


def _memory_error(fitted: Fitted, cause: MemoryError) -> OpdockError:
    sites = (fitted.sizes(call.site) for call in fitted.playback.calls() if call.site.nodes)
    return max(sites, key=lambda each: sum(math.prod(y.shape) for y in each.outputs)).error(cause)
