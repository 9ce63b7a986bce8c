"""Matrix products and direct convolutions. A product is a convolution whose window is one pixel.

An item is a block of pixels by a block of columns. Where the window overhangs the image, or the channels
are not last in memory, the item first copies the patch that it reads into scratch memory.
"""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from opdock.toolkit import Window
from opdock.toolkit.recording import Buffer, Output, Tensor, ceil_div, coalesce, round_up
from opdock_jit.codegen.arguments import (
    Bytes,
    Callee,
    Floats4D,
    Int,
    Offsets,
    Pair,
    Triple,
)
from opdock_jit.codegen.builder import Builder, dot, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.formula import Finished, epilogue_cycles
from opdock_jit.routines.images import channels_last
from opdock_jit.routines.microkernel import Multiply, Product, cycles_of, is_plain, prefetch_step
from opdock_jit.runtime.templates import templated
from opdock_jit.runtime.trace import Trace, even_blocks

_MOST_PIXELS = 192
_ROWS, _WIDEST_SPAN = 12, 128
"""The sums that one call of the microkernel gives."""
_INPUT_BLOCK = 56 << 10
"""The input values of an item, which stay in the second-level cache while the weights stream by."""
_SPAN_WEIGHTS = 32 << 10
"""The weights that every tile of an item is multiplied by in turn, while the next as many are prefetched."""
_ITEMS_PER_THREAD = 10


class _Arguments(NamedTuple):
    x: Floats4D
    """With the channels of one group."""
    strides: Pair
    pads: Pair
    patch_size: Pair
    """Zeros if `x` is read in place."""
    pixel_steps: Pair
    """From one output row's input to the next one's, and likewise across."""
    segments: Offsets
    segment_count: Int
    segment_depth: Int
    weights: Bytes
    weight_size: Int
    weight_strides: Triple
    """For each image, row of pixels, and group."""
    groups: Int
    size: Triple
    """The output's height, width, and columns in one group."""
    block: Triple
    blocks: Triple
    span: Int
    multiply: Callee
    finish: Finished


@dataclass(frozen=True)
class Gemm(Launchable[_Arguments]):
    name, arguments = "gemm", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        image, group, *block = unravel(item, [a.groups, *a.blocks])
        top, left, first = corner = [index * size for index, size in zip(block, a.block)]
        height, width, columns = ((size - start).at_most(most) for size, start, most in zip(a.size, corner, a.block))
        pixels, depth = height * width, a.segment_count * a.segment_depth
        offsets, sums = scratch.viewed_as("int64"), scratch + 2 * _MOST_PIXELS
        patch = sums + _ROWS * _WIDEST_SPAN

        x = a.x + image * a.x.strides[0] + group * a.x.shape[3] * a.x.strides[3]
        origin = top * a.strides[0] - a.pads[0], left * a.strides[1] - a.pads[1]
        staged = a.patch_size[0].differs(0)
        with b.when(staged):
            _stage(b, a, x, origin, a.patch_size[0] - (a.block[0] - height) * a.strides[0], patch)
        rows = patch.only_if(staged, x + dot(origin, a.x.strides[1:]))
        for down in b.range(height):
            for across in b.range(width):
                offsets[down * width + across] = dot((down, across), a.pixel_steps)

        step = prefetch_step(b.target, pixels, a.weight_size)
        for column in b.range(first, first + columns, a.span):
            span = (first + columns - column).at_most(a.span)
            weights = a.weights + (dot((image, top, group), a.weight_strides) + column * depth) * a.weight_size
            ahead, row, place = (
                b.variable((weights + a.span * depth * a.weight_size).address),
                b.variable(top),
                b.variable(0),
            )
            for pixel in b.range(0, pixels, _ROWS):
                count, done = (pixels - pixel).at_most(_ROWS), b.variable(0)
                product = Product(
                    rows=rows,
                    row_offsets=offsets + pixel,
                    row_count=count,
                    segment_offsets=a.segments,
                    segment_count=a.segment_count,
                    segment_depth=a.segment_depth,
                    weights=weights,
                    columns=span,
                    result=sums,
                    result_stride=a.span,
                    ahead=ahead.value,
                    ahead_step=step,
                )
                ahead.value = b.call(a.multiply, *product)
                with b.repeat_while(lambda done=done, count=count: done.value < count):  # type: ignore[misc]
                    run = (count - done.value).at_most(width - place.value)  # a tile may wrap to the next row
                    where = image, row.value, left + place.value, group * a.size[2] + column
                    a.finish(sums + done.value * a.span, a.span, where, run, span)
                    wraps = (place.value + run).equals(width)
                    done.value += run
                    row.value += wraps.astype("int64")
                    place.value = wraps.select(0, place.value + run)


