"""Traces joined into a run: every launch with its arguments and its place in memory, ready to replay."""

from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opdock.toolkit.recording import Buffer, Recording, ceil_div, round_up
from opdock_jit.runtime.arena import ALIGNMENT, SLACK, plan_buffers
from opdock_jit.runtime.native import Entry, Schedule
from opdock_jit.runtime.trace import Call

_CYCLES_PER_CLAIM = 6_000
_CYCLES_WORTH_SHARING = 12_000
_CYCLES_WORTH_WAKING = 100_000
_CYCLES_PER_PART = 400_000_000
"""For each thread. Python sees Ctrl-C only between native calls, so a long run is cut into parts."""


class Part(NamedTuple):
    """A schedule for one native call."""

    address: int
    shared: bool
    words: Sequence[int]


class Playback:
    """It holds no address of an arena, an input or an output, so any number of runs can replay it at once."""

    def __init__(self, recording: Recording, inputs: int, threads: int) -> None:
        traces, homes, self.results, self.known = recording
        arrays = inputs + len(homes)
        self._threads, self._arrays = threads, arrays
        self._scratch_offset = round_up(8 * (Buffer.FIRST_INPUT + arrays), ALIGNMENT)
        scratch = max((trace.scratch_bytes for trace in traces), default=0)
        self._scratch_bytes = round_up(scratch + SLACK, 2 * ALIGNMENT)
        self.calls: list[Call] = []
        words, starts, planned = list[int](), list[int](), list[tuple[int, Buffer]]()
        lifetimes: dict[Buffer, list[int]] = {}
        self._constants = []
        for trace in traces:
            start, earlier = len(words), len(self.calls)
            words += trace.words
            self.calls += trace.calls
            starts += [start] * len(trace.calls)
            for position, launch, buffer in trace.references:
                base = words[start + position] = homes.get(buffer, buffer.place)
                if base == Buffer.TEMPORARY:
                    lifetimes.setdefault(buffer, [earlier + launch, 0])[1] = earlier + launch
                    planned.append((start + position + 1, buffer))
                elif base == Buffer.CONSTANT:
                    if buffer.handle is None and buffer.array is not None:
                        buffer.handle = buffer.array.ctypes.data
                    words[start + position + 1] += buffer.handle
                    self._constants.append(buffer)
        offsets, self.arena_bytes = plan_buffers(lifetimes, self._scratch_offset + threads * self._scratch_bytes)
        for position, buffer in planned:
            words[position] += offsets[buffer]
        self._words = array("q", words)
        address, _ = self._words.buffer_info()
        self._arguments = [address + 8 * (start + call.first_word) for start, call in zip(starts, self.calls)]
        self.parts = self.parts_of(range(len(self.calls)))

    def parts_of(self, indices: Iterable[int]) -> list[Part]:
        """The schedules that run some of the launches."""
        parts, entries, total, threads = [], list[int](), 0.0, self._threads
        for index in indices:
            function, _, items, cycles, *_ = self.calls[index]
            each, grain = cycles / items + 1, items
            if cycles > _CYCLES_WORTH_SHARING:
                grain = min(int(_CYCLES_PER_CLAIM / each) + 1, ceil_div(items, threads))
            step = max(int(_CYCLES_PER_PART / each), 1, items >> 16) * threads
            for begin in range(0, items, step):
                count = min(step, items - begin)
                if entries and total + each * count > _CYCLES_PER_PART * threads:
                    parts.append(self._part(entries, total))
                    entries, total = [], 0.0
                entries += Entry(function, self._arguments[index], begin, begin + count, grain, index + 1)
                total += each * count
        return [*parts, self._part(entries, total)]

    def _part(self, entries: list[int], cycles: float) -> Part:
        count = len(entries) // len(Entry._fields)
        words = array(
            "q", [*Schedule(self._arrays, self._threads, self._scratch_offset, self._scratch_bytes, count), *entries]
        )
        return Part(words.buffer_info()[0], self._threads > 1 and cycles > _CYCLES_WORTH_WAKING, words)
