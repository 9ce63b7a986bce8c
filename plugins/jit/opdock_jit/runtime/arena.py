"""Memory for a run's intermediate values."""

import bisect
import contextlib
import mmap
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from opdock.toolkit.recording import Buffer, round_up

ALIGNMENT = 64
SLACK = 256
"""The bytes after a buffer that may be read, though not written."""


def plan_buffers(lifetimes: Mapping[Buffer, Sequence[int]], start: int) -> tuple[dict[Buffer, int], int]:
    """For each buffer the lowest offset that is free from its first launch to its last, and the arena's size.

    The buffers come in the order of their first launches.
    """
    live: list[tuple[int, int]] = []
    expiring: dict[int, list[tuple[int, int]]] = defaultdict(list)
    offsets, top, now = {}, start, 0
    for buffer, (first, last) in lifetimes.items():
        for launch in range(now, first):
            for span in expiring.pop(launch, ()):
                live.remove(span)
        now, size, offset = first, round_up(buffer.size, ALIGNMENT), start
        for begin, end in live:
            if begin - offset >= size:
                break
            offset = end
        offsets[buffer] = offset
        bisect.insort(live, (offset, offset + size))
        expiring[last].append((offset, offset + size))
        top = max(top, offset + size)
    return offsets, top + SLACK


class Arena:
    """Pages straight from the system, so that they go back to it."""

    __slots__ = ("address", "memory", "size")

    def __init__(self, size: int) -> None:
        private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}  # or a fork would share them
        try:
            pages = mmap.mmap(-1, size, **private)
        except (OSError, OverflowError):
            raise MemoryError(f"{size:,} bytes of working memory cannot be had") from None
        _advise_huge_pages(pages)
        self.memory = np.frombuffer(pages, np.uint8)
        self.address, self.size = self.memory.ctypes.data, size


def _advise_huge_pages(pages: mmap.mmap) -> None:
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # the kernel may be built without them
            pages.madvise(mmap.MADV_HUGEPAGE)
