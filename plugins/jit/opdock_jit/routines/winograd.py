"""3x3 convolution by Winograd's F(4x4, 3x3): 36 multiplications for a tile of 16 pixels, instead of 144.

An item transforms a block of tiles, multiplies them at each of the 36 positions, and transforms them back,
all within the cache. The transforms mix a tile's pixels, so a tile whose values differ too much in size is
multiplied directly: a NaN or a fill value then reaches only the windows that hold it, and zeros give zero.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import Window
from opdock.toolkit.recording import (
    Convolution,
    Output,
    Tensor,
    as_matrices,
    ceil_div,
    if_less,
    maximum,
    minimum,
    round_up,
    winograd,
)
from opdock_jit.codegen.arguments import (
    Floats,
    Floats4D,
    Int,
    Pair,
    Triple,
)
from opdock_jit.codegen.builder import Builder, across_lanes, dot, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.target import Target
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.formula import Finished
from opdock_jit.routines.microkernel import (
    Multiplier,
    Multiply,
    Multiplying,
    Product,
    cycles_of,
    is_plain,
    prefetch_step,
)
from opdock_jit.runtime.trace import Trace, even_blocks
from opdock_jit.runtime.weights import WeightStore

_A, _B = winograd.POINTS
_MOST_TILES = 24
_STAGGER = 16
"""Added to the distance between positions, which would otherwise all fall into the same cache sets."""
_FEWEST_CHANNELS, _MOST_WEIGHTS = 16, 512 * 512


class Weights(NamedTuple):
    transformed: Tensor
    """[span, position, panel, channel, column]."""
    direct: Tensor
    """[panel, tap and channel, column]."""
    scales: Tensor
    """`winograd.channel_scales`, with zeros up to a whole vector."""


def _span(target: Target, columns: int) -> int:
    return min(max(32, target.panel), round_up(columns, target.panel))


def pack(store: WeightStore, weights: Array, layer: Convolution) -> Weights | None:
    """None if the direct method is better. For a tiny image, the fourfold weights cost more than they save."""
    columns, channels = weights.shape[:2]
    gains = not layer.is_tiny and channels >= _FEWEST_CHANNELS and channels * columns <= _MOST_WEIGHTS
    if not gains or layer.most_padding not in (0, 1, 2) or (scales := winograd.channel_scales(weights, layer)) is None:
        return None
    span, panel = _span(store.target, columns), store.target.panel
    packed, is_blank = store.room((ceil_div(columns, span), 36, span // panel, channels, panel), np.dtype(np.float32))
    for start in range(0, columns, panel) if is_blank else ():
        transformed = winograd.transformed(weights[start : start + panel])
        packed[start // span, :, start % span // panel, :, : columns - start] = transformed
    padded = np.pad(scales, (0, -channels % store.target.lanes))
    return Weights(Tensor.constant(packed), store.panels(as_matrices(weights, 1)[0]), store.constant(padded))


def _forward(d: Sequence[Expr]) -> list[Expr]:
    def outer(low: Expr, middle: Expr, high: Expr) -> Expr:
        return low.multiply_add((_A * _B) ** 2, middle.multiply_add(-(_A**2) - _B**2, high))

    inner = []
    for point, other in (_A, _B), (_B, _A):
        even, odd = d[2].multiply_add(-(other**2), d[4]), d[1].multiply_add(-(other**2), d[3])
        inner += [odd.multiply_add(point, even), odd.multiply_add(-point, even)]
    return [outer(*d[0::2]), *inner, outer(*d[1::2])]


def _backward(m: Sequence[Expr]) -> list[Expr]:
    even_a, odd_a, even_b, odd_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + even_a + even_b,
        odd_a.multiply_add(_A, odd_b * _B),
        even_a.multiply_add(_A**2, even_b * _B**2),
        odd_a.multiply_add(_A**3, odd_b.multiply_add(_B**3, m[5])),
    ]


def _transform(
    b: Builder,
    line: Callable[[Sequence[Expr]], list[Expr]],
    source: Callable[[int, Expr], Pointer],
    target: Callable[[Expr, int], Pointer],
    between: Pointer,
) -> None:
    """Apply a 1-D transform down the 6 columns of a tile of vectors, and then along its rows."""
    lanes, rows = b.target.lanes, 0
    for column in b.range(6):
        results = line([source(row, column).load(lanes) for row in range(6)])
        for rows, value in enumerate(results, 1):
            (between + column * lanes + (rows - 1) * 6 * lanes).store(value)
    for row in b.range(rows):
        for index, value in enumerate(line([(between + row * (6 * lanes) + i * lanes).load(lanes) for i in range(6)])):
            target(row, index).store(value)


class _Arguments(NamedTuple):
    x: Floats4D
    pads: Pair
    zeros: Floats
    """A pixel of them, which stands in for any outside the image."""
    weights: Floats
    direct_weights: Floats
    scales: Floats
    size: Triple
    grid: Pair
    tiles: Int
    block: Pair
    """An item's tiles and columns."""
    column_blocks: Int
    span: Int
    depth: Int
    """The channels, rounded up to whole vectors."""
    multiply: Multiplying
    multiply_directly: Multiplying
    finish: Finished


