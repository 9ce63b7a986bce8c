"""A device's buffers. Its queue is in order, so one can go back to the pool as soon as its last use is queued."""

from typing import Any

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

_SLACK = 128
"""The bytes after each buffer that a CPU's kernels may read, to load a whole vector. And OpenCL has no empty buffer."""
_FINE_BITS = 16
_FAR_MORE = 4
_ALWAYS_KEPT_BYTES = 4 << 20
_LEAST_PATIENCE, _MOST_PATIENCE = 16, 4096
"""How many runs are watched before idle buffers are judged to be of no use."""


class Memory:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self._context, self._name = queue.context, queue.device.name.strip()
        self._largest, self._most_idle = queue.device.max_mem_alloc_size, queue.device.global_mem_size // 4
        self._pool = MemoryPool(ImmediateAllocator(queue), leading_bits_in_bin_id=2)
        self._largest_pool = MemoryPool(ImmediateAllocator(queue), leading_bits_in_bin_id=_FINE_BITS)
        """For sizes that the other would round up beyond the limit. Its buffers are all as large as can be."""
        self._queue, self._must_wait = queue, False
        self._patience, self._runs, self._most_needed, self._given_back = _LEAST_PATIENCE, 0, 0, 0

    def pooled(self, size: int) -> Any:
        """A buffer that returns to the pool when it is dropped."""
        size_with_slack, top = size + _SLACK, self._largest - (self._largest >> _FINE_BITS)
        if size_with_slack > top:
            return self.exact(size)
        try:
            if self._must_wait:
                self._must_wait = False
                self._queue.finish()
            if size_with_slack + size_with_slack // 4 > self._largest:
                return self._largest_pool.allocate(top)
            return self._pool.allocate(size_with_slack)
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
        idle = sum(pool.managed_bytes - pool.active_bytes for pool in (self._pool, self._largest_pool))
        self._runs, self._most_needed = self._runs + 1, max(self._most_needed, needed)
        if idle > self._most_idle:
            self._free_idle()
            self._must_wait = True  # the driver keeps them until their commands end, so new ones would pile up
        elif self._runs >= self._patience:
            if self._given_back:  # if most has come back, it was in use, as by a model with many sizes of tensor
                was_in_use = 2 * idle > self._given_back
                self._patience = min(4 * self._patience, _MOST_PATIENCE) if was_in_use else _LEAST_PATIENCE
                self._given_back = 0
            elif idle > max(_FAR_MORE * self._most_needed, _ALWAYS_KEPT_BYTES):
                self._free_idle()
                self._given_back = idle
            self._runs = self._most_needed = 0

    def exhausted(self, size: int) -> MemoryError:
        """The error to raise. The idle buffers go too, so that trying again has a chance."""
        self._free_idle()
        return MemoryError(f"{self._name} is out of memory, and cannot give another {size:,} bytes")

    def _free_idle(self) -> None:
        self._pool.free_held()
        self._largest_pool.free_held()
