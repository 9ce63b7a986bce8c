"""One run of a playback."""

import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pyopencl as cl

from opdock.errors import Fail, OpdockError
from opdock.plugin import Array, RunContext
from opdock.toolkit.recording import CallSite, Sizes
from opdock_opencl.codegen.terms import Complaint
from opdock_opencl.runtime.checks import Check, inherited_checks, raise_first
from opdock_opencl.runtime.playback import Fitted, Operation
from opdock_opencl.runtime.steady import Kept
from opdock_opencl.runtime.tensor import OpenCLTensor
from opdock_opencl.runtime.trace import Call

Aliases = tuple[tuple[int, int], ...]
"""An output's position and an input's, where the caller has bound the two to one buffer."""
_LAUNCHES_IN_A_BATCH = 32
"""A driver may hold launches back until it is flushed, and the device would wait for the last to be queued."""


class Replay:
    def __init__(self, fitted: Fitted, inputs: Sequence[Any], context: RunContext, aliases: Aliases = ()) -> None:
        playback, kept = fitted.playback, fitted.kept
        self.fitted, self._device, self._context = fitted, playback.device, context
        self._device.refuse_if_forked()
        self._kernels = playback.kernels(context)
        self._borrowed: dict[int, Array] = {}
        """The host's arrays that are updated where they lie, by their index among the outputs."""
        inputs, updated = list(inputs), {}
        for position, at in aliases:
            index = playback.in_place.get(position)
            inputs[at] = self._taken(inputs[at], index, len(inputs))
            updated[index] = inputs[at]
        self._outputs = [
            updated.get(at) or self._device.allocate(*kind) for at, kind in enumerate(fitted.sizes.results)
        ]
        self._memory = playback.memory.copy()
        for slot, tensor in enumerate((*inputs, *self._outputs)):
            if type(tensor) is OpenCLTensor:
                self._memory[slot] = tensor.memory

        skips = kept is not None and kept.check.is_known_good()
        self._steps = fitted.unsteady_steps if skips else fitted.steps
        blame = partial(_termination, weakref.ref(fitted), skips)
        self._keeping = Kept({}, Check(blame)) if fitted.keeps and not skips else None
        if kept and skips:
            for slot, memory in kept.memory.items():
                self._memory[slot] = memory

        self._checks, bad_data = inherited_checks(inputs), None
        if playback.faults:
            flag = self._device.upload(np.zeros((), np.int32))
            self._flag, bad_data = flag.memory, partial(_bad_data, flag, playback.faults, fitted.sizes)
            self._checks += flag.checks
        self._own = Check(blame, (), bad_data)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind and self._borrowed:  # the caller may free its arrays next
            self._device.wait()

    def _taken(self, x: Any, index: int | None, inputs: int) -> OpenCLTensor:
        """An input whose memory is also an output's. If it is updated in place, `index` is that output's."""
        if not isinstance(x, np.ndarray) or index is None or inputs + index in self.fitted.playback.overread_slots:
            return self._device.received(x)
        self._borrowed[index] = x
        return self._device.borrow(x)

    def enqueue(self) -> Iterator[tuple[Call, cl.Event]]:
        """Queue the launches, one for each turn."""
        for count, (operation, words, items) in enumerate(self._steps, 1):
            self._context.check()
            if not count % _LAUNCHES_IN_A_BATCH:
                self._device.flush()
            yield operation.call, self._enqueue(operation, words, items)

    def _enqueue(self, operation: Operation, words: bytes, items: int) -> cl.Event:
        position, call, slots, allocates, frees, first_code, is_steady = operation
        memory = self._memory
        self._device.refuse_if_forked()
        try:
            for slot in allocates:
                memory[slot] = self._device.memory.pooled(self.fitted.nbytes[slot])
            arguments = [words, *[memory[slot] for slot in slots]]
            if call.complaints:
                arguments += self._flag, first_code
            event = self._device.launch(self._kernels[position], arguments, items, call.routine.group)
        except (MemoryError, cl.Error) as error:
            memory.clear()  # the traceback would keep all of it from the pool
            raise self.fitted.failure(call, error) from error
        self._own.events.append(event)
        if is_steady and self._keeping:
            self._keeping.check.events.append(event)
            if slots[0] in self.fitted.playback.kept_slots:
                self._keeping.memory[slots[0]] = memory[slots[0]]
        for slot in frees:
            memory[slot] = None
        return event

    def finish(self) -> list[Any]:
        self._device.flush()
        self._device.memory.trim(self.fitted.peak_bytes)
        if self._keeping:
            self.fitted.kept = self._keeping
        outputs: list[Any] = self._outputs
        for tensor in outputs:
            tensor.checks = *self._checks, self._own
        if self._borrowed:
            returns = [self._device.give_back(outputs[index], array) for index, array in self._borrowed.items()]
            self._device.wait()
            raise_first([*self._checks, self._own, *returns])
            outputs = [self._borrowed.get(index, tensor) for index, tensor in enumerate(outputs)]
        for position, array in self.fitted.sizes.known:
            outputs.insert(position, array)
        return outputs


def _termination(origin: weakref.ref[Fitted], skipped: bool, position: int, cause: str) -> OpdockError:
    """The reference is weak, so that a result left on the device does not keep a session's weights there."""
    if (fitted := origin()) is None:
        return Fail(f"A kernel failed: {cause}.")
    operation, _, _ = (fitted.unsteady_steps if skipped else fitted.steps)[position]
    return fitted.failure(operation.call, cause)


def _bad_data(flag: OpenCLTensor, faults: Sequence[tuple[CallSite, Complaint]], sizes: Sizes) -> OpdockError | None:
    """A kernel that meets bad data, such as an index out of range, leaves a code in the run's flag."""
    if not (code := int(flag.device.download(flag))):
        return None
    site, (op_type, text, numbers) = sizes(faults[code - 1])
    blamed = tuple(node for node in site.nodes if node.op_type == op_type) or site.nodes
    return site._replace(nodes=blamed).error(ValueError(text.format(*numbers)))