def _is_even(b: Builder, a: _Arguments, sources: Pointer, corner: Sequence[Expr]) -> Expr:
    """Whether each window of a tile holds a value that is not far below the tile's largest.

    Every window holds one of the four middle pixels, or at the image's edge the nearest one inside.
    Magnitudes are compared as integers, among which NaN is the greatest.
    """
    lanes = b.target.lanes
    rows, columns = (
        [b.integer(middle).at_least(-start).at_most(size - 1 - start) for middle in (2, 3)]
        for start, size in zip(corner, a.x.shape[1:])
    )
    groups = [[b.integer(at) for at in range(36)], *([row * 6 + column] for row in rows for column in columns)]
    peaks = [b.zeros(lanes, "int32") for _ in groups]
    for channel in b.range(0, a.x.shape[3], lanes):
        scales = (a.scales + channel).load(lanes)
        for peak, positions in zip(peaks, groups):
            found = [(Pointer.at(sources[at], "int32") + channel).load(lanes) & 0x7FFFFFFF for at in positions]
            weighed = (scales > 0).select(reduce(Expr.at_least, found).reinterpret("float32") * scales, 0.0)
            peak.value = peak.value.at_least(weighed.reinterpret("int32"))
    largest, *middles = (across_lanes(peak.value, Expr.at_least).reinterpret("float32") for peak in peaks)
    return largest <= (reduce(Expr.at_most, middles) * winograd.WIDEST_RANGE).at_most(winograd.LARGEST_VALUE)


