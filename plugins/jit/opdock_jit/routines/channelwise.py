"""Sliding windows in which each channel keeps to itself: depthwise convolution and pooling, on NHWC images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from opdock.toolkit import Window
from opdock_jit.codegen.builder import Builder, unravel
from opdock_jit.codegen.memory import Pointer, Variable
from opdock_jit.codegen.routine import Callee, Floats, Int, Launchable, Pair, Quad, Rest, Triple
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.elementwise import with_dense_rows
from opdock_jit.routines.formula import Output, finish
from opdock_jit.runtime.templates import templated
from opdock_jit.runtime.tensor import Tensor
from opdock_jit.runtime.trace import Trace, ceil_div, even_blocks

Kind = Literal["convolve", "sum", "max"]

_PIXELS = 4
"""Neighbouring outputs that are computed together, sharing their loads."""
_CHANNELS, _WIDTH = 256, 32
"""The most of each in an item."""
_LONGEST_UNROLLED = 7


def channel_multiple(lanes: int) -> int:
    return 2 * lanes


class _Arguments(NamedTuple):
    x: Floats
    x_strides: Quad
    x_size: Triple
    outside: Floats
    """Stands in for a pixel outside the image."""
    weights: Floats
    weight_stride: Int
    kernel: Pair
    row_stride: Int
    row_dilation: Int
    pads: Pair
    size: Pair
    block: Pair
    blocks: Pair
    finish: Callee
    output: Rest


@dataclass(frozen=True)
class Channelwise(Launchable[_Arguments]):
    kind: Kind
    taps: int
    """How many taps of a line are unrolled: all of them, or one."""
    stride: int
    dilation: int
    name, arguments = "channelwise", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        image, row, across, deep = unravel(item, [a.size[0], *a.blocks])
        left, first = across * a.block[0], deep * a.block[1]
        width, channels = (a.size[1] - left).at_most(a.block[0]), (a.x_size[2] - first).at_most(a.block[1])
        lanes, top = channel_multiple(b.target.lanes), row * a.row_stride - a.pads[0]
        begin = ((-top).at_least(0) + a.row_dilation - 1) // a.row_dilation
        end = (((a.x_size[0] - top).at_least(0) + a.row_dilation - 1) // a.row_dilation).at_most(a.kernel[0])
        x = a.x + image * a.x_strides[0] + first
        for pixel in b.range(0, width, _PIXELS):
            start = (left + pixel) * self.stride - a.pads[1]
            reach = (_PIXELS - 1) * self.stride + (a.kernel[1] - 1) * self.dilation
            with b.cases() as case:
                for guarded in (False, True):
                    with case(None if guarded else (start >= 0) & (start + reach < a.x_size[1])):
                        for channel in b.range(0, channels, lanes):
                            totals = [b.variable(b.constant(self.neutral, "float32", lanes)) for _ in range(_PIXELS)]
                            for line in b.range(begin, end):
                                pixels = x + (top + line * a.row_dilation) * a.x_strides[1] + channel
                                weights = a.weights + line * a.kernel[1] * a.weight_stride + first + channel
                                for tap in b.range(a.kernel[1]) if self.taps == 1 else [b.integer(0)]:
                                    at = start + tap * self.dilation
                                    self._line(a, totals, pixels, at, weights + tap * a.weight_stride, guarded)
                            for index, total in enumerate(totals):
                                (scratch + index * _CHANNELS + channel).store(total.value)
            where = image, row, left + pixel, first
            finish(a.finish, a.output, scratch, _CHANNELS, where, (width - pixel).at_most(_PIXELS), channels)

    @property
    def neutral(self) -> float:
        return -math.inf if self.kind == "max" else 0.0

    def _line(
        self, a: _Arguments, totals: Sequence[Variable], pixels: Pointer, start: Expr, weights: Pointer, guarded: bool
    ) -> None:
        lanes = totals[0].value.lanes
        uses = [
            (pixel * self.stride + tap * self.dilation, pixel, tap)
            for pixel in range(_PIXELS)
            for tap in range(self.taps)
        ]
        loaded: dict[int, Expr] = {}
        for offset, pixel, tap in sorted(uses):
            if offset not in loaded:
                source, column = pixels + start * a.x_strides[2] + a.x_strides[2] * offset, start + offset
                inside = column.reinterpret("uint64") < a.x_size[1].reinterpret("uint64")
                loaded[offset] = (source.only_if(inside, a.outside) if guarded else source).load(lanes)
            value, total = loaded[offset], totals[pixel].value
            if self.kind == "convolve":
                totals[pixel].value = value.multiply_add((weights + a.weight_stride * tap).load(lanes), total)
            else:
                totals[pixel].value = total + value if self.kind == "sum" else maximum(total, value)


def maximum(one: Expr, other: Expr) -> Expr:
    """The greater, or NaN if either is."""
    return other.differs(other).select(other, one.at_least(other)) if one.is_float else one.at_least(other)


@templated
def slide(trace: Trace, kind: Kind, x: Tensor, window: Window, output: Output, weights: Tensor | None = None) -> None:
    """Weights are [tap, channel], with the channels padded to their `channel_multiple`."""
    if 0 in output.shape:
        return
    lanes = channel_multiple(trace.target.lanes)
    x = with_dense_rows(trace, x, lanes)
    images, height, width, channels = output.shape
    taps = window.kernel[1] if window.kernel[1] <= _LONGEST_UNROLLED else 1
    kernel = Channelwise(kind, taps, window.strides[1], window.dilations[1])
    outside = Tensor.constant(np.full(lanes, kernel.neutral, np.float32))
    block = even_blocks(width, _WIDTH, _PIXELS), even_blocks(channels, _CHANNELS, lanes)
    blocks = ceil_div(width, block[0]), ceil_div(channels, block[1])
    arguments = _Arguments(
        *(x, x.strides, x.shape[1:], outside, weights or outside, weights.strides[0] if weights else 0),
        *(window.kernel, window.strides[0], window.dilations[0], window.pads_begin, (height, width), block, blocks),
        *(output.finisher(), output.words),
    )
    cycles = images * height * width * max(channels, lanes) * (math.prod(window.kernel) / 10 + output.cycles)
    trace.launch(kernel, arguments, images * height * math.prod(blocks), cycles, _PIXELS * _CHANNELS)
