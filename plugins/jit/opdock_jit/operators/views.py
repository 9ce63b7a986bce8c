"""Operators that need no work: they give another view of their input."""

import math
from collections.abc import Sequence

from opdock.plugin import Array, Node
from opdock.toolkit import distinct_axes, normalize_axis, reshape_target, slice_range
from opdock_jit.operators.registry import ELEMENTS, operator
from opdock_jit.routines.elementwise import reshaped
from opdock_jit.runtime.tensor import Tensor, broadcast_shapes
from opdock_jit.runtime.trace import Trace, ceil_div


def integers(given: Array | None, otherwise: Sequence[int] = ()) -> list[int]:
    """A list that is an input in newer versions of an operator, and an attribute in older ones."""
    return list(otherwise) if given is None else given.reshape(-1).tolist()


@operator("Identity", ELEMENTS, until=13)
@operator("Identity", {"V": ELEMENTS}, since=14)
def identity(trace: Trace, x: Tensor) -> Tensor:
    return x


@operator("Reshape", ELEMENTS, since=5)
def reshape(trace: Trace, x: Tensor, shape: Array, *, allowzero: int = 0) -> Tensor:
    return reshaped(trace, x, reshape_target(x.shape, integers(shape), bool(allowzero)))


@operator("Flatten", ELEMENTS)
def flatten(trace: Trace, x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.rank else normalize_axis(axis, x.rank)
    return reshaped(trace, x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze", ELEMENTS)
def squeeze(trace: Trace, x: Tensor, given: Array | None = None, *, axes: Sequence[int] | None = None) -> Tensor:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = [normalize_axis(axis, x.rank) for axis in integers(given, ones if axes is None else axes)]
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ValueError(f"cannot squeeze the axes {dropped}, whose sizes are not all 1")
    return x.permuted([axis for axis in range(x.rank) if axis not in dropped])


@operator("Unsqueeze", ELEMENTS)
def unsqueeze(trace: Trace, x: Tensor, given: Array | None = None, *, axes: Sequence[int] = ()) -> Tensor:
    added, shape = integers(given, axes), list(x.shape)
    for axis in sorted(distinct_axes(added, x.rank + len(added))):
        shape.insert(axis, 1)
    return reshaped(trace, x, shape)


@operator("Transpose", ELEMENTS)
def transpose(trace: Trace, x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    axes = range(x.rank)[::-1] if perm is None else perm
    if sorted(axes) != list(range(x.rank)):
        raise ValueError(f"{list(axes)} is not a permutation of {x.rank} axes")
    return x.permuted(axes)


@operator("Expand", ELEMENTS)
def expand(trace: Trace, x: Tensor, shape: Array) -> Tensor:
    sizes = integers(shape)
    if any(size < 0 for size in sizes):
        raise ValueError(f"cannot expand to {sizes}")
    return x.broadcast_to(broadcast_shapes(x.shape, sizes))


@operator("Slice", ELEMENTS, since=10)
def slice_by_inputs(
    trace: Trace, x: Tensor, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Tensor:
    return slice_by_attributes(
        trace, x, integers(steps), starts=integers(starts), ends=integers(ends), axes=integers(axes)
    )


@operator("Slice", ELEMENTS, until=9)
def slice_by_attributes(
    trace: Trace,
    x: Tensor,
    steps: Sequence[int] = (),
    *,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] = (),
) -> Tensor:
    axes, steps = distinct_axes(axes or range(len(starts)), x.rank), steps or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ValueError("starts, ends, axes and steps differ in length")
    for axis, start, end, step in zip(axes, starts, ends, steps):
        x = x.sliced(axis, slice_range(x.shape[axis], start, end, step))
    return x


@operator("Split", ELEMENTS, since=2)
def split_along(
    trace: Trace, x: Tensor, given: Array | None = None, *, axis: int, split: Sequence[int] = (), node: Node
) -> tuple[Tensor, ...]:
    axis, count = normalize_axis(axis, x.rank), len(node.outputs)
    length, sizes = x.shape[axis], integers(given, split)
    if not sizes:
        each = ceil_div(length, count)
        sizes = [
            min(each, max(0, length - index * each)) if "num_outputs" in node.attributes else each
            for index in range(count)
        ]
    if len(sizes) != count or sum(sizes) != length or min(sizes) < 0:
        raise ValueError(f"cannot split an axis of size {length} into {count} parts of sizes {sizes}")
    return tuple(x.sliced(axis, range(sum(sizes[:index]), sum(sizes[: index + 1]))) for index in range(count))
