"""Memory for a run's intermediate values."""

import contextlib
import mmap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from opdock.toolkit.recording import Buffer, maximum, round_up, sample

ALIGNMENT = 64
SLACK = 256
"""The bytes after a buffer that may be read, though not written."""

_FAR_SMALLER = 8
_LARGEST_KEPT = 4 << 20
"""An arena of up to this size is never worth giving back."""


def plan_buffers(lifetimes: Mapping[Buffer, Sequence[int]], start: int) -> tuple[dict[Buffer, int], int]:
    """For each buffer an offset that is free from its first launch to its last, and the arena's size.

    The sizes of the recorded run decide which buffer lies above which. Any other run keeps that order.
    """
    offsets, ends = {}, dict[Buffer, int]()
    for buffer, lower in _stacked(lifetimes).items():
        offsets[buffer] = reduce(maximum, [ends[each] for each in lower] or [start])
        ends[buffer] = offsets[buffer] + round_up(buffer.size, ALIGNMENT)
    return offsets, reduce(maximum, ends.values(), start) + SLACK


def _stacked(lifetimes: Mapping[Buffer, Sequence[int]]) -> dict[Buffer, list[Buffer]]:
    """From the bottom up, each buffer with those next below it. They come in the order of their first launches."""
    live: list[tuple[int, int, Buffer]] = []
    expiring: dict[int, list[tuple[int, int, Buffer]]] = defaultdict(list)
    below, offsets, now = dict[Buffer, list[Buffer]](), {}, 0
    for buffer, (first, last) in lifetimes.items():
        for launch in range(now, first):
            for span in expiring.pop(launch, ()):
                live.remove(span)
        now, size, offset, place = first, round_up(sample(buffer.size) or 1, ALIGNMENT), 0, 0
        while place < len(live) and live[place][0] - offset < size:
            offset, place = live[place][1], place + 1
        offsets[buffer], below[buffer] = offset, [live[place - 1][2]] if place else []
        if place < len(live):
            below[live[place][2]].append(buffer)
        live.insert(place, (offset, offset + size, buffer))
        expiring[last].append(live[place])
    return {buffer: below[buffer] for buffer in sorted(below, key=offsets.__getitem__)}


class Arena:
    """Pages straight from the system, so that they go back to it."""

    __slots__ = ("address", "memory", "size", "small_runs")

    def __init__(self, size: int) -> None:
        private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}  # or a fork would share them
        try:
            pages = mmap.mmap(-1, size, **private)
        except (OSError, OverflowError):
            raise MemoryError(f"{size:,} bytes of working memory cannot be had") from None
        _advise_huge_pages(pages)
        self.memory = np.frombuffer(pages, np.uint8)
        self.address, self.size = self.memory.ctypes.data, size
        self.small_runs = 0
        """How many in a row have needed far less."""

    @property
    def words(self) -> memoryview:
        return self.memory.data[: self.size // 8 * 8].cast("q")


class Arenas:
    """Each run in progress has its own. Partitions run one after another, so they share them."""

    def __init__(self) -> None:
        self._idle: list[Arena] = []
        self._patience, self._last_given_back = 16, 0
        self.put_back = self._idle.append

    def take(self, size: int) -> Arena:
        try:
            arena = self._idle.pop()
        except IndexError:
            return Arena(size)
        if size > arena.size:
            if _FAR_SMALLER * size > self._last_given_back > 0:  # it was needed after all, as between a Loop's trips
                self._patience, self._last_given_back = 4 * self._patience, 0
            return Arena(max(size, min(2 * arena.size, size + (256 << 20))))  # untouched pages cost nothing
        if arena.size > _LARGEST_KEPT:
            arena.small_runs = arena.small_runs + 1 if _FAR_SMALLER * size < arena.size else 0
            if arena.small_runs > self._patience:
                self._last_given_back = arena.size
                self._idle.clear()
                return Arena(size)
        return arena


def _advise_huge_pages(pages: mmap.mmap) -> None:
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # the kernel may be built without them
            pages.madvise(mmap.MADV_HUGEPAGE)
