"""Joining neighbouring products of one input, such as Q, K and V or a gate and its values, to save their barriers.

Joined launches keep their own weights and epilogues. A thread that claims a part of their work does that same part of
each, in order.
"""

from collections.abc import Sequence
from typing import NamedTuple

from opdock.toolkit.recording import Buffer, Output, Tensor, are_known

_MOST_JOINED = 8


class Tiling(NamedTuple):
    """A launch that writes only its output, and whose items read the epilogue's operands only where they write."""

    x: Tensor
    output: Output
    grid: Sequence[int]
    """Launches with equal grids and shapes have the same items."""


class Tiled(NamedTuple):
    tiling: Tiling | None
    buffers: list[Buffer]
    """One for each tensor among its arguments."""


def followers(launches: Sequence[Tiled]) -> list[int]:
    """For each launch, how many of the next run with it."""
    counts, first = [0] * len(launches), 0
    for index, launch in enumerate(launches):
        if index - first >= _MOST_JOINED or not all(_can_follow(launch, each) for each in launches[first:index]):
            first = index
        counts[first:index] = range(index - first, 0, -1)
    return counts


def _can_follow(later: Tiled, earlier: Tiled) -> bool:
    if later.tiling is None or earlier.tiling is None or later.tiling.x.buffer is not earlier.tiling.x.buffer:
        return False
    own, *operands = later.tiling.output.views
    result = earlier.tiling.output.views[0]
    if own.buffer in earlier.buffers:
        return False
    same_items = _identical(later.tiling.grid, earlier.tiling.grid)
    aligned = sum(
        same_items and each.buffer is result.buffer and _identical(_layout(each), _layout(result)) for each in operands
    )
    return later.buffers.count(result.buffer) == aligned


def _layout(x: Tensor) -> list[int]:
    strides = (0 if type(size) is int and size == 1 else stride for size, stride in zip(x.shape, x.strides))
    return [x.item_size, x.start, *x.shape, *strides]


def _identical(one: Sequence[int], other: Sequence[int]) -> bool:
    """In every run, with no guard: a tape has each expression once."""
    return len(one) == len(other) and all(a == b if are_known((a, b)) else a is b for a, b in zip(one, other))
