"""A finished trace: every launch with its arguments and its place in memory, ready to replay."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opdock.plugin import Array
from opdock_jit.runtime.arena import ALIGNMENT, plan_buffers
from opdock_jit.runtime.native import Entry, Script
from opdock_jit.runtime.tensor import SLACK, Buffer
from opdock_jit.runtime.trace import Trace, ceil_div, round_up

_CYCLES_PER_CLAIM = 6_000
_CYCLES_WORTH_SHARING = 12_000
_CYCLES_WORTH_WAKING = 100_000
_CYCLES_PER_PART = 400_000_000
"""For each thread. Python sees Ctrl-C only between native calls, so a long run is cut into parts."""


class Part(NamedTuple):
    """A script for one native call."""

    address: int
    shared: bool
    words: Array


class Recording:
    """It holds no address of an arena, an input or an output, so any number of runs can replay it at once."""

    def __init__(self, trace: Trace, arrays: int) -> None:
        self.calls = trace.calls
        self._threads, self._arrays = trace.threads, arrays
        self._scratch_offset = round_up(8 * (Buffer.FIRST_ARRAY + arrays), ALIGNMENT)
        self._scratch_bytes = round_up(trace.scratch_bytes + SLACK, 2 * ALIGNMENT)
        self._constants = {buffer for _, _, buffer in trace.references if buffer.array is not None}
        planned: dict[Buffer, list[int]] = {}
        for _, launch, buffer in trace.references:
            if buffer.base == Buffer.ARENA:
                planned.setdefault(buffer, [launch, launch])[1] = launch
        self.arena_bytes = plan_buffers(planned, self._scratch_offset + self._threads * self._scratch_bytes)
        for position, _, buffer in trace.references:
            trace.words[position] = buffer.base
            trace.words[position + 1] += buffer.offset
        self._words = np.array(trace.words, np.int64)
        self._words_address = self._words.ctypes.data
        self.parts = self._parts(range(len(self.calls)))

    def parts_of(self, index: int) -> list[Part]:
        """The scripts that run one launch alone."""
        return self._parts([index])

    def _parts(self, indices: Iterable[int]) -> list[Part]:
        parts, entries, cycles = [], list[Entry](), 0.0
        for index in indices:
            for entry, cost in self._entries(index):
                if entries and cycles + cost > _CYCLES_PER_PART * self._threads:
                    parts.append(self._part(entries, cycles))
                    entries, cycles = [], 0.0
                entries.append(entry)
                cycles += cost
        return [*parts, self._part(entries, cycles)]

    def _entries(self, index: int) -> Iterator[tuple[Entry, float]]:
        call = self.calls[index]
        each = max(call.cycles / call.items, 1.0)
        grain = call.items
        if call.cycles > _CYCLES_WORTH_SHARING:
            grain = min(int(_CYCLES_PER_CLAIM / each) + 1, ceil_div(call.items, self._threads))
        step = max(int(_CYCLES_PER_PART / each), 1, call.items >> 16) * self._threads
        arguments = self._words_address + 8 * call.first_word
        for begin in range(0, call.items, step):
            end = min(begin + step, call.items)
            yield Entry(call.function, arguments, begin, end, grain, index + 1), each * (end - begin)

    def _part(self, entries: Sequence[Entry], cycles: float) -> Part:
        script = Script(self._arrays, self._threads, self._scratch_offset, self._scratch_bytes, len(entries))
        words = np.array([*script, *(word for entry in entries for word in entry)], np.int64)
        return Part(words.ctypes.data, self._threads > 1 and cycles > _CYCLES_WORTH_WAKING, words)
