"""Operators that copy elements to new places."""

from collections.abc import Sequence

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit import distinct_axes, normalize_axis
from opdock_jit.operators.registry import ELEMENTS, operator, scalar
from opdock_jit.operators.views import integers
from opdock_jit.routines.elementwise import copy, reshaped
from opdock_jit.routines.gather import gather
from opdock_jit.runtime.templates import templated
from opdock_jit.runtime.tensor import Tensor
from opdock_jit.runtime.trace import Trace
from opdock_jit.runtime.weights import widened

_FEWEST_CHANNELS_LAST = 8


@operator("Concat", ELEMENTS, since=4)
def concat(trace: Trace, *parts: Tensor, axis: int) -> Tensor:
    model = max(parts, key=lambda part: part.size)
    axis = normalize_axis(axis, model.rank)
    before, after = model.shape[:axis], model.shape[axis + 1 :]
    if any((part.rank, part.shape[:axis], part.shape[axis + 1 :]) != (model.rank, before, after) for part in parts):
        raise ValueError(f"the inputs' shapes differ on an axis other than {axis}")
    order = None if 0 in model.strides else model.order
    y = trace.empty((*before, sum(part.shape[axis] for part in parts), *after), model.dtype, order)
    _lay_end_to_end(trace, list(parts), y, axis)
    return y


@templated
def _lay_end_to_end(trace: Trace, parts: list[Tensor], y: Tensor, axis: int) -> None:
    start = 0
    for part in parts:
        copy(trace, part, y.sliced(axis, range(start, start + part.shape[axis])))
        start += part.shape[axis]


@operator("Gather", ELEMENTS)
def take(trace: Trace, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis, known = normalize_axis(axis, x.rank), indices.buffer.array
    if known is not None and known.shape == indices.shape == () and -x.shape[axis] <= known.item() < x.shape[axis]:
        return x.at(axis, known.item() % x.shape[axis])
    return gather(trace, x, indices, axis)


@operator("Tile", ELEMENTS, since=6)
def tile(trace: Trace, x: Tensor, repeats: Array) -> Tensor:
    counts = integers(repeats)
    if len(counts) != x.rank or any(count < 0 for count in counts):
        raise ValueError(f"cannot repeat {x.rank} axes {counts} times")
    shape = [size for pair in zip(counts, x.shape) for size in pair]
    repeated = x.restrided(shape, [step for stride in x.strides for step in (0, stride)])
    return reshaped(trace, repeated, [count * size for count, size in zip(counts, x.shape)])


def _plain_fill(node: Node) -> str | None:
    return None if np.size(node.attributes.get("value", 0)) == 1 else "its value is not one element"


@operator("ConstantOfShape", {"T2": ELEMENTS}, where=_plain_fill)
def constant_of_shape(trace: Trace, shape: Array, *, value: Array | None = None) -> Tensor:
    sizes = integers(shape)
    if any(size < 0 for size in sizes):
        raise ValueError(f"the shape {sizes} has a negative size")
    return (scalar(0) if value is None else Tensor.constant(widened(value).reshape(()))).broadcast_to(tuple(sizes))


def _known_pad_mode(node: Node) -> str | None:
    return None if node.attributes["mode"] in ("constant", "edge", "reflect", "wrap") else "its mode is unknown"


@operator("Pad", ELEMENTS, since=11, where=_known_pad_mode)
def pad_by_inputs(
    trace: Trace, x: Tensor, pads: Array, fill: Tensor | None = None, axes: Array | None = None, *, mode: str
) -> Tensor:
    if fill is not None and fill.size > 1:
        raise ValueError("the constant value is not one element")
    fill = reshaped(trace, fill, ()) if fill is not None and fill.size else scalar(0, x.dtype)
    return _pad(trace, x, integers(pads), distinct_axes(integers(axes, range(x.rank)), x.rank), mode, fill)


@operator("Pad", ELEMENTS, since=2, until=10, where=_known_pad_mode)
def pad_by_attributes(trace: Trace, x: Tensor, *, pads: Sequence[int], mode: str, value: float) -> Tensor:
    return _pad(trace, x, pads, range(x.rank), mode, scalar(value, x.dtype))


def _pad(trace: Trace, x: Tensor, pads: Sequence[int], axes: Sequence[int], mode: str, fill: Tensor) -> Tensor:
    if len(pads) != 2 * len(axes):
        raise ValueError(f"{len(pads)} pads do not suit {len(axes)} axes")
    shape, margins = list(x.shape), {}
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        shape[axis] += before + after
        if shape[axis] < 0:
            raise ValueError(f"the pads {list(pads)} remove more than the whole of axis {axis}")
        x = x.sliced(axis, range(max(0, -before), x.shape[axis] - max(0, -after)))
        if x.shape[axis] != shape[axis]:
            margins[axis] = min(max(0, before), shape[axis] - x.shape[axis])
    if not margins:
        return x
    y = inner = trace.empty(shape, x.dtype, x.order)
    if mode != "constant":
        for axis, before in margins.items():
            widths = before, shape[axis] - x.shape[axis] - before
            x = gather(trace, x, Tensor.constant(np.pad(np.arange(x.shape[axis]), widths, mode)), axis)  # type: ignore[call-overload]
        return x
    for axis, before in margins.items():
        end = before + x.shape[axis]
        copy(trace, fill, inner.sliced(axis, range(before)))
        copy(trace, fill, inner.sliced(axis, range(end, shape[axis])))
        inner = inner.sliced(axis, range(before, end))
    copy(trace, x, inner)
    return y


def merged_image(trace: Trace, x: Tensor, shape: Sequence[int]) -> Tensor:
    """An NCHW image from a view in which each of its axes is split in two, batch apart."""
    if shape[1] < _FEWEST_CHANNELS_LAST:
        return reshaped(trace, x, shape)
    return reshaped(trace, x.permuted((0, 3, 4, 5, 6, 1, 2)), (shape[0], *shape[2:], shape[1])).permuted((0, 3, 1, 2))


def _known_block_mode(node: Node) -> str | None:
    return None if node.attributes.get("mode", "DCR") in ("DCR", "CRD") else "its mode is unknown"


@operator("DepthToSpace", ELEMENTS, where=_known_block_mode)
def depth_to_space(trace: Trace, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if x.rank != 4 or blocksize < 1 or x.shape[1] % blocksize**2:
        raise ValueError(f"the input is not an image whose channels divide into blocks of {blocksize}x{blocksize}")
    (images, channels, height, width), block = x.shape, (blocksize, blocksize)
    channels //= blocksize**2
    if mode == "DCR":
        x = reshaped(trace, x, (images, *block, 1, channels, height, width)).permuted((0, 3, 4, 5, 1, 6, 2))
    else:
        x = reshaped(trace, x, (images, 1, channels, *block, height, width)).permuted((0, 1, 2, 5, 3, 6, 4))
    return merged_image(trace, x, (images, channels, height * blocksize, width * blocksize))
