"""Operators that copy elements to new places."""

from collections.abc import Sequence

import numpy as np

from opdock._ir.geometry import distinct_axes, integers, normalize_axis
from opdock._ir.graph import Node
from opdock._ir.types import Array
from opdock.toolkit._operators.declare import moving
from opdock.toolkit._recording.expressions import Element
from opdock.toolkit._recording.images import merged_image
from opdock.toolkit._recording.sizes import are_known, coincide, maximum, sample
from opdock.toolkit._recording.tensors import Tensor, widened
from opdock.toolkit._recording.trace import Trace


@moving("Concat", since=4)
def concat(trace: Trace, *parts: Tensor, axis: int) -> Tensor:
    model = max(parts, key=lambda part: sample(part.size))
    axis = normalize_axis(axis, model.rank)
    before, after = model.shape[:axis], model.shape[axis + 1 :]
    if any((part.rank, part.shape[:axis], part.shape[axis + 1 :]) != (model.rank, before, after) for part in parts):
        raise ValueError(f"the inputs' shapes differ on an axis other than {axis}")
    order = None if 0 in map(sample, model.strides) else model.order
    y = trace.empty((*before, sum(part.shape[axis] for part in parts), *after), model.dtype, order)
    start = 0
    for part in parts:
        trace.copy(part, y.sliced(axis, start, part.shape[axis]))
        start += part.shape[axis]
    return y


