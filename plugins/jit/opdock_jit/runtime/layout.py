"""Traces joined into a run: every launch with its arguments and its place in memory, as flat words."""

from array import array
from collections.abc import Mapping, Sequence
from functools import reduce

from opdock.plugin import Array
from opdock.toolkit.recording import Buffer, Recording, Size, are_known, maximum, round_up
from opdock_jit.codegen.routine import Routine
from opdock_jit.runtime.arena import ALIGNMENT, SLACK, plan_buffers
from opdock_jit.runtime.joining import Tiled, followers
from opdock_jit.runtime.playback import Playback, Referent
from opdock_jit.runtime.schedule import BASES, Entry, Fitting, Schedule
from opdock_jit.runtime.trace import Trace

_MOST_CYCLES = 1 << 58
_BYTES_WORTH_PREFETCHING = 32 << 10
_FUNCTION, _COMING = map(Entry._fields.index, ("function", "coming"))


def routines_of(recording: Recording) -> list[Routine]:
    launched = [call.routine for trace in recording.traces for call in trace.calls]
    return launched + [routine for trace in recording.traces for routine in trace.routines.values()]


def lay_out(recording: Recording, code: Mapping[Routine, bytes], inputs: int, threads: int) -> Playback:
    tape, arrays = recording.tape, inputs + len(recording.homes)
    calls = [call for trace in recording.traces for call in trace.calls]
    scratch_offset = round_up(8 * (BASES + Buffer.FIRST_INPUT + arrays), ALIGNMENT)
    scratch = reduce(maximum, (trace.scratch_bytes for trace in recording.traces), 0)
    scratch_bytes = round_up(scratch + SLACK, 2 * ALIGNMENT)
    launches = [each for trace in recording.traces for each in _tiled(trace)]
    joined, first = followers(launches), len(Schedule._fields) + len(calls) * len(Entry._fields)
    arguments, starts, pointed, arena_bytes = _placed(recording, code, joined, scratch_offset + threads * scratch_bytes)
    pointers = {first + position: referent for position, referent in pointed.items()}
    words = [*Schedule(arrays, threads, scratch_offset, scratch_bytes, arena_bytes, len(calls))]
    for call, start, count, coming in zip(calls, starts, joined, _coming_weights(launches)):
        cycles = min(call.cycles, _MOST_CYCLES) if are_known([call.cycles]) else call.cycles
        pointers[len(words) + _FUNCTION] = code[call.routine]
        if coming is not None:
            pointers[len(words) + _COMING] = coming
        words += Entry(
            0, first + start, call.items, cycles, call.skip, count, 0, 0 if coming is None else coming.nbytes
        )
    words += arguments
    patches = {position: word.register for position, word in enumerate(words) if type(word) is Size}
    head = Fitting(len(tape.words) // 3, len(patches), len(words), len(words) + tape.argument_count)
    fitting, addends = [*head, *tape.words], {}
    for position, register in patches.items():
        addends[position] = len(fitting) + 2
        fitting += position, register, 0
    flat = array("q", [*fitting, *(0 if type(word) is Size else word for word in words)])
    positions = [addends.get(position, len(fitting) + position) for position in pointers]
    return Playback(recording, flat, positions, list(pointers.values()), lambda: calls)


def _placed(
    recording: Recording, code: Mapping[Routine, bytes], joined: Sequence[int], start: int
) -> tuple[list[int], list[int], dict[int, Referent], int]:
    """All arguments, where those of each launch begin, the words that lack an address, and the arena's size."""
    words, starts, planned = list[int](), list[int](), list[tuple[int, Buffer]]()
    lifetimes, pointers = dict[Buffer, list[int]](), dict[int, Referent]()
    for trace in recording.traces:
        first, earlier = len(words), len(starts)
        words += trace.words
        starts += (first + call.first_word for call in trace.calls)
        pointers.update((first + position, code[routine]) for position, routine in trace.routines.items())
        for position, launch, buffer in trace.references:
            base = words[first + position] = recording.homes.get(buffer, buffer.place)
            if base == Buffer.TEMPORARY:
                lifetimes.setdefault(buffer, [earlier + launch, 0])[1] = earlier + launch + joined[earlier + launch]
                planned.append((first + position + 1, buffer))
            elif base == Buffer.CONSTANT:
                pointers[first + position + 1] = buffer.array
    offsets, arena_bytes = plan_buffers(lifetimes, start)
    for position, buffer in planned:
        words[position] += offsets[buffer]
    return words, starts, pointers, arena_bytes


def _tiled(trace: Trace) -> list[Tiled]:
    launches = [Tiled(call.tiling, []) for call in trace.calls]
    for _, launch, buffer in trace.references:
        launches[launch].buffers.append(buffer)
    return launches


def _coming_weights(launches: Sequence[Tiled]) -> list[Array | None]:
    """For each launch, the next large constant that a later one reads."""
    found, coming = list[Array | None](), None
    for launch in reversed(launches):
        found.append(coming)
        constants = [each for each in launch.buffers if each.place == Buffer.CONSTANT]
        if (largest := max(constants, key=lambda each: each.size, default=None)) is not None:
            coming = largest.array if largest.size > _BYTES_WORTH_PREFETCHING else coming
    return found[::-1]
