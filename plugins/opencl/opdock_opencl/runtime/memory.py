"""A device's buffers. Its queue is in order, so one can go back to the pool as soon as its last use is queued."""

from typing import Any

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

_SLACK = 128
"""The bytes after each buffer that a CPU's kernels may read, to load a whole vector. And OpenCL has no empty buffer."""


class Memory:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self._context, self._name = queue.context, queue.device.name.strip()
        self._largest, self._most_idle = queue.device.max_mem_alloc_size, queue.device.global_mem_size // 4
        self._pool = MemoryPool(ImmediateAllocator(queue), leading_bits_in_bin_id=2)

    def pooled(self, size: int) -> Any:
        """A buffer that returns to the pool when it is dropped."""
        if 2 * size > self._largest:  # the pool would round it up, perhaps beyond the limit
            return self.exact(size)
        try:
            return self._pool.allocate(size + _SLACK)
        except cl.Error as error:
            raise self.exhausted(size) from error

    def exact(self, size: int) -> cl.Buffer:
        if size + _SLACK > self._largest:
            raise MemoryError(f"{self._name} allows {self._largest:,} bytes in a buffer, not {size:,}")
        try:
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size + _SLACK)
        except cl.Error as error:
            raise self.exhausted(size) from error

    def trim(self) -> None:
        """Give idle buffers back to the driver once there are many, as there are after many different shapes."""
        if self._pool.managed_bytes - self._pool.active_bytes > self._most_idle:
            self._pool.free_held()

    def exhausted(self, size: int) -> MemoryError:
        """The error to raise. The idle buffers go too, so that trying again has a chance."""
        self._pool.free_held()
        return MemoryError(f"{self._name} is out of memory, and cannot give another {size:,} bytes")