def _stage(b: Builder, a: _Arguments, x: Pointer, origin: Sequence[Expr], lines: Expr, patch: Pointer) -> None:
    """Copy the pixels from `origin` on into a dense patch, with zeros outside the image."""
    (height, width, channels), (_, down, across, deep), length = a.x.shape[1:], a.x.strides, a.patch_size[1]
    begin = (-origin[1]).at_least(0).at_most(length)
    for line in b.range(lines):
        row, target = origin[0] + line, patch + line * length * channels
        end = ((row >= 0) & (row < height)).select((width - origin[1]).at_most(length).at_least(begin), begin)
        target.clear(begin * channels)
        (target + end * channels).clear((length - end) * channels)
        source = x + row * down + origin[1] * across
        with b.cases() as case:
            with case(deep.equals(1) & across.equals(channels)):
                (target + begin * channels).copy_from(source + begin * channels, (end - begin) * channels)
            with case(deep.equals(1)):
                for pixel in b.range(begin, end):
                    (target + pixel * channels).copy_from(source + pixel * across, channels)
            with case():
                for channel in b.range(channels):
                    for pixel in b.range(begin, end):
                        target[pixel * channels + channel] = source[pixel * across + channel * deep]


_ONE_PIXEL = Window((1, 1), (1, 1), (1, 1), (0, 0), (0, 0), ())


@templated
def multiply(trace: Trace, x: Tensor, weights: Tensor, output: Output) -> None:
    """[..., rows, depth] by packed weights, which are [panel, depth, column] or have a batch of their own."""
    if 0 in output.shape:
        return
    x = trace.with_dense_rows(x)
    *leading, columns = output.shape
    batched = weights.broadcast_to((*leading[:-1], *weights.shape[-3:]))
    views = [x.broadcast_to((*leading, x.shape[-1])), *output.views]
    sizes, (*strides, steps) = coalesce(leading, [*(view.strides for view in views), (*batched.strides[:-3], 0)])
    if steps and steps[-1]:  # one row for each matrix
        sizes, strides, steps = [*sizes, 1], [[*each, 0] for each in strides], [*steps, 0]
    if len(sizes) > 3:
        for index in range(leading[0]):
            part = output.viewed(partial(Tensor.at, axis=0, index=index))
            multiply(trace, views[0].at(0, index), batched.at(0, index), part)
        return
    padding = [1] * (3 - len(sizes))
    x, *views = (
        view.restrided(
            (*padding, *sizes, view.shape[-1]), (*padding, *each, view.strides[-1] if columns > 1 or index == 0 else 1)
        )
        for index, (view, each) in enumerate(zip(views, strides))
    )
    weight_strides = (*[0] * len(padding), *steps)[:2]
    _launch(trace, x, weights, (*weight_strides, 0), 1, _ONE_PIXEL, output._replace(views=views))


@templated
def convolve(trace: Trace, x: Tensor, weights: Tensor, window: Window, output: Output) -> None:
    """An NHWC image by packed weights of [group, panel, depth, column], whose depth runs like a patch of it."""
    if 0 in output.shape:
        return
    groups = weights.shape[0]
    if groups == 1 and window.kernel == (1, 1) and not _overhangs(x, window):
        for axis, (count, stride) in enumerate(zip(window.output, window.strides), 1):
            x = x.sliced(axis, range(0, count * stride, stride))
        multiply(trace, x, weights.at(0, 0), output)
        return
    x, window, output = _along_rows(x, window, output)
    if math.prod(_extent(window, (1, 1))) > 32 * math.prod(window.kernel):  # a patch would be mostly gaps
        x, window = channels_last(trace.padded(x.permuted((0, 3, 1, 2)), window)), replace(window, pads_begin=(0, 0))
    _launch(trace, x, weights, (0, 0, weights.strides[0]), groups, window, output)


def _along_rows(x: Tensor, window: Window, output: Output) -> tuple[Tensor, Window, Output]:
    """The same work with longer rows of pixels: a lone column becomes a row, and lone rows form one image."""

    def is_lone(axis: int) -> bool:
        return x.shape[axis + 1] == window.kernel[axis] == window.output[axis] == 1 and not window.pads_begin[axis]

    if is_lone(1) and not is_lone(0):
        x, output = x.permuted((0, 2, 1, 3)), output.viewed(lambda view: view.permuted((0, 2, 1, 3)))
        window = Window(*(part[::-1] for part in astuple(window)))
    if is_lone(0) and x.shape[0] > 1:
        x, output = x.permuted((1, 0, 2, 3)), output.viewed(lambda view: view.permuted((1, 0, 2, 3)))
        window = replace(window, strides=(1, window.strides[1]), output=(x.shape[1], window.output[1]))
    return x, window, output