@moving("Gather")
def take(trace: Trace, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis, known = normalize_axis(axis, x.rank), indices.buffer.array
    if known is not None and known.shape == indices.shape == () and -x.shape[axis] <= known.item() < x.shape[axis]:
        return x.at(axis, known.item() + x.shape[axis] * (known.item() < 0))
    return trace.gather(x, indices, axis)


@moving("Tile", since=6)
def tile(trace: Trace, x: Tensor, repeats: Array) -> Tensor:
    counts = integers(repeats)
    if len(counts) != x.rank or any(count < 0 for count in counts):
        raise ValueError(f"cannot repeat {x.rank} axes {counts} times")
    shape = [size for pair in zip(counts, x.shape) for size in pair]
    repeated = x.restrided(shape, [step for stride in x.strides for step in (0, stride)])
    return trace.reshaped(repeated, [count * size for count, size in zip(counts, x.shape)])


def _plain_fill(node: Node) -> str | None:
    return None if np.size(node.attributes.get("value", 0)) == 1 else "its value is not one element"


@moving("ConstantOfShape", "T2", where=_plain_fill)
def constant_of_shape(trace: Trace, shape: Array, *, value: Array | None = None) -> Tensor:
    sizes = integers(shape)
    if any(size < 0 for size in sizes):
        raise ValueError(f"the shape {sizes} has a negative size")
    return (Tensor.scalar(0) if value is None else Tensor.constant(widened(value).reshape(()))).broadcast_to(
        tuple(sizes)
    )


def _known_pad_mode(node: Node) -> str | None:
    return None if node.attributes["mode"] in ("constant", "edge", "reflect", "wrap") else "its mode is unknown"


@moving("Pad", since=11, where=_known_pad_mode)
def pad_by_inputs(
    trace: Trace, x: Tensor, pads: Array, fill: Tensor | None = None, axes: Array | None = None, *, mode: str
) -> Tensor:
    fill = fill if mode == "constant" else None
    if fill is not None and fill.size > 1:
        raise ValueError("the constant value is not one element")
    fill = trace.reshaped(fill, ()) if fill is not None and fill.size else Tensor.scalar(0, x.dtype)
    return _pad(trace, x, integers(pads), distinct_axes(integers(axes, range(x.rank)), x.rank), mode, fill)


@moving("Pad", since=2, until=10, where=_known_pad_mode)
def pad_by_attributes(trace: Trace, x: Tensor, *, pads: Sequence[int], mode: str, value: float) -> Tensor:
    return _pad(trace, x, pads, range(x.rank), mode, Tensor.scalar(value, x.dtype))


def _pad(trace: Trace, x: Tensor, pads: Sequence[int], axes: Sequence[int], mode: str, fill: Tensor) -> Tensor:
    if len(pads) != 2 * len(axes):
        raise ValueError(f"{len(pads)} pads do not suit {len(axes)} axes")
    shape, margins = list(x.shape), {}
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        shape[axis] += before + after
        if shape[axis] < 0:
            raise ValueError(f"the pads {list(pads)} remove more than the whole of axis {axis}")
        kept = max(x.shape[axis] + min(0, before) + min(0, after), 0)
        x = x.sliced(axis, -min(0, before), kept)
        if not (are_known((before, after)) and before <= 0 >= after and coincide(kept, shape[axis])):
            margins[axis] = min(max(before, 0), shape[axis] - kept)
    if not margins:
        return x
    y = trace.empty(shape, x.dtype, x.order)
    if not y.size:
        return y
    nested = [y]  # from the outside in, since an empty slice forgets where it starts
    for axis, before in reversed(margins.items()):
        nested.append(nested[-1].sliced(axis, before, x.shape[axis]))
    trace.copy(x, nested[-1])
    for axis, before in margins.items():  # each axis is padded from all that is there so far
        _fill_margins(trace, nested.pop(), nested[-1], axis, before, mode, fill)
    return y


def _fill_margins(trace: Trace, inner: Tensor, whole: Tensor, axis: int, before: int, mode: str, fill: Tensor) -> None:
    length = inner.shape[axis]
    after, sources = whole.shape[axis] - before - length, (fill, fill)
    if mode == "edge" and length:
        sources = inner.sliced(axis, 0, 1), inner.sliced(axis, length - 1, 1)
    elif mode == "reflect" and before < length > after:
        backwards = inner.sliced(axis, length - 1, length, -1)
        sources = backwards.sliced(axis, length - 1 - before, before), backwards.sliced(axis, 1, after)
    elif mode == "wrap" and before <= length >= after:
        sources = inner.sliced(axis, length - before, before), inner.sliced(axis, 0, after)
    elif mode != "constant":
        if not length:
            raise ValueError(f"an empty axis cannot be padded in the mode {mode!r}")
        period = length if mode == "wrap" else maximum(2 * length - 2, 1)
        phases = trace.ramp(whole.shape[axis], -before % period), trace.integer(period), trace.integer(length)
        padded = trace.gather_in_range(inner, trace.tabulated(_folded, *phases, dtype="int64"), axis)
        sources = padded.sliced(axis, 0, before), padded.sliced(axis, before + length, after)
    trace.copy(sources[0], whole.sliced(axis, 0, before))
    trace.copy(sources[1], whole.sliced(axis, before + length, after))


def _folded(position: Element, period: Element, length: Element) -> Element:
    """The part of a period that is beyond the length runs backwards."""
    phase = position % period
    return np.where(phase < length, phase, period - phase)


def _known_block_mode(node: Node) -> str | None:
    return None if node.attributes.get("mode", "DCR") in ("DCR", "CRD") else "its mode is unknown"


@moving("DepthToSpace", where=_known_block_mode)
def depth_to_space(trace: Trace, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if x.rank != 4 or blocksize < 1 or x.shape[1] % blocksize**2:
        raise ValueError(f"the input is not an image whose channels divide into blocks of {blocksize}x{blocksize}")
    (images, channels, height, width), block = x.shape, (blocksize, blocksize)
    channels //= blocksize**2
    if mode == "DCR":
        x = trace.reshaped(x, (images, *block, 1, channels, height, width)).permuted((0, 3, 4, 5, 1, 6, 2))
    else:
        x = trace.reshaped(x, (images, 1, channels, *block, height, width)).permuted((0, 1, 2, 5, 3, 6, 4))
    return merged_image(trace, x, (images, channels, height * blocksize, width * blocksize))


@moving("SpaceToDepth", where=_known_block_mode)
def space_to_depth(trace: Trace, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if x.rank != 4 or blocksize < 1 or x.shape[2] % blocksize or x.shape[3] % blocksize:
        raise ValueError(f"the input is not an image that divides into blocks of {blocksize}x{blocksize}")
    images, channels, height, width = *x.shape[:2], x.shape[2] // blocksize, x.shape[3] // blocksize
    blocks = trace.reshaped(x, (images, channels, height, blocksize, width, blocksize))
    source = blocks.permuted((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    y = trace.image((images, channels * blocksize**2, height, width), x.dtype)
    trace.copy(source, trace.reshaped(y, source.shape))
    return y
