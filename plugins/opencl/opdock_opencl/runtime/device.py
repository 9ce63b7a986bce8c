"""One OpenCL device, and its single in-order queue."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
import pyopencl as cl

from opdock.errors import Fail, InvalidArgument
from opdock.plugin import Array, Device, DType
from opdock_opencl.runtime.checks import Check, inherited_checks, is_done, raise_first
from opdock_opencl.runtime.memory import Memory
from opdock_opencl.runtime.programs import Programs
from opdock_opencl.runtime.tensor import OpenCLTensor
from opdock_opencl.schedules import Limits

FORKED = "OpenCL was started before this process was forked, and does not survive that. Use the 'spawn' start method"

_Result = TypeVar("_Result")


class _Mark:
    """The commands on either side of a point in the queue."""

    def __init__(self, before: cl.Event | None) -> None:
        self.before = before
        self.after: cl.Event | None = None


class OpenCLDevice(Device):
    is_forked = False
    """For all devices: whether OpenCL was started by a process that this one was forked from."""

    def __init__(self, context: cl.Context, name: str) -> None:
        (device,) = context.devices
        self.name, self.description = name, device.name.strip()
        self.identity = (
            device.platform.name,
            device.platform.version,
            device.name,
            device.version,
            device.driver_version,
        )
        self.is_cpu = bool(device.type & cl.device_type.CPU)
        self.has_float64 = "cl_khr_fp64" in device.extensions.split()
        self.limits = Limits(
            device.max_compute_units,
            min(device.max_work_group_size, device.max_work_item_sizes[0]),
            device.local_mem_size,
            device.native_vector_width_float,
            device.max_mem_alloc_size,
        )
        self._context = context
        self._queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self.memory = Memory(self._queue)
        self.programs = Programs(self._context, device, self.identity)
        self._lock = threading.Lock()
        """A kernel object holds its arguments, so setting them and queueing it are one step."""
        self._latest: cl.Event | None = None
        self._open_marks: list[_Mark] = []
        self._writes: deque[cl.Event] = deque()
        """Each keeps the host memory that it reads alive. Dropping one that has not finished would wait for it."""

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> OpenCLTensor:
        self.refuse_if_forked()
        if dtype.hasobject or min(shape, default=0) < 0:
            raise InvalidArgument(f"An OpenCL device cannot hold a tensor of {dtype} with the shape {list(shape)}.")
        try:
            return OpenCLTensor(self, shape, dtype, self.memory.pooled(math.prod(shape) * dtype.itemsize))
        except MemoryError as error:
            raise Fail(f"A {dtype} tensor of shape {list(shape)} cannot be allocated: {error}.") from None

    def upload(self, array: Array) -> OpenCLTensor:
        tensor = self.allocate(array.shape, array.dtype)
        tensor.checks = [self.write(tensor.memory, array)]
        return tensor

    def received(self, value: Any) -> OpenCLTensor:
        """An array, or a tensor of any device, on this one."""
        if isinstance(value, np.ndarray):
            return self.upload(value)
        return value if value.device is self else self.upload(value.device.download(value))

    def borrow(self, array: Array) -> OpenCLTensor:
        """A tensor in the array's own memory. A device with memory of its own keeps a copy until `give_back`."""
        memory = self._call(partial(cl.Buffer, self._context, cl.mem_flags.USE_HOST_PTR, hostbuf=_as_bytes(array)))
        return OpenCLTensor(self, array.shape, array.dtype, memory)

    def give_back(self, tensor: OpenCLTensor, array: Array) -> Check:
        """Reading a buffer into the memory that it uses is how OpenCL brings that up to date."""
        return self._transfer(_as_bytes(array), tensor.memory, is_blocking=False)

    def download(self, tensor: OpenCLTensor) -> Array:
        return self.read(tensor.memory, tensor.shape, tensor.dtype, tensor.checks)

    def copy(self, source: OpenCLTensor, target: OpenCLTensor) -> None:
        self.refuse_if_forked()
        size, checks = math.prod(source.shape) * source.dtype.itemsize, inherited_checks([source])
        if size and source is not target:
            checks.append(self._transfer(target.memory, source.memory, byte_count=size))
        target.checks = checks

    def wait(self) -> None:
        self._call(self._queue.finish)

    def flush(self) -> None:
        self._call(self._queue.flush)

    def mark(self) -> _Mark:
        self.refuse_if_forked()
        with self._lock:
            self._open_marks.append(mark := _Mark(self._latest))
        return mark

    def elapsed(self, start: _Mark, end: _Mark) -> float:
        if start.after is None or end.before is None or start.before is end.before:
            return 0.0
        return self.seconds(start.after, end.before)

    def seconds(self, first: cl.Event, last: cl.Event) -> float:
        """From the start of one command to the end of another, for which it waits."""
        self._call(last.wait)
        return self._call(lambda: last.profile.end - first.profile.start) * 1e-9

    def launch(self, kernel: cl.Kernel, arguments: Sequence[Any], items: int, group: int) -> cl.Event:
        with self._lock:
            kernel.set_args(*arguments)
            return self._queued(cl.enqueue_nd_range_kernel(self._queue, kernel, (items,), (group,)))

    def written(self, array: Array, lasting: bool = False) -> Any:
        """New memory with a constant's contents. If it is `lasting`, it takes exactly its size.

        Every later run relies on it, so this waits until it has arrived.
        """
        self.refuse_if_forked()
        memory = (self.memory.exact if lasting else self.memory.pooled)(array.nbytes)
        try:
            raise_first([self.write(memory, array, wait=True)])
        except Fail as error:  # drivers allocate on first use
            raise MemoryError(f"{self.memory.exhausted(array.nbytes)} ({error})") from error
        return memory

    def write(self, memory: Any, array: Array, wait: bool = False) -> Check:
        """The caller may change the array afterwards. A busy device gets a copy, so that nothing waits for it."""
        if not array.size:
            return Check(self._blame_transfer)
        if array.dtype == np.bool_:  # any byte but 0 is true, and kernels know only 1
            array = array.view(np.uint8).astype(np.bool_)
        wait = wait or self._latest is None or is_done(self._latest)
        source = _as_bytes(np.array(array, order="C", copy=None if wait else True))
        check = self._transfer(memory, source, is_blocking=False)
        if wait:
            raise_first([check])
        with self._lock:
            self._writes += check.events
            while self._writes and is_done(self._writes[0]):
                self._writes.popleft()
        return check

    def read(self, memory: Any, shape: tuple[int, ...], dtype: DType, checks: Sequence[Check] = ()) -> Array:
        self.refuse_if_forked()
        array = np.empty(shape, dtype)
        own = [self._transfer(_as_bytes(array), memory, is_blocking=False)] if array.size else []
        for check in own:  # one wait for the last command, instead of one for each
            check.error()
        raise_first([*checks, *own])
        return array

    def refuse_if_forked(self) -> None:
        if self.is_forked:
            raise Fail(f"{FORKED}.")

    def _transfer(self, target: Any, source: Any, **options: Any) -> Check:
        return Check(self._blame_transfer, [self._submit(cl.enqueue_copy, target, source, **options)])

    def _blame_transfer(self, position: int, cause: str) -> Fail:
        return Fail(f"A transfer on {self.description} failed: {cause}.")

    def _submit(self, command: Callable[..., cl.Event], *arguments: Any, **options: Any) -> cl.Event:
        self.refuse_if_forked()
        with self._lock:
            return self._queued(self._call(partial(command, self._queue, *arguments, **options)))

    def _call(self, function: Callable[[], _Result]) -> _Result:
        self.refuse_if_forked()
        try:
            return function()
        except cl.Error as error:
            raise Fail(f"{self.description} failed: {error}") from error

    def _queued(self, event: cl.Event) -> cl.Event:
        self._latest = event
        while self._open_marks:
            self._open_marks.pop().after = event
        return event


def _as_bytes(array: Array) -> Array:
    """Types such as bfloat16 have no buffer format."""
    return array.reshape(-1).view(np.uint8)


@cache
def watch_for_forks() -> None:
    """Call it before starting OpenCL."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(setattr, OpenCLDevice, "is_forked", True))
