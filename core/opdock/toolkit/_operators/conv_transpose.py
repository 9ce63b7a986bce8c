"""ConvTranspose, as convolutions with a channel for each phase of the stride, whose phases are then interleaved.

No zero is multiplied between the input's pixels, and few output channels become many. Where the phases have different
taps, one convolution's filters would hold zeros, which carry a NaN to outputs that do not read it. So it is a sum of
smaller ones, the parts, that have none.
"""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np

from opdock._ir.geometry import (
    Window,
    transposed_window,
)
from opdock._ir.graph import Node
from opdock._ir.types import Array
from opdock.toolkit._operators.convolution import check_image, check_weights, has_filters
from opdock.toolkit._operators.declare import producer
from opdock.toolkit._recording.epilogues import Epilogue
from opdock.toolkit._recording.images import merged_image, per_channel
from opdock.toolkit._recording.sizes import ceil_div
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.weights import Convolution, Packing, WeightStore

_MOST_PHASES = 4096
_FEWEST_CHANNELS_LAST = 8
"""With fewer, the parts are added up much faster along the rows than pixel by pixel."""


def _has_short_steps(node: Node) -> str | None:
    steps = (*node.attributes.get("strides", ()), *node.attributes.get("dilations", ()))
    is_modest = math.prod(steps) <= _MOST_PHASES
    return has_filters(node) or (None if is_modest else "its strides and dilations would spread its weights too far")


