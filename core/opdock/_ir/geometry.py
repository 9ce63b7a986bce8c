"""The arithmetic of axes, slices and sliding windows, shared by inference and by every provider.

All of it raises ValueError for arguments that make no sense, which a run reports with the node's name.
Sizes may be a recording's symbols, for which each comparison is a guard. So none is made that a change of size flips.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from opdock._ir.graph import Node
from opdock._ir.types import Array

_INT32_MAX, _INT64_MAX = 2**31 - 1, 2**63 - 1


def integers(given: Array | Iterable[int] | None, otherwise: Iterable[int] = ()) -> list[int]:
    """A list that is an input in newer versions of an operator, and an attribute in older ones."""
    return given.ravel().tolist() if isinstance(given, np.ndarray) else list(otherwise if given is None else given)


def normalize_axis(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def distinct_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Axes counted from the front, in their given order, of which none may repeat."""
    given = [int(axis) for axis in axes]
    normalized = tuple(normalize_axis(axis, rank) for axis in given)
    if len(set(normalized)) < len(normalized):
        raise ValueError(f"the axes {given} name one axis twice")
    return normalized


class Span(NamedTuple):
    """Like a range, whose numbers must be plain integers."""

    start: int
    length: int
    step: int = 1

    @property
    def positions(self) -> range:
        return range(self.start, self.start + self.length * self.step, self.step)


