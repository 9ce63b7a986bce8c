"""A recording made ready to queue: where a run keeps each buffer, and the words of all launches as one array."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from opdock.errors import Fail, OpdockError
from opdock.plugin import RunContext
from opdock.toolkit.recording import Buffer, Recording, Size, Sizes
from opdock_opencl.runtime.device import OpenCLDevice
from opdock_opencl.runtime.steady import MOST_KEPT_BYTES, Kept, steady_buffers
from opdock_opencl.runtime.trace import WORDS, Call


class Operation(NamedTuple):
    position: int
    call: Call
    slots: list[int]
    """Where a run keeps the memory of each of the call's buffers."""
    allocates: list[int]
    """The slots that it is the first to use."""
    frees: list[int]
    first_code: int
    is_steady: bool
    """Whether its results follow from sizes and constants alone."""


Step = tuple[Operation, bytes, int]
"""A launch with its packed words and its work-items."""


class _Blanks:
    """Integers of which some are sizes."""

    def __init__(self, numbers: Sequence[Any]) -> None:
        self._known = np.array([0 if type(each) is Size else each for each in numbers], np.int64)
        sizes = [each for each in numbers if type(each) is Size]
        self._places = np.flatnonzero([type(each) is Size for each in numbers])
        _, firsts, self._sources = np.unique([size.register for size in sizes], return_index=True, return_inverse=True)
        self._distinct = [sizes[first] for first in firsts.tolist()]

    def filled(self, sizes: Sizes) -> Any:
        numbers = self._known.copy()
        numbers[self._places] = np.array(sizes(self._distinct), np.int64)[self._sources]
        return numbers