def _multiply_directly(
    b: Builder, a: _Arguments, patch: Pointer, stride: Expr, column: Expr, span: Expr, to: Pointer
) -> None:
    """The 16 results of a tile, from its 36 pixels as they are, `stride` apart."""
    pixels, taps = b.array("int64", 16), b.array("int64", 9)
    for table, side in (pixels, 4), (taps, 3):
        for index in b.range(side * side):
            table[index] = (index // side * 6 + index % side) * stride
    weights = a.direct_weights + column * a.x.shape[3] * 9
    product = Product(
        rows=patch,
        row_offsets=pixels,
        row_count=16,
        segment_offsets=taps,
        segment_count=9,
        segment_depth=a.x.shape[3],
        weights=weights,
        columns=span,
        result=to,
        result_stride=a.span,
        ahead=weights,
    )
    a.multiply_directly(product)


@dataclass(frozen=True)
class Winograd(Launchable[_Arguments]):
    name, arguments = "winograd", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        start, first = (index * size for index, size in zip(unravel(item, [a.column_blocks]), a.block))
        tiles, last = (a.tiles - start).at_most(a.block[0]), (first + a.block[1]).at_most(a.size[2])
        lanes, channels = b.target.lanes, a.x.shape[3]
        input_stride, product_stride = a.block[0] * a.depth + _STAGGER, a.block[0] * a.span + _STAGGER
        between, pixels = scratch, scratch + 36 * lanes
        products = pixels + a.span * 16
        inputs = products + product_stride * 36
        offsets, corners = b.array("int64", _MOST_TILES + 1), b.array("int64", 3 * _MOST_TILES)
        sources, is_even = b.array("int64", 36), b.array("bool", _MOST_TILES)
        offsets[_MOST_TILES] = 0

        for tile in b.range(tiles):
            image, down, across = unravel(start + tile, a.grid)
            offsets[tile] = tile * a.depth
            for axis, coordinate in enumerate((image, down * 4, across * 4)):
                corners[tile * 3 + axis] = coordinate
            for line in b.range(6):
                row = down * 4 + line - a.pads[0]
                for place in range(6):
                    column = across * 4 + place - a.pads[1]
                    inside = (row >= 0) & (row < a.x.shape[1]) & (column >= 0) & (column < a.x.shape[2])
                    sources[line * 6 + place] = (
                        (a.x + dot((image, row, column), a.x.strides)).only_if(inside, a.zeros).address
                    )
            is_even[tile] = _is_even(b, a, sources, (down * 4 - a.pads[0], across * 4 - a.pads[1]))
            patch = inputs + tile * a.depth
            with b.cases() as case:
                with case(is_even[tile]):
                    for channel in b.range(0, channels, lanes):
                        self._transform_input(b, sources, channel, patch + channel, input_stride, between)
                with case():
                    for position in b.range(36):
                        (patch + position * input_stride).copy_from(Pointer.at(sources[position], "float32"), channels)

        step, plane = prefetch_step(b.target, tiles), a.span * channels
        for column in b.range(first, last, a.span):
            span = (last - column).at_most(a.span)
            for position in b.range(36):
                weights = a.weights + column * channels * 36 + position * plane
                product = Product(
                    rows=inputs + position * input_stride,
                    row_offsets=offsets,
                    row_count=tiles,
                    segment_offsets=offsets + _MOST_TILES,
                    segment_depth=channels,
                    weights=weights,
                    columns=span,
                    result=products + position * product_stride,
                    result_stride=a.span,
                    ahead=weights + plane,
                    ahead_step=step,
                )
                a.multiply(product)
            for tile in b.range(tiles):
                image, top, left = (corners[tile * 3 + axis] for axis in range(3))
                with b.cases() as case:
                    with case(is_even[tile]):
                        for lane in b.range(0, span, lanes):
                            sums = products + tile * a.span + lane
                            self._transform_output(b, sums, product_stride, pixels + lane, a.span, between)
                    with case():
                        _multiply_directly(b, a, inputs + tile * a.depth, input_stride, column, span, pixels)
                for line in b.range((a.size[0] - top).at_most(4)):
                    where, count = (image, top + line, left, column), (a.size[1] - left).at_most(4)
                    a.finish(pixels + line * a.span * 4, a.span, where, count, span)

    def _transform_input(
        self, b: Builder, sources: Pointer, channel: Expr, to: Pointer, stride: Expr, between: Pointer
    ) -> None:
        def source(row: int, column: Expr) -> Pointer:
            return Pointer.at(sources[column + row * 6], "float32") + channel

        _transform(b, _forward, source, lambda row, column: to + (row * 6 + column) * stride, between)

    def _transform_output(
        self, b: Builder, source: Pointer, stride: Expr, to: Pointer, span: Expr, between: Pointer
    ) -> None:
        _transform(
            b,
            _backward,
            lambda row, column: source + (column + row * 6) * stride,
            lambda row, column: to + (row * 4 + column) * span,
            between,
        )


def convolve(trace: Trace, x: Tensor, weights: Weights, window: Window, output: Output) -> None:
    """An NHWC image, padded by at most 2 so that no window lies outside it."""
    if 0 in output.shape:
        return
    target = trace.target
    x = trace.with_dense_rows(x, target.lanes)
    (images, height, width, columns), channels = output.shape, x.shape[3]
    grid = ceil_div(height, 4), ceil_div(width, 4)
    tiles, span, depth = images * math.prod(grid), _span(target, columns), round_up(channels, target.lanes)
    for_every_thread = maximum(target.tile_rows, tiles * ceil_div(columns, span) // trace.threads)
    per_item = even_blocks(tiles, minimum(_MOST_TILES, for_every_thread), 2)
    tile_blocks = ceil_div(tiles, per_item)
    # Splitting the columns repeats the input transform, so it is done only to keep threads evenly busy.
    divisors = (each for each in range(1, trace.threads + 1) if trace.threads % each == 0)
    common = reduce(maximum, (if_less(0, tile_blocks % each, 1, each) for each in divisors))
    splits = if_less(tile_blocks, 4 * trace.threads, trace.threads // common, 1)
    across = round_up(ceil_div(columns, splits), span)
    arguments = _Arguments(
        x=x,
        pads=window.pads_begin,
        zeros=Tensor.constant(np.zeros(depth, np.float32)),
        weights=weights.transformed,
        direct_weights=weights.direct,
        scales=weights.scales,
        size=output.shape[1:],
        grid=grid,
        tiles=tiles,
        block=(per_item, across),
        column_blocks=ceil_div(columns, across),
        span=span,
        depth=depth,
        multiply=Multiplier.of(target, Multiply(plain=is_plain(channels)), columns),
        multiply_directly=Multiplier.of(target, Multiply(), columns),
        finish=(output, "float32"),
    )
    cycles = 36 * cycles_of(target, tiles, channels, columns) + tiles * 20 * (channels + columns)
    scratch = 36 * target.lanes + 16 * span + 36 * (per_item * (span + depth) + 2 * _STAGGER)
    trace.launch(Winograd(), arguments, tile_blocks * ceil_div(columns, across), cycles, scratch)
