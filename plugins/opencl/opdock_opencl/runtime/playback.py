"""A recording made ready to queue, and one run of it."""

import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from opdock.errors import Fail, OpdockError
from opdock.plugin import RunContext
from opdock.toolkit.recording import Buffer, CallSite, Recording
from opdock_opencl.codegen.terms import Complaint
from opdock_opencl.runtime.checks import Check, inherited_checks
from opdock_opencl.runtime.device import OpenCLDevice
from opdock_opencl.runtime.tensor import OpenCLTensor
from opdock_opencl.runtime.trace import Call


class Operation(NamedTuple):
    call: Call
    slots: list[int]
    """Where a run keeps the memory of each of the call's buffers."""
    allocates: list[tuple[int, int]]
    """The slots that it is the first to use, with their sizes."""
    frees: list[int]
    first_code: int


class Playback:
    """It holds no memory but constants, so any number of runs can replay it at once."""

    def __init__(self, device: OpenCLDevice, inputs: int, recording: Recording) -> None:
        device.refuse_if_forked()
        self.device, self.results, self.known = device, recording.results, recording.known
        calls: list[Call] = [call for trace in recording.traces for call in trace.calls]
        anticipated = [routine for trace in recording.traces for routine in trace.anticipated]
        self._routines = [*(call.routine for call in calls), *anticipated]
        self._kernels: list[cl.Kernel] | None = None

        self.memory: list[Any] = [None] * (inputs + len(self.results))
        """A run's slots as it begins: the inputs, the outputs, and then constants and temporaries."""
        self._slots = {buffer: place - Buffer.FIRST_INPUT for buffer, place in recording.homes.items()}
        self.faults = [(call.site, complaint) for call in calls for complaint in call.complaints]
        """What each code means, from 1."""
        self.steps: list[Operation] = []
        last_users: dict[int, Operation] = {}
        code = 1
        for call in calls:
            step = Operation(call, [], [], [], code)
            for buffer in call.buffers:
                step.slots.append(slot := self._slot(buffer, step))
                if buffer.place == Buffer.TEMPORARY and buffer not in recording.homes:
                    last_users[slot] = step
            self.steps.append(step)
            code += len(call.complaints)
        for slot, step in last_users.items():
            step.frees.append(slot)

    def kernels(self, context: RunContext) -> list[cl.Kernel]:
        """One for each step. The first call builds them, and raises EPFail if it cannot."""
        if self._kernels is None:
            built = []
            for routine in self._routines:
                context.check()
                built.append(self.device.programs.kernel(routine))
            self._kernels = built[: len(self.steps)]
        return self._kernels

    def _slot(self, buffer: Buffer, step: Operation) -> int:
        if buffer.place >= Buffer.FIRST_INPUT:
            return buffer.place - Buffer.FIRST_INPUT
        if buffer not in self._slots:
            if buffer.place == Buffer.TEMPORARY:
                step.allocates.append((len(self.memory), buffer.size))
            elif buffer.handle is None and buffer.array is not None:
                try:
                    buffer.handle = self.device.written(buffer.array)
                except MemoryError as error:
                    raise _failure(step.call, error) from None
            self._slots[buffer] = len(self.memory)
            self.memory.append(buffer.handle)
        return self._slots[buffer]


class Replay:
    def __init__(self, playback: Playback, inputs: Sequence[Any], context: RunContext) -> None:
        self._playback, self._device, self._context = playback, playback.device, context
        self._device.refuse_if_forked()
        self._kernels = playback.kernels(context)
        self._outputs = [self._device.allocate(shape, dtype) for shape, dtype in playback.results]
        self._memory = playback.memory.copy()
        for slot, tensor in enumerate((*inputs, *self._outputs)):
            if type(tensor) is OpenCLTensor:
                self._memory[slot] = tensor.memory
        self._checks, bad_data = inherited_checks(inputs), None
        if playback.faults:
            flag = self._device.upload(np.zeros((), np.int32))
            self._flag, bad_data = flag.memory, partial(_bad_data, flag, playback.faults)
            self._checks += flag.checks
        self._own = Check(partial(_termination, weakref.ref(playback)), (), bad_data)

    def enqueue(self) -> Iterator[tuple[Call, cl.Event]]:
        """Queue the launches, one for each turn."""
        for step, kernel in zip(self._playback.steps, self._kernels):
            self._context.check()
            yield step.call, self._enqueue(step, kernel)

    def _enqueue(self, step: Operation, kernel: cl.Kernel) -> cl.Event:
        call, slots, allocates, frees, first_code = step
        memory = self._memory
        self._device.refuse_if_forked()
        try:
            for slot, size in allocates:
                memory[slot] = self._device.memory.pooled(size)
            arguments = [call.words, *[memory[slot] for slot in slots]]
            if call.complaints:
                arguments += self._flag, first_code
            event = self._device.launch(kernel, arguments, call.items, call.routine.group)
        except (MemoryError, cl.Error) as error:
            memory.clear()  # the traceback would keep all of it from the pool
            raise _failure(call, error) from error
        self._own.events.append(event)
        for slot in frees:
            memory[slot] = None
        return event

    def finish(self) -> list[Any]:
        self._device.flush()
        self._device.memory.trim()
        outputs: list[Any] = self._outputs
        for tensor in outputs:
            tensor.checks = *self._checks, self._own
        for position, array in self._playback.known:
            outputs.insert(position, array)
        return outputs


def _termination(origin: weakref.ref[Playback], position: int, cause: str) -> OpdockError:
    """The reference is weak, so that a result left on the device does not keep a session's weights there."""
    playback = origin()
    return _failure(playback.steps[position].call, cause) if playback else Fail(f"A kernel failed: {cause}.")


def _bad_data(flag: OpenCLTensor, faults: Sequence[tuple[CallSite, Complaint]]) -> OpdockError | None:
    """A kernel that meets bad data, such as an index out of range, leaves a code in the run's flag."""
    if not (code := int(flag.device.download(flag))):
        return None
    site, (op_type, text) = faults[code - 1]
    blamed = tuple(node for node in site.nodes if node.op_type == op_type) or site.nodes
    return site._replace(nodes=blamed).error(ValueError(text))


def _failure(call: Call, cause: Exception | str) -> OpdockError:
    if not call.site.nodes:
        return Fail(f"The kernel {call.name} failed: {cause}.")
    return call.site.error(Fail(str(cause)))
