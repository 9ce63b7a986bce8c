"""Sliding windows in which each channel keeps to itself: depthwise convolution and pooling, on NHWC images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import Window
from opdock.toolkit.recording import (
    Output,
    Tensor,
    are_known,
    ceil_div,
    maximum,
    minimum,
)
from opdock_jit.codegen.arguments import (
    Floats,
    Floats4D,
    Int,
    Pair,
)
from opdock_jit.codegen.builder import Builder, dot, unravel
from opdock_jit.codegen.memory import Pointer, Variable
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.formula import Finished, epilogue_cycles
from opdock_jit.routines.plain_epilogues import PlainWords, apply_plain, as_plain
from opdock_jit.routines.reduce import neutral
from opdock_jit.runtime.trace import Trace, even_blocks
from opdock_jit.runtime.weights import WeightStore

Kind = Literal["convolve", "sum", "max"]

_PIXELS = 8
"""Neighbouring outputs that are computed together, sharing their loads."""
_CHANNELS, _WIDTH = 256, 32
"""The most of each in an item."""
_LONGEST_UNROLLED = 7
_MOST_SINGLE_TAPS = 4096
"""The sum of a larger window would drift in float32."""


class _Arguments(NamedTuple):
    x: Floats4D
    outside: Floats
    """Stands in for a pixel outside the image."""
    weights: Floats
    kernel: Pair
    row_stride: Int
    row_dilation: Int
    pads: Pair
    size: Pair
    block: Pair
    blocks: Pair
    plain: PlainWords
    finish: Finished


@dataclass(frozen=True)
class Channelwise(Launchable[_Arguments]):
    kind: Kind
    taps: int
    """How many taps of a line are unrolled: all of them, or one."""
    stride: int
    dilation: int
    dtype: str
    """That of the totals."""
    source: str = "float32"
    is_shifted: bool = False
    """The pixels are bytes that lose a zero point, which is the value outside the image."""
    name, arguments = "channelwise", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        image, row, across, deep = unravel(item, [a.size[0], *a.blocks])
        left, first = across * a.block[0], deep * a.block[1]
        width, channels = (a.size[1] - left).at_most(a.block[0]), (a.x.shape[3] - first).at_most(a.block[1])
        top = row * a.row_stride - a.pads[0]
        begin = ((-top).at_least(0) + a.row_dilation - 1) // a.row_dilation
        end = (((a.x.shape[1] - top).at_least(0) + a.row_dilation - 1) // a.row_dilation).at_most(a.kernel[0])
        stretches = a.kernel[1] // self.taps
        sources = (scratch + _PIXELS * _CHANNELS).viewed_as("int64")
        zero_point = a.outside.viewed_as(self.source).load().astype(self.dtype) if self.is_shifted else None
        for pixel in b.range(0, width, _PIXELS):
            # The address of each pixel that is read goes into a table, which then serves all channels.
            filled = b.variable(0)
            for line in b.range(begin, end):
                x = (
                    a.x.viewed_as(self.source)
                    + image * a.x.strides[0]
                    + (top + line * a.row_dilation) * a.x.strides[1]
                    + first
                )
                for stretch in b.range(stretches):
                    start = (left + pixel) * self.stride + stretch * self.dilation - a.pads[1]
                    for index, offset in enumerate(self.offsets):
                        inside = (start + offset).reinterpret("uint64") < a.x.shape[2].reinterpret("uint64")
                        source = x + start * a.x.strides[2] + a.x.strides[2] * offset
                        sources[filled.value + index] = source.only_if(inside, a.outside).address
                    filled.value += len(self.offsets)
            where, count, (y, _, addend, _) = (image, row, left + pixel), (width - pixel).at_most(_PIXELS), a.plain
            # Pixels beyond the end of the row go to scratch memory, and read the last one's addend.
            is_direct, neighbours = y.address.differs(0), [b.integer(index) for index in range(_PIXELS)]
            own = [(y + dot((image, row, left + pixel + index), y.strides) + first) for index in neighbours]
            targets = [
                each.only_if(is_direct & (index < count), scratch + index * _CHANNELS)
                for index, each in zip(neighbours, own)
            ]
            addends = [
                dot((image, row, left + pixel + index.at_most(count - 1)), addend.strides) for index in neighbours
            ]
            for channel in b.range(0, channels, b.target.lanes):
                totals = [b.variable(b.constant(self.neutral, self.dtype, b.target.lanes)) for _ in range(_PIXELS)]
                tap = b.variable((first + channel) * a.kernel[0] * a.kernel[1] + begin * a.kernel[1] * b.target.lanes)
                for entry in b.range(0, filled.value, len(self.offsets)):
                    self._stretch(totals, sources + entry, channel, a.weights + tap.value, zero_point)
                    tap.value += self.taps * b.target.lanes
                results = [b.variable(total.value.astype("float32")) for total in totals]
                apply_plain(b, a.plain, [[each] for each in results], first + channel, addends)
                for target, result in zip(targets, results):
                    (target + channel).store(result.value)
            with b.when(~is_direct):
                a.finish(scratch, _CHANNELS, (*where, first), count, channels)

    @property
    def neutral(self) -> float:
        return neutral("max" if self.kind == "max" else "sum", self.source)

    @property
    def offsets(self) -> list[int]:
        """The pixels of a line that the unrolled taps of all neighbours read."""
        return sorted(
            {pixel * self.stride + tap * self.dilation for pixel in range(_PIXELS) for tap in range(self.taps)}
        )

    def _stretch(
        self, totals: Sequence[Variable], sources: Pointer, channel: Expr, weights: Pointer, zero_point: Expr | None
    ) -> None:
        lanes = channel.b.target.lanes
        factors = [
            (weights + tap * lanes).load(lanes).astype(self.dtype)
            for tap in range(self.taps)
            if self.kind == "convolve"
        ]
        for index, offset in enumerate(self.offsets):
            value = (Pointer.at(sources[index], self.source) + channel).load(lanes).astype(self.dtype)
            value = value if zero_point is None else value - zero_point
            for pixel, total in enumerate(totals):
                tap, between = divmod(offset - pixel * self.stride, self.dilation)
                if between or not 0 <= tap < self.taps:
                    continue
                if self.kind == "convolve":
                    total.value = value.multiply_add(factors[tap], total.value)
                else:
                    total.value = total.value + value if self.kind == "sum" else Expr.maximum(total.value, value)


class Weights(NamedTuple):
    taps: Tensor
    """[vector of channels, tap, lane]"""


def pack(store: WeightStore, weights: Array) -> Weights:
    """From [channel, 1, *taps]."""
    channels, lanes = len(weights), store.target.lanes
    padded = np.pad(weights.reshape(channels, -1), ((0, -channels % lanes), (0, 0)))
    packed, is_blank = store.room((len(padded) // lanes, padded.shape[1], lanes), np.dtype(np.float32))
    if is_blank:
        packed[...] = padded.reshape(len(packed), lanes, -1).swapaxes(1, 2)
    return Weights(Tensor.constant(packed))


def slide(
    trace: Trace,
    kind: Kind,
    x: Tensor,
    window: Window,
    output: Output,
    weights: Tensor | None = None,
    zero_point: Tensor | None = None,
) -> None:
    """`x` may be bytes, with a scalar zero point. The results are float32 all the same."""
    if 0 in output.shape:
        return
    lanes = trace.target.lanes
    x = trace.with_dense_rows(x, lanes)
    images, height, width, channels = output.shape
    taps = window.kernel[1] if window.kernel[1] <= _LONGEST_UNROLLED else 1
    dtype = "float64" if kind != "max" and math.prod(window.kernel) > _MOST_SINGLE_TAPS else "float32"
    dtype = "int32" if kind == "max" and x.dtype != "float32" else dtype
    kernel = Channelwise(kind, taps, window.strides[1], window.dilations[1], dtype, x.dtype, zero_point is not None)
    outside = Tensor.constant(np.full(_CHANNELS, kernel.neutral, x.dtype))
    if zero_point is not None:
        outside = trace.copy(zero_point, trace.empty(outside.shape, x.dtype))
    block = even_blocks(width, _WIDTH, _PIXELS), even_blocks(channels, _CHANNELS, 2 * lanes)
    blocks = ceil_div(width, block[0]), ceil_div(channels, block[1])
    plain = as_plain(output) if are_known([channels]) and channels % lanes == 0 else None
    arguments = _Arguments(
        x=x,
        outside=outside,
        weights=weights or outside,
        kernel=window.kernel,
        row_stride=window.strides[0],
        row_dilation=window.dilations[0],
        pads=window.pads_begin,
        size=(height, width),
        block=block,
        blocks=blocks,
        plain=plain,
        finish=None if plain else (output, "float32"),
    )
    cycles = images * height * width * maximum(channels, lanes) * math.prod(window.kernel) // 10 + epilogue_cycles(
        output
    )
    table = 2 * minimum(window.kernel[0], x.shape[1]) * (window.kernel[1] // taps) * len(kernel.offsets)
    trace.launch(kernel, arguments, images * height * math.prod(blocks), cycles, _PIXELS * _CHANNELS + table)
