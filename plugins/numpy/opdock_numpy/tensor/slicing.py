"""Cutting tensors into parts, and joining them."""

from collections.abc import Sequence

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit import integers, normalize_axis, slice_ranges, split_ranges
from opdock_numpy.arguments import Integers, along
from opdock_numpy.registry import kernel


@kernel("Concat")
def concat(*parts: Array, axis: int = 1) -> Array:
    return np.concatenate(parts, axis)


@kernel("Slice", since=10)
def slice_of(
    x: Array, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Integers | None = None
) -> Array:
    index = [slice(None)] * x.ndim
    for axis, taken in slice_ranges(x.shape, starts, ends, axes, steps).items():
        index[axis] = slice(taken.start, None if taken.stop < 0 else taken.stop, taken.step)
    return x[tuple(index)]


@kernel("Slice", until=9)
def slice_by_attributes(
    x: Array, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Array:
    return slice_of(x, starts, ends, axes)


@kernel("Split")
def split_into_outputs(
    x: Array,
    sizes: Array | None = None,
    *,
    node: Node,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int | None = None,
) -> tuple[Array, ...]:
    """The sizes are an input or an attribute, by version."""
    return tuple(cut(x, integers(sizes, split), axis, len(node.outputs), num_outputs))


def cut(x: Array, lengths: Sequence[int], axis: int, count: int = 0, num_outputs: int | None = None) -> list[Array]:
    """Consecutive parts of an axis."""
    axis = normalize_axis(axis, x.ndim)
    parts = split_ranges(x.shape[axis], count or len(lengths), lengths, num_outputs)
    return [x[along(axis, slice(part.start, part.stop))] for part in parts]
