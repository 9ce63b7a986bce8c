"""A device's buffers. Its queue is in order, so one can go back to the pool as soon as its last use is queued."""

from typing import Any

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

_SLACK = 128
"""The bytes after each buffer that a CPU's kernels may read, to load a whole vector. And OpenCL has no empty buffer."""
_FAR_MORE = 4
_ALWAYS_KEPT_BYTES = 4 << 20
_LEAST_PATIENCE, _MOST_PATIENCE = 16, 4096
"""How many runs are watched before idle buffers are judged to be of no use."""


class Memory:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self._context, self._name = queue.context, queue.device.name.strip()
        self._largest, self._most_idle = queue.device.max_mem_alloc_size, queue.device.global_mem_size // 4
        self._pool = MemoryPool(ImmediateAllocator(queue), leading_bits_in_bin_id=2)
        self._patience, self._runs, self._most_needed, self._given_back = _LEAST_PATIENCE, 0, 0, 0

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

    def trim(self, needed: int) -> None:
        """After a run that took `needed` bytes at once. Idle buffers go once they are far more than recent runs took.

        Threads need no lock: a wrong count only changes when that is.
        """
        idle = self._pool.managed_bytes - self._pool.active_bytes
        self._runs, self._most_needed = self._runs + 1, max(self._most_needed, needed)
        if idle > self._most_idle:
            self._pool.free_held()
        elif self._runs >= self._patience:
            if self._given_back:  # if most has come back, it was in use, as by a model with many sizes of tensor
                was_in_use = 2 * idle > self._given_back
                self._patience = min(4 * self._patience, _MOST_PATIENCE) if was_in_use else _LEAST_PATIENCE
                self._given_back = 0
            elif idle > max(_FAR_MORE * self._most_needed, _ALWAYS_KEPT_BYTES):
                self._pool.free_held()
                self._given_back = idle
            self._runs = self._most_needed = 0

    def exhausted(self, size: int) -> MemoryError:
        """The error to raise. The idle buffers go too, so that trying again has a chance."""
        self._pool.free_held()
        return MemoryError(f"{self._name} is out of memory, and cannot give another {size:,} bytes")
