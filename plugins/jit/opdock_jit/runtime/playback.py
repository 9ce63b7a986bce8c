"""Traces joined into a run: every launch with its arguments and its place in memory, as flat arrays."""

import itertools
import struct
from array import array
from collections.abc import Sequence
from functools import reduce

from opdock.toolkit.recording import Buffer, Recording, Size, Sizes, are_known, maximum, round_up
from opdock_jit.runtime.arena import ALIGNMENT, SLACK, plan_buffers
from opdock_jit.runtime.fitting import Fit, Fitting
from opdock_jit.runtime.joining import Tiled, followers
from opdock_jit.runtime.schedule import BASES, Entry, Schedule
from opdock_jit.runtime.trace import Call, Trace
from opdock_jit.runtime.workers import callable_routine

_CYCLES_WORTH_WAKING = 100_000
_MOST_CYCLES = 1 << 58
_BYTES_WORTH_PREFETCHING = 32 << 10


class Playback:
    """A schedule whose sizes are blank, and the fitting that fills them in. Neither ever changes."""

    def __init__(self, recording: Recording, inputs: int, threads: int) -> None:
        self.recording, tape, arrays = recording, recording.tape, inputs + len(recording.homes)
        self.calls: list[Call] = [call for trace in recording.traces for call in trace.calls]
        scratch_offset = round_up(8 * (BASES + Buffer.FIRST_INPUT + arrays), ALIGNMENT)
        scratch = reduce(maximum, (trace.scratch_bytes for trace in recording.traces), 0)
        scratch_bytes = round_up(scratch + SLACK, 2 * ALIGNMENT)
        launches = [each for trace in recording.traces for each in _tiled(trace)]
        joined = followers(launches)
        arguments, starts, arena_bytes = _placed(recording, joined, scratch_offset + threads * scratch_bytes)
        words = [*Schedule(arrays, threads, scratch_offset, scratch_bytes, arena_bytes, len(self.calls))]
        first = len(words) + len(self.calls) * len(Entry._fields)
        for call, start, count, coming in zip(self.calls, starts, joined, _coming_weights(launches)):
            cycles = min(call.cycles, _MOST_CYCLES) if are_known([call.cycles]) else call.cycles
            words += Entry(call.function, first + start, call.items, cycles, call.skip, count, *coming)
        words += arguments
        patches = [(position, word.register) for position, word in enumerate(words) if type(word) is Size]
        self.fitting = Fitting(len(tape.words) // 3, len(patches), len(words), len(words) + tape.argument_count)
        self._blank = array("q", [0 if type(word) is Size else word for word in words])
        self._blank.extend([0] * (tape.argument_count + self.fitting.instructions))
        self._fitting = array("q", [*self.fitting, *tape.words, *itertools.chain(*patches)])
        self.fitting_address, self._fit = self._fitting.buffer_info()[0], callable_routine(Fit())

    def __call__(self, arguments: Sequence[int]) -> "Fitted | None":
        words = self._blank[:]
        struct.pack_into(f"{len(arguments)}q", words, 8 * self.fitting.arguments, *arguments)
        return Fitted(self, words) if self._fit(self.fitting_address, words.buffer_info()[0]) else None


class Fitted:
    """A schedule for one set of shapes. Any number of runs can replay it at once."""

    __slots__ = ("address", "arena_bytes", "cycles", "is_shared", "playback", "sizes", "words")

    def __init__(self, playback: Playback, words: "array[int]") -> None:
        self.playback, self.words, self.address = playback, words, words.buffer_info()[0]
        self.sizes = Sizes(playback.recording, memoryview(words)[playback.fitting.registers :])
        schedule = Schedule._make(words[: len(Schedule._fields)])
        self.arena_bytes, self.cycles = schedule.arena_bytes, schedule.cycles
        self.is_shared = schedule.threads > 1 and schedule.cycles > _CYCLES_WORTH_WAKING


def _placed(recording: Recording, joined: Sequence[int], start: int) -> tuple[list[int], list[int], int]:
    """All arguments with the buffers' places, where those of each launch begin, and the arena's size."""
    words, starts, planned = list[int](), list[int](), list[tuple[int, Buffer]]()
    lifetimes: dict[Buffer, list[int]] = {}
    for trace in recording.traces:
        first, earlier = len(words), len(starts)
        words += trace.words
        starts += (first + call.first_word for call in trace.calls)
        for position, launch, buffer in trace.references:
            base = words[first + position] = recording.homes.get(buffer, buffer.place)
            if base == Buffer.TEMPORARY:
                lifetimes.setdefault(buffer, [earlier + launch, 0])[1] = earlier + launch + joined[earlier + launch]
                planned.append((first + position + 1, buffer))
            elif base == Buffer.CONSTANT:
                if buffer.handle is None and buffer.array is not None:
                    buffer.handle = buffer.array.ctypes.data
                words[first + position + 1] += buffer.handle
    offsets, arena_bytes = plan_buffers(lifetimes, start)
    for position, buffer in planned:
        words[position] += offsets[buffer]
    return words, starts, arena_bytes


def _tiled(trace: Trace) -> list[Tiled]:
    launches = [Tiled(call.tiling, []) for call in trace.calls]
    for _, launch, buffer in trace.references:
        launches[launch].buffers.append(buffer)
    return launches


def _coming_weights(launches: Sequence[Tiled]) -> list[tuple[int, int]]:
    """For each launch, the address and size of the next large constant that a later one reads."""
    found, coming = [], (0, 0)
    for launch in reversed(launches):
        found.append(coming)
        size, address = max(
            [(each.size, each.handle) for each in launch.buffers if each.place == Buffer.CONSTANT] or [(0, 0)]
        )
        coming = (address, size) if size > _BYTES_WORTH_PREFETCHING else coming
    return found[::-1]