def slice_span(size: int, start: int, end: int, step: int = 1) -> Span:
    """The positions that Slice takes from an axis."""
    if (step := int(step)) == 0:
        raise ValueError("a slice's step cannot be 0")
    if step < 0 and end in (_INT32_MAX, _INT64_MAX):
        end = -size - 1  # exporters mean "to the far end", and onnxruntime agrees
    low, high = (0, size) if step > 0 else (-1, size - 1)
    start, end = (_clamped(bound, size, least, high) for bound, least in ((start, 0), (end, low)))
    return Span(start, max((end - start + step - (1 if step > 0 else -1)) // step, 0), step)


def _clamped(bound: int, size: int, low: int, high: int) -> int:
    if bound < -size:
        return min(low, high)
    return min(bound + size if bound < 0 else bound, high)


def slice_spans(
    shape: Sequence[int],
    starts: Array | Iterable[int],
    ends: Array | Iterable[int],
    axes: Array | Iterable[int] | None = None,
    steps: Array | Iterable[int] | None = None,
) -> dict[int, Span]:
    starts, ends = integers(starts), integers(ends)
    axes, steps = distinct_axes(integers(axes, range(len(starts))), len(shape)), integers(steps, [1] * len(starts))
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ValueError("starts, ends, axes and steps must have the same length")
    return {axis: slice_span(shape[axis], *bounds) for axis, *bounds in zip(axes, starts, ends, steps)}


def slice_ranges(
    shape: Sequence[int],
    starts: Array | Sequence[int],
    ends: Array | Sequence[int],
    axes: Array | Sequence[int] | None = None,
    steps: Array | Sequence[int] | None = None,
) -> dict[int, range]:
    """The positions that Slice takes from each axis that it names."""
    return {axis: span.positions for axis, span in slice_spans(shape, starts, ends, axes, steps).items()}


def split_spans(length: int, count: int, sizes: Sequence[int] = (), num_outputs: int | None = None) -> list[Span]:
    if not sizes and count:
        if num_outputs is None and length % count:
            raise ValueError(f"an axis of {length} does not split into {count} equal parts")
        part = (length + count - 1) // count
        sizes = [part] * (count - 1) + [length - part * (count - 1)]
    if len(sizes) != count or num_outputs not in (None, count):
        raise ValueError(f"{num_outputs or len(sizes)} parts are asked for, but the node has {count} outputs")
    if sum(sizes) != length or any(size < 0 for size in sizes):
        raise ValueError(f"an axis of {length} does not split into parts of {list(sizes)}")
    return list(map(Span, accumulate(sizes, initial=0), sizes))


def split_ranges(length: int, count: int, sizes: Sequence[int] = (), num_outputs: int | None = None) -> list[range]:
    """The positions of Split's `count` outputs along an axis. Only `num_outputs` allows a smaller last part."""
    return [span.positions for span in split_spans(length, count, list(map(int, sizes)), num_outputs)]


def reshape_target(shape: Sequence[int], target: Sequence[int], allowzero: bool = False) -> tuple[int, ...]:
    """Reshape's output shape, with its 0 and -1 resolved."""
    if not allowzero and 0 in target[len(shape) :]:
        raise ValueError(f"the shape {list(target)} copies a dimension that the input lacks")
    dims = [shape[axis] if dim == 0 and not allowzero else dim for axis, dim in enumerate(target)]
    size = math.prod(shape)
    if dims.count(-1) == 1 and 0 not in dims:
        dims[dims.index(-1)] = size // -math.prod(dims)
    elif dims.count(-1) == 1 and not allowzero:
        # The copied sizes cancel, so the others still decide. onnx's own function bodies rely on that.
        others = [dim for axis, dim in enumerate(shape) if axis >= len(target) or target[axis]]
        quotient, rest = divmod(math.prod(others), -math.prod(filter(None, target)))
        dims[dims.index(-1)] = -1 if rest else quotient
    if math.prod(dims) != size or any(dim < 0 for dim in dims):
        raise ValueError(f"cannot reshape {list(shape)} to {list(target)}")
    return tuple(dims)


@dataclass(frozen=True, slots=True)
class Window:
    """A sliding window over the spatial axes, with `auto_pad` resolved and defaults filled in.

    A pool's last window may reach beyond `pads_end`. A transposed convolution's pads are
    what is cut from its full result, and a negative one extends it.
    """

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads_begin: tuple[int, ...]
    pads_end: tuple[int, ...]
    output: tuple[int, ...]


def sliding_window(size: Sequence[int], kernel: Sequence[int], attributes: Mapping[str, Any]) -> Window:
    """The window of a convolution over spatial axes of `size`."""
    return _slide(size, kernel, attributes, may_overhang=False)


def pool_window(size: Sequence[int], node: Node) -> Window:
    """The window of a MaxPool, AveragePool or LpPool node over spatial axes of `size`.

    A window that overhangs its padded input by less than a stride gives one output, as in onnxruntime and in
    onnx's inference. The standard's formula gives none, but published models rely on it for small images.
    """
    attributes = node.attributes
    window = _slide(size, attributes.get("kernel_shape", ()), attributes, may_overhang=True)
    if not (attributes.get("count_include_pad") and _overhang_is_padding(node, window)):
        return window
    axes = zip(size, window.pads_begin, window.output, window.strides, window.kernel, window.dilations)
    needed = [
        (count - 1) * stride + (taps - 1) * step + 1 - begin - length
        for length, begin, count, stride, taps, step in axes
    ]
    return replace(window, pads_end=tuple(map(max, window.pads_end, needed)))


def _overhang_is_padding(node: Node, window: Window) -> bool:
    """Whether an average that counts the padding also counts the taps beyond it.

    With `ceil_mode`, onnx's tests count them. PyTorch and onnxruntime do not, and exported models rely on that, so
    they are followed for PyTorch's windows: undilated ones. Otherwise only onnxruntime has a rule, which changed.
    """
    return max(window.dilations) > 1 if node.attributes.get("ceil_mode") else node.version < 19


def _slide(size: Sequence[int], kernel: Sequence[int], attributes: Mapping[str, Any], *, may_overhang: bool) -> Window:
    strides, dilations, begins, ends, spans = _window_attributes(size, kernel, attributes)
    auto_pad, output = _auto_pad(attributes), []
    for axis, (length, stride, span) in enumerate(zip(size, strides, spans)):
        if auto_pad.startswith("SAME"):
            total = max((length - 1) // stride * stride + span - length, 0)
            begins[axis], ends[axis] = _split_padding(total, auto_pad)
        room = length + begins[axis] + ends[axis] - span
        count = room // stride + 1
        if attributes.get("ceil_mode") or (may_overhang and room < 0):  # the last window must start within the input
            count = max(min((room - 1) // stride + 2, (length + begins[axis] - 1) // stride + 1), count)
        if count < 0:
            raise ValueError(f"a window of {list(spans)} does not fit in {list(size)} with its padding")
        output.append(count)
    return Window(tuple(kernel), strides, dilations, tuple(begins), tuple(ends), tuple(output))


def transposed_window(size: Sequence[int], kernel: Sequence[int], attributes: Mapping[str, Any]) -> Window:
    """The window of a ConvTranspose over spatial axes of `size`."""
    strides, dilations, begins, ends, spans = _window_attributes(size, kernel, attributes)
    extra = _per_axis(attributes, "output_padding", len(size), 0)
    auto_pad, output = _auto_pad(attributes), []
    wanted = attributes.get("output_shape", ())[-len(size) :]
    if 0 < len(wanted) < len(size):
        raise ValueError(f"output_shape has {len(wanted)} values; expected {len(size)}")
    for axis, (length, stride, span) in enumerate(zip(size, strides, spans)):
        full = stride * (length - 1) + span + extra[axis]
        if wanted or auto_pad.startswith("SAME"):
            total = full - (wanted[axis] if wanted else length * stride)
            begins[axis], ends[axis] = _split_padding(total, auto_pad) if total >= 0 else (0, total)
        output.append(full - begins[axis] - ends[axis])
    if any(length < 0 for length in output):
        raise ValueError(f"the padding leaves an output of size {output}")
    return Window(tuple(kernel), strides, dilations, tuple(begins), tuple(ends), tuple(output))


def average_divisors(size: Sequence[int], window: Window, count_include_pad: bool) -> Array:
    """What AveragePool divides each window's sum by, in the shape of the output's spatial axes."""
    divisors = np.ones((), np.int64)
    for axis, length in enumerate(size):
        before, after = window.pads_begin[axis], window.pads_end[axis]
        starts = np.arange(window.output[axis]) * window.strides[axis] - before
        bounds = (-before, length + after) if count_include_pad else (0, length)
        first, last = (np.clip(-((starts - at) // window.dilations[axis]), 0, window.kernel[axis]) for at in bounds)
        divisors = np.multiply.outer(divisors, last - first)
    return np.maximum(divisors, 1)


def _window_attributes(
    size: Sequence[int], kernel: Sequence[int], attributes: Mapping[str, Any]
) -> tuple[tuple[int, ...], tuple[int, ...], list[int], list[int], list[int]]:
    rank = len(size)
    if rank == 0 or len(kernel) != rank or min(kernel) < 1:
        raise ValueError(f"a kernel of {list(kernel)} does not suit spatial axes of {list(size)}")
    strides, dilations = _per_axis(attributes, "strides", rank, 1), _per_axis(attributes, "dilations", rank, 1)
    pads = _per_axis({} if _auto_pad(attributes) == "VALID" else attributes, "pads", 2 * rank, 0)
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations)]
    return strides, dilations, list(pads[:rank]), list(pads[rank:]), spans


def _per_axis(attributes: Mapping[str, Any], name: str, count: int, least: int) -> tuple[int, ...]:
    values = tuple(attributes.get(name) or (least,) * count)
    if len(values) != count or min(values) < least or max(values) > _INT32_MAX:
        raise ValueError(f"{name} is {list(values)}; expected {count} values from {least} to {_INT32_MAX}")
    return values


def _auto_pad(attributes: Mapping[str, Any]) -> str:
    mode = attributes.get("auto_pad") or "NOTSET"
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"unknown auto_pad {mode!r}")
    return mode


def _split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    less = total // 2
    return (less, total - less) if auto_pad == "SAME_UPPER" else (total - less, less)