@producer("ConvTranspose", needs=["product"], where=_has_short_steps)
class ConvTranspose(Packing):
    _packed: "tuple[_Phases, list[Any]] | None" = None

    def __init__(self, **attributes: Any) -> None:
        self._attributes, self._groups = attributes, attributes["group"]

    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        if (weights := node.constant(1)) is None:
            return ()
        phases = _Phases(weights.shape, self._attributes)
        layer = Convolution(self._groups, is_dense=set(self._attributes.get("dilations", ())) <= {1})
        self._packed = phases, [store.filters(part, layer) for part in phases.part_weights(weights)]
        return (1,)

    def __call__(self, trace: Trace, epilogue: Epilogue, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
        phases, filters = self._packed or self._pack_in_run(trace, w)
        return trace.apply_epilogue(epilogue, phases.sum_of_parts(trace, x, filters, bias))

    def _pack_in_run(self, trace: Trace, weights: Tensor) -> "tuple[_Phases, list[Any]]":
        """Packing the weights' positions shows where each goes."""
        phases, flat = _Phases(weights.shape, self._attributes), trace.reshaped(weights, [weights.size])
        places = phases.part_weights(np.arange(weights.size, dtype=np.int32).reshape(weights.shape))
        return phases, [trace.filters(trace.gather(flat, Tensor.constant(each), 0), self._groups) for each in places]


class _Block(NamedTuple):
    """Along one axis, some phases and some taps at which all of those have a weight."""

    phases: range
    taps: range


def _blocks(kernel: int, stride: int, dilation: int) -> list[_Block]:
    """Blocks that hold each weight once. They have as many phases as can be, which keeps the products wide."""
    last = (kernel - 1) * dilation // stride
    phases_by_tap: dict[int, list[int]] = {}
    for position in range(0, kernel * dilation, dilation):
        phases_by_tap.setdefault(last - position // stride, []).append(position % stride)
    taps_by_phases: dict[range, list[int]] = {}
    for tap, phases in phases_by_tap.items():
        taps_by_phases.setdefault(_as_range(phases), []).append(tap)
    return [_Block(phases, _as_range(taps[::-1])) for phases, taps in taps_by_phases.items()]


def _as_range(evenly_spaced: Sequence[int]) -> range:
    first, *others = evenly_spaced
    return range(first, evenly_spaced[-1] + 1, others[0] - first if others else 1)


class _Phases:
    def __init__(self, weights_shape: Sequence[int], attributes: Mapping[str, Any]) -> None:
        check_weights(weights_shape, attributes)
        self._attributes, self._groups = attributes, attributes["group"]
        self._channels, self._columns, *self._kernel = weights_shape
        window = transposed_window([2**40] * len(self._kernel), self._kernel, attributes)
        self._strides, self._dilations = window.strides, window.dilations
        spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(self._kernel, window.dilations)]
        self._taps = tuple(map(ceil_div, spans, self._strides))
        self._parts = list(itertools.product(*map(_blocks, self._kernel, self._strides, self._dilations)))

    def part_weights(self, weights: Array) -> list[Array]:
        """The weights of each part. Together they hold each of the given ones once, and nothing else."""
        rank, grouped = len(self._kernel), weights.reshape(self._groups, -1, *weights.shape[1:])
        parts = []
        for part in self._parts:
            chosen = grouped
            for axis, block in enumerate(part):  # each axis becomes two: its phases and its taps
                places = np.add.outer(block.phases, (self._taps[axis] - 1 - np.array(block.taps)) * self._strides[axis])
                chosen = chosen.take(places // self._dilations[axis], 3 + 2 * axis)
            ordered = chosen.transpose(0, *range(3, 3 + 2 * rank, 2), 2, 1, *range(4, 4 + 2 * rank, 2))
            parts.append(ordered.reshape(-1, *ordered.shape[-rank - 1 :]))
        return parts

    def sum_of_parts(self, trace: Trace, x: Tensor, filters: Sequence[Any], bias: Tensor | None) -> Tensor:
        check_image(x, self._channels, 2 + len(self._kernel))
        whole, bias = self._window(x.shape[2:]), bias and self._bias(trace, bias)
        allocate = trace.empty if len(self._parts) > 1 and self._columns < _FEWEST_CHANNELS_LAST else trace.image

        def new_result(phases: Sequence[int]) -> Tensor:
            return allocate((x.shape[0], self._groups * math.prod(phases) * self._columns, *whole.output))

        def convolved(weights: Any, part: Sequence[_Block], epilogue: Epilogue) -> Tensor:
            y = new_result([len(block.phases) for block in part])
            trace.convolve(x, weights, self._groups, _narrowed(whole, part), epilogue.into(y))
            return y

        parts = list(zip(filters, self._parts))
        bias = bias and per_channel(bias, bias.size, x.rank)
        if all(len(block.phases) == stride for block, stride in zip(self._parts[0], self._strides)):
            y = convolved(*parts.pop(0), Epilogue().after(np.add, bias) if bias else Epilogue())
        else:
            y = trace.copy(bias or Tensor.scalar(0), new_result(self._strides))
        for weights, part in parts:
            sums = self._by_phase(trace, y)
            for axis, block in enumerate(part, 2):
                sums = sums.sliced(axis, block.phases.start, len(block.phases), block.phases.step)
            terms = trace.reshaped(convolved(weights, part, Epilogue()), sums.shape)
            trace.evaluate_into(Epilogue().after(np.add, sums, terms, incoming=False), sums)
        return self._interleaved(trace, y, x.shape[2:])

    def _bias(self, trace: Trace, bias: Tensor) -> Tensor:
        """The convolution's bias."""
        shape = self._groups, math.prod(self._strides), self._columns
        grouped = trace.reshaped(per_channel(bias, self._groups * self._columns, 2), (self._groups, 1, self._columns))
        return trace.reshaped(grouped.broadcast_to(shape), [math.prod(shape)])

    def _window(self, size: Sequence[int]) -> Window:
        """The convolution's window over spatial axes of `size`. Its pads may be negative."""
        wanted, ones = transposed_window(size, self._kernel, self._attributes), (1,) * len(size)
        firsts, skipped = zip(*map(divmod, wanted.pads_begin, self._strides))
        output = tuple(map(ceil_div, map(add, skipped, wanted.output), self._strides))
        begins = tuple(taps - 1 - first for taps, first in zip(self._taps, firsts))
        ends = tuple(count + first - length for count, first, length in zip(output, firsts, size))
        return Window(self._taps, ones, ones, begins, ends, output)

    def _interleaved(self, trace: Trace, y: Tensor, size: Sequence[int]) -> Tensor:
        """ConvTranspose's result from the convolution's, for an input with spatial axes of `size`."""
        (images, _, *counts), rank = y.shape, len(size)
        split = self._by_phase(trace, y)
        pairs = [axis for index in range(rank) for axis in (3 + rank + index, 2 + index)]
        shape = (images, self._groups * self._columns, *map(mul, counts, self._strides))
        image = merged_image(trace, split.permuted((0, 1, 2 + rank, *pairs)), shape)
        wanted = transposed_window(size, self._kernel, self._attributes)
        for axis, (begin, stride, length) in enumerate(zip(wanted.pads_begin, self._strides, wanted.output), 2):
            image = image.sliced(axis, begin % stride, length)
        return image

    def _by_phase(self, trace: Trace, y: Tensor) -> Tensor:
        return trace.reshaped(y, (y.shape[0], self._groups, *self._strides, self._columns, *y.shape[2:]))


def _narrowed(whole: Window, part: Sequence[_Block]) -> Window:
    """The window with only the taps of one part."""
    taps = [block.taps for block in part]
    begins = tuple(pad - kept[0] for pad, kept in zip(whole.pads_begin, taps))
    ends = tuple(pad - (count - 1 - kept[-1]) for pad, count, kept in zip(whole.pads_end, whole.kernel, taps))
    return Window(tuple(map(len, taps)), whole.strides, tuple(kept.step for kept in taps), begins, ends, whole.output)
