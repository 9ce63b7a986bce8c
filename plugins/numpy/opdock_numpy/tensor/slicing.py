"""Cutting tensors into parts, and joining them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit import normalize_axis, slice_range
from opdock_numpy.arguments import Integers, along, distinct_axes, integers
from opdock_numpy.registry import kernel


@kernel("Concat")
def concat(*parts: Array, axis: int = 1) -> Array:
    return np.concatenate(parts, axis)


@kernel("Slice", since=10)
def slice_of(
    x: Array, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Integers | None = None
) -> Array:
    starts, ends = integers(starts), integers(ends)
    axes = distinct_axes(range(len(starts)) if axes is None else axes, x.ndim)
    steps = [1] * len(starts) if steps is None else integers(steps)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ValueError("starts, ends, axes and steps must have the same length")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps):
        taken = slice_range(x.shape[axis], start, end, step)
        index[axis] = slice(taken.start, None if taken.stop < 0 else taken.stop, step)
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
    """The sizes are an input or an attribute, by version. Only `num_outputs` allows a smaller last part."""
    count, length = len(node.outputs), x.shape[normalize_axis(axis, x.ndim)]
    lengths = [int(size) for size in integers(split if sizes is None else sizes)]
    if not lengths:
        if num_outputs is None and length % count:
            raise ValueError(f"an axis of {length} does not split into {count} equal parts")
        part = -(-length // count)
        lengths = [part] * (count - 1) + [length - part * (count - 1)]
    if len(lengths) != count or num_outputs not in (None, count):
        raise ValueError(f"{num_outputs or len(lengths)} parts are asked for, but the node has {count} outputs")
    return tuple(cut(x, lengths, axis))


def cut(x: Array, lengths: Sequence[int], axis: int) -> list[Array]:
    """Consecutive parts of an axis."""
    axis = normalize_axis(axis, x.ndim)
    if sum(lengths) != x.shape[axis] or min(lengths, default=0) < 0:
        raise ValueError(f"an axis of {x.shape[axis]} does not split into parts of {list(lengths)}")
    return [x[along(axis, slice(start, end))] for start, end in pairwise(accumulate(lengths, initial=0))]