def _extent(window: Window, pixels: Sequence[int]) -> list[int]:
    """The input rows and columns that a block of output pixels reads."""
    parts = zip(pixels, window.strides, window.kernel, window.dilations)
    return [(count - 1) * stride + (taps - 1) * dilation + 1 for count, stride, taps, dilation in parts]


def _overhangs(x: Tensor, window: Window) -> bool:
    parts = zip(window.pads_begin, _extent(window, window.output), x.shape[1:])
    return any(pad != 0 or extent > size for pad, extent, size in parts)


def _launch(
    trace: Trace, x: Tensor, weights: Tensor, weight_strides: Sequence[int], groups: int, window: Window, output: Output
) -> None:
    target = trace.target
    images, height, width, columns = output.shape
    channels, columns, depth = x.shape[3] // groups, columns // groups, weights.shape[-2]
    block = _block(trace, images * groups, height, width, columns, channels * math.prod(window.strides), depth)
    if weight_strides[1]:
        block = 1, *block[1:]
    patch, (down, across) = [0, 0], x.strides[1:3]
    if window is not _ONE_PIXEL and (_overhangs(x, window) or not x.has_dense_rows):
        patch = _extent(window, block)
        down, across = patch[1] * channels, channels
    segments = _segments(window.kernel, window.dilations[0] * down, window.dilations[1] * across, channels)
    blocks = [ceil_div(size, most) for size, most in zip((height, width, columns), block)]
    span = min(_WIDEST_SPAN, max(1, _SPAN_WEIGHTS // (max(depth, 1) * target.panel)) * target.panel)
    # Only of constant weights is the depth the same in every run, so that no shape brings a new routine.
    plain = math.prod(window.kernel) == 1 and is_plain(depth) and weights.buffer.place != Buffer.TEMPORARY
    microkernel = Multiply(x.dtype, weights.dtype, weights.shape[-1] % target.panel, plain)
    arguments = _Arguments(
        x=x.sliced(3, range(channels)),
        strides=window.strides,
        pads=window.pads_begin,
        patch_size=patch,
        pixel_steps=(down * window.strides[0], across * window.strides[1]),
        segments=segments,
        segment_count=segments.size,
        segment_depth=depth // segments.size,
        weights=weights,
        weight_size=weights.item_size,
        weight_strides=weight_strides,
        groups=groups,
        size=(height, width, columns),
        block=block,
        blocks=blocks,
        span=span,
        multiply=microkernel,
        finish=(output, x.dtype),
    )
    cycles = (
        images
        * groups
        * (cycles_of(target, height * width, depth, columns) + height * width * columns * epilogue_cycles(output))
    )
    scratch = 2 * _MOST_PIXELS + _ROWS * _WIDEST_SPAN + math.prod(patch) * channels
    trace.launch(Gemm(), arguments, images * groups * math.prod(blocks), cycles, scratch)


def _block(
    trace: Trace, images: int, height: int, width: int, columns: int, values: int, depth: int
) -> tuple[int, int, int]:
    """An item's height, width and columns. Each of its pixels brings `values` new input values."""
    tile_rows, panel = trace.target.tile_rows, trace.target.panel
    wanted = 1 if trace.threads == 1 else ceil_div(_ITEMS_PER_THREAD * trace.threads, images)
    pixels = min(_MOST_PIXELS, max(8 * tile_rows, _INPUT_BLOCK // max(values, 1)))
    if depth * columns < _INPUT_BLOCK:  # the weights stay in the cache, so small blocks cost nothing
        pixels = min(pixels, max(2 * tile_rows, height * width // wanted))
    share = images * ceil_div(columns, panel) * height * width // trace.threads  # so that no thread is left idle
    pixels = min(pixels, max(tile_rows, share))
    pixels -= pixels % tile_rows
    down, across = (
        (even_blocks(height, pixels // width), width) if width <= pixels else (1, even_blocks(width, pixels, tile_rows))
    )
    pixel_blocks = ceil_div(height, down) * ceil_div(width, across)
    return down, across, round_up(ceil_div(columns, ceil_div(wanted, pixel_blocks)), panel)


@lru_cache(256)
def _segments(kernel: tuple[int, ...], down: int, across: int, channels: int) -> Tensor:
    """The offset of each stretch of a window that is contiguous in memory."""
    taps = range(1 if across == channels else kernel[1])
    return Tensor.constant(
        np.array([line * down + tap * across for line in range(kernel[0]) for tap in taps], np.int64)
    )