class Playback:
    """It serves every run that the recording does, and holds no memory but constants."""

    def __init__(self, device: OpenCLDevice, inputs: int, recording: Recording) -> None:
        device.refuse_if_forked()
        self.device, self._recording = device, recording
        calls: list[Call] = []
        self.loops: list[tuple[int, int, int]] = []
        """The first operation of each, the one after its last, and its rounds."""
        for trace in recording.traces:
            self.loops += [(len(calls) + span.start, len(calls) + span.stop, rounds) for span, rounds in trace.loops]
            calls += trace.calls
        anticipated = [routine for trace in recording.traces for routine in trace.anticipated]
        self._routines = [*(call.routine for call in calls), *dict.fromkeys(anticipated)]
        self._kernels: list[cl.Kernel] | None = None
        self.faults = [(call.site, complaint) for call in calls for complaint in call.complaints]
        """What each code means, from 1."""

        self.memory: list[Any] = [None] * (inputs + len(recording.results))
        """A run's slots as it begins: the inputs, the outputs, and then constants and temporaries."""
        self._inputs_and_outputs = len(self.memory)
        self._nbytes = [0] * len(self.memory)
        self._slots: dict[Buffer, int] = {}
        steady = steady_buffers(calls, recording.homes)
        self.operations = self._operations(calls, steady)
        read = {buffer for call in calls if call.buffers[0] not in steady for buffer in call.buffers}
        self.kept_slots = {self._slots[buffer] for buffer in read & steady}
        """What the steady operations leave for the others."""

        self.overread_slots = {self._slot(buffer, each) for each in self.operations for buffer in each.call.overread}
        filled = [at for at in range(len(recording.results) + len(recording.known)) if at not in dict(recording.known)]
        self.in_place = {position: index for index, position in enumerate(filled) if position in recording.in_place}
        """Each output that is an input, updated, with its index among those that the launches fill."""

        self._words = _Blanks([word for call in calls for word in call.words])
        ends = np.cumsum([0, *(4 * len(call.words) for call in calls)]).tolist()
        self._spans = list(map(slice, ends, ends[1:]))
        self._items, self._slot_bytes = _Blanks([call.items for call in calls]), _Blanks(self._nbytes)
        changes = [
            (slot, sign)
            for each in self.operations
            for slots, sign in ((each.allocates, 1), (each.frees, -1))
            for slot in slots
        ]
        self._changed_slots, self._changes = np.array(changes, np.int64).reshape(-1, 2).T

    def fitted(self, arguments: Sequence[int]) -> "Fitted | None":
        """None if a guard fails, or a size does not fit in a word. A new recording then says which node's it is."""
        if (sizes := self._recording.sizes_for(arguments)) is None:
            return None
        words, nbytes = self._words.filled(sizes), self._slot_bytes.filled(sizes)
        if words.min(initial=0) < WORDS.start or words.max(initial=0) >= WORDS.stop:
            return None
        packed = words.astype("<i4").tobytes()
        steps = list(zip(self.operations, [packed[span] for span in self._spans], self._items.filled(sizes).tolist()))
        for first, end, rounds in reversed(self.loops):
            steps[first:end] = _unrolled(steps[first:end], sizes(rounds))
        peak = nbytes[: self._inputs_and_outputs].sum() + np.cumsum(nbytes[self._changed_slots] * self._changes).max(
            initial=0
        )
        return Fitted(self, sizes, steps, nbytes.tolist(), int(peak))

    def kernels(self, context: RunContext) -> list[cl.Kernel]:
        """One for each operation. The first call builds them, and raises EPFail if it cannot."""
        if self._kernels is None:
            built = []
            for routine in self._routines:
                context.check()
                built.append(self.device.programs.kernel(routine))
            self._kernels = built[: len(self.operations)]
        return self._kernels

    def _operations(self, calls: Sequence[Call], steady: set[Buffer]) -> list[Operation]:
        operations, last_users, code = list[Operation](), dict[int, Operation](), 1
        for position, call in enumerate(calls):
            operation = Operation(position, call, [], [], [], code, call.buffers[0] in steady)
            for buffer in call.buffers:
                operation.slots.append(slot := self._slot(buffer, operation))
                if buffer.place == Buffer.TEMPORARY and buffer not in self._recording.homes:
                    last_users[slot] = operation
            operations.append(operation)
            code += len(call.complaints)
        for slot, operation in last_users.items():
            operation.frees.append(slot)
        return operations

    def _slot(self, buffer: Buffer, operation: Operation) -> int:
        if (place := self._recording.homes.get(buffer, buffer.place)) >= Buffer.FIRST_INPUT:
            self._nbytes[place - Buffer.FIRST_INPUT] = buffer.size
            return place - Buffer.FIRST_INPUT
        if buffer not in self._slots:
            if place == Buffer.TEMPORARY:
                operation.allocates.append(len(self.memory))
            elif buffer.handle is None and buffer.array is not None:
                try:
                    buffer.handle = self.device.written(buffer.array)
                except MemoryError as error:
                    raise failure(operation.call, error) from None
            self._slots[buffer] = len(self.memory)
            self.memory.append(buffer.handle)
            self._nbytes.append(buffer.size if place == Buffer.TEMPORARY else 0)
        return self._slots[buffer]


class Fitted:
    """A playback for one set of shapes. Any number of runs can replay it at once."""

    def __init__(self, playback: Playback, sizes: Sizes, steps: list[Step], nbytes: list[int], peak: int) -> None:
        self.playback, self.sizes, self.steps = playback, sizes, steps
        self.nbytes, self.peak_bytes = nbytes, peak
        """Those of each slot but the constants', and the most that are in use at once."""
        self.keeps = 0 < sum(nbytes[slot] for slot in playback.kept_slots) <= MOST_KEPT_BYTES
        self.unsteady_steps = [step for step in steps if not step[0].is_steady] if self.keeps else steps
        self.kept: Kept | None = None

    def failure(self, call: Call, cause: Exception | str) -> OpdockError:
        return failure(call._replace(site=self.sizes(call.site)), cause)


def _unrolled(body: Sequence[Step], rounds: int) -> Iterator[Step]:
    """Buffers are taken in the first round, and given back in the last."""
    for turn in range(rounds):
        for operation, words, items in body:
            allocates, frees = operation.allocates * (turn == 0), operation.frees * (turn == rounds - 1)
            words += turn.to_bytes(4, "little") * operation.call.takes_round
            yield operation._replace(allocates=allocates, frees=frees), words, items


def failure(call: Call, cause: Exception | str) -> OpdockError:
    if not call.site.nodes:
        return Fail(f"The kernel {call.name} failed: {cause}.")
    return call.site.error(Fail(str(cause)))
