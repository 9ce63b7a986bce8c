"""One OpenCL device, and its single in-order queue."""

import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from opdock.errors import Fail, InvalidArgument
from opdock.plugin import Array, Device, DType
from opdock_opencl.runtime.memory import Memory
from opdock_opencl.runtime.programs import Programs
from opdock_opencl.runtime.tensor import OpenCLTensor
from opdock_opencl.schedules import Limits

FORKED = "OpenCL was started before this process was forked, and does not survive that. Use the 'spawn' start method"

_DEVICES: weakref.WeakSet["OpenCLDevice"] = weakref.WeakSet()


class _Mark:
    """The commands on either side of a point in the queue."""

    def __init__(self, before: cl.Event | None) -> None:
        self.before = before
        self.after: cl.Event | None = None


class OpenCLDevice(Device):
    def __init__(self, context: cl.Context, name: str) -> None:
        (device,) = context.devices
        self.name, self.description = name, device.name.strip()
        self.identity = device.platform.version, device.name, device.version, device.driver_version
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
        self._forked = False
        _DEVICES.add(self)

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
        self._write(tensor.memory, array)
        return tensor

    def download(self, tensor: OpenCLTensor) -> Array:
        array = self.read(tensor.memory, tensor.shape, tensor.dtype)
        for check in tensor.checks:
            check.raise_if_set()
        return array

    def copy(self, source: OpenCLTensor, target: OpenCLTensor) -> None:
        size, target.checks = math.prod(source.shape) * source.dtype.itemsize, source.checks
        if size and source is not target:
            self._submit(cl.enqueue_copy, target.memory, source.memory, byte_count=size)

    def wait(self) -> None:
        self.refuse_if_forked()
        self._queue.finish()

    def flush(self) -> None:
        self._queue.flush()

    def mark(self) -> _Mark:
        with self._lock:
            self._open_marks.append(mark := _Mark(self._latest))
        return mark

    def elapsed(self, start: _Mark, end: _Mark) -> float:
        if start.after is None or end.before is None or start.before is end.before:
            return 0.0
        end.before.wait()
        return (end.before.profile.end - start.after.profile.start) * 1e-9

    def launch(self, kernel: cl.Kernel, arguments: Sequence[Any], items: int, group: int) -> cl.Event:
        with self._lock:
            kernel.set_args(*arguments)
            return self._queued(cl.enqueue_nd_range_kernel(self._queue, kernel, (items,), (group,)))

    def written(self, array: Array, lasting: bool = False) -> Any:
        """New memory with the array's contents. If it is `lasting`, it takes exactly its size."""
        self.refuse_if_forked()
        memory = (self.memory.exact if lasting else self.memory.pooled)(array.nbytes)
        try:
            self._write(memory, array)
        except Fail as error:  # drivers allocate on first use
            raise self.memory.exhausted(array.nbytes) from error
        return memory

    def read(self, memory: Any, shape: tuple[int, ...], dtype: DType) -> Array:
        array = np.empty(shape, dtype)
        if array.size:
            self._submit(cl.enqueue_copy, _as_bytes(array), memory, is_blocking=False, wait=True)
        return array

    def refuse_if_forked(self) -> None:
        if self._forked:
            raise Fail(f"{FORKED}.")

    def _write(self, memory: Any, array: Array) -> None:
        """The caller may change the array afterwards. A busy device gets a copy, so that nothing waits for it."""
        if array.size:
            idle = self._latest is None or _is_done(self._latest)
            source = _as_bytes(np.array(array, order="C", copy=None if idle else True))
            event = self._submit(cl.enqueue_copy, memory, source, is_blocking=False, wait=idle)
            with self._lock:
                self._writes.append(event)
                while self._writes and _is_done(self._writes[0]):
                    self._writes.popleft()

    def _submit(
        self, command: Callable[..., cl.Event], *arguments: Any, wait: bool = False, **options: Any
    ) -> cl.Event:
        self.refuse_if_forked()
        try:
            with self._lock:
                event = self._queued(command(self._queue, *arguments, **options))
            if wait:
                event.wait()
        except cl.Error as error:
            raise Fail(f"{self.description} failed: {error}") from error
        return event

    def _queued(self, event: cl.Event) -> cl.Event:
        self._latest = event
        while self._open_marks:
            self._open_marks.pop().after = event
        return event


def _is_done(event: cl.Event) -> bool:
    return event.command_execution_status <= cl.command_execution_status.COMPLETE


def _as_bytes(array: Array) -> Array:
    """Types such as bfloat16 have no buffer format."""
    return array.reshape(-1).view(np.uint8)


def _after_fork() -> None:
    for device in _DEVICES:
        device._forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
