"""Operators that need no work: they give another view of their input."""

import math
from collections.abc import Sequence

from opdock._ir.geometry import Span, distinct_axes, integers, normalize_axis, reshape_target, slice_spans, split_spans
from opdock._ir.graph import Node
from opdock._ir.types import Array
from opdock.toolkit._operators.declare import moving
from opdock.toolkit._recording.tensors import Tensor, broadcast_shapes
from opdock.toolkit._recording.trace import Trace


@moving("Identity", until=13)
@moving("Identity", "V", since=14)
def identity(trace: Trace, x: Tensor) -> Tensor:
    return x


@moving("Reshape", since=5)
def reshape(trace: Trace, x: Tensor, shape: Array, *, allowzero: int = 0) -> Tensor:
    return trace.reshaped(x, reshape_target(x.shape, integers(shape), bool(allowzero)))


@moving("Flatten")
def flatten(trace: Trace, x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.rank else normalize_axis(axis, x.rank)
    return trace.reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@moving("Squeeze")
def squeeze(trace: Trace, x: Tensor, given: Array | None = None, *, axes: Sequence[int] | None = None) -> Tensor:
    ones = (axis for axis, size in enumerate(x.shape) if size == 1)
    dropped = [normalize_axis(axis, x.rank) for axis in integers(given, ones if axes is None else axes)]
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ValueError(f"cannot squeeze the axes {dropped}, whose sizes are not all 1")
    return x.permuted([axis for axis in range(x.rank) if axis not in dropped])


@moving("Unsqueeze")
def unsqueeze(trace: Trace, x: Tensor, given: Array | None = None, *, axes: Sequence[int] = ()) -> Tensor:
    added, shape = integers(given, axes), list(x.shape)
    for axis in sorted(distinct_axes(added, x.rank + len(added))):
        shape.insert(axis, 1)
    return trace.reshaped(x, shape)


@moving("Transpose")
def transpose(trace: Trace, x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    axes = range(x.rank)[::-1] if perm is None else perm
    if sorted(axes) != list(range(x.rank)):
        raise ValueError(f"{list(axes)} is not a permutation of {x.rank} axes")
    return x.permuted(axes)


@moving("Expand")
def expand(trace: Trace, x: Tensor, shape: Array) -> Tensor:
    sizes = integers(shape)
    if any(size < 0 for size in sizes):
        raise ValueError(f"cannot expand to {sizes}")
    return x.broadcast_to(broadcast_shapes(x.shape, sizes))


@moving("Slice", since=10)
def slice_by_inputs(
    trace: Trace, x: Tensor, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Tensor:
    return _sliced(x, slice_spans(x.shape, starts, ends, axes, steps))


@moving("Slice", until=9)
def slice_by_attributes(
    trace: Trace, x: Tensor, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Tensor:
    return _sliced(x, slice_spans(x.shape, starts, ends, axes))


def _sliced(x: Tensor, spans: dict[int, Span]) -> Tensor:
    for axis, span in spans.items():
        x = x.sliced(axis, *span)
    return x


@moving("Split", since=2)
def split_along(
    trace: Trace, x: Tensor, given: Array | None = None, *, axis: int, split: Sequence[int] = (), node: Node
) -> tuple[Tensor, ...]:
    axis = normalize_axis(axis, x.rank)
    parts = split_spans(x.shape[axis], len(node.outputs), integers(given, split), node.attributes.get("num_outputs"))
    return tuple(x.sliced(axis, *part) for part in parts)
