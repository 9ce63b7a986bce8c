"""Matrix products and direct convolutions. A product is a convolution whose window is one pixel.

An item is a block of pixels by a block of columns. Where the window overhangs the image, or the channels
are not last in memory, the item first copies the patch that it reads into scratch memory.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import NamedTuple

from opdock.toolkit import Window
from opdock.toolkit.recording import (
    Buffer,
    Output,
    Tensor,
    are_known,
    ceil_div,
    coalesce,
    coincide,
    if_less,
    maximum,
    minimum,
    round_up,
    sample,
)
from opdock_jit.codegen.arguments import (
    Bytes,
    Callee,
    Floats4D,
    Int,
    Pair,
    Triple,
)
from opdock_jit.codegen.builder import Builder, dot, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.formula import Finished, epilogue_cycles
from opdock_jit.routines.images import channels_last
from opdock_jit.routines.microkernel import Multiply, Product, cycles_of, is_plain, prefetch_step, takes_plain_epilogue
from opdock_jit.routines.plain_epilogues import Plain, PlainWords, as_plain
from opdock_jit.runtime.joining import Tiling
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
    segments: Pair
    """The stretches of a window that are contiguous in memory: how many down, and how many across."""
    segment_steps: Pair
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
    plain: PlainWords
    """If given, a block's pixels are evenly spaced in it."""
    finish: Finished


@dataclass(frozen=True)
class Gemm(Launchable[_Arguments]):
    name, arguments = "gemm", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        image, group, *block = unravel(item, [a.groups, *a.blocks])
        top, left, first = corner = [index * size for index, size in zip(block, a.block)]
        height, width, columns = ((size - start).at_most(most) for size, start, most in zip(a.size, corner, a.block))
        segment_count = a.segments[0] * a.segments[1]
        pixels, depth = height * width, segment_count * a.segment_depth
        offsets, sums = scratch.viewed_as("int64"), scratch + 2 * _MOST_PIXELS
        segments = (sums + _ROWS * _WIDEST_SPAN).viewed_as("int64")
        patch = (segments + (segment_count + 7 & -8)).viewed_as("float32")
        for line in b.range(a.segments[0]):
            for tap in b.range(a.segments[1]):
                segments[line * a.segments[1] + tap] = dot((line, tap), a.segment_steps)

        x = a.x + image * a.x.strides[0] + group * a.x.shape[3] * a.x.strides[3]
        origin = top * a.strides[0] - a.pads[0], left * a.strides[1] - a.pads[1]
        staged = a.patch_size[0].differs(0)
        with b.when(staged):
            _stage(b, a, x, origin, a.patch_size[0] - (a.block[0] - height) * a.strides[0], patch)
        rows = patch.only_if(staged, x + dot(origin, a.x.strides[1:]))
        for down in b.range(height):
            for across in b.range(width):
                offsets[down * width + across] = dot((down, across), a.pixel_steps)

        step, is_direct = prefetch_step(b.target, pixels, a.weight_size), a.plain.y.address.differs(0)
        for column in b.range(first, first + columns, a.span):
            span = (first + columns - column).at_most(a.span)
            weights = a.weights + (dot((image, top, group), a.weight_strides) + column * depth) * a.weight_size
            ahead, row, place = (
                b.variable((weights + a.span * depth * a.weight_size).address),
                b.variable(top),
                b.variable(0),
            )
            for pixel in b.range(0, pixels, _ROWS):
                count, where = (pixels - pixel).at_most(_ROWS), (image, top, left + pixel, group * a.size[2] + column)
                done, (y, bias, addend, bounds) = b.variable(is_direct.select(count, 0)), a.plain
                product = Product(
                    rows=rows,
                    row_offsets=offsets + pixel,
                    row_count=count,
                    segment_offsets=segments,
                    segment_count=segment_count,
                    segment_depth=a.segment_depth,
                    weights=weights,
                    columns=span,
                    result=(y + dot(where, y.strides)).only_if(is_direct, sums),
                    result_stride=is_direct.select(y.strides[2], a.span),
                    ahead=ahead.value,
                    ahead_step=step,
                    bias=bias + bias.address.differs(0).select(where[3], 0),
                    addend=addend + dot(where, addend.strides),
                    addend_stride=addend.strides[2],
                    bounds=bounds,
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


def multiply(trace: Trace, x: Tensor, weights: Tensor, output: Output) -> None:
    """[..., rows, depth] by packed weights, which are [panel, depth, column] or have a batch of their own."""
    if 0 in output.shape:
        return
    x = trace.with_dense_rows(x)
    *leading, columns = output.shape
    batched = weights.broadcast_to((*leading[:-1], *weights.shape[-3:]))
    views = [x.broadcast_to((*leading, x.shape[-1])), *output.views]
    sizes, (*strides, steps) = coalesce(leading, [*(view.strides for view in views), (*batched.strides[:-3], 0)])
    if steps and not coincide(steps[-1], 0):  # one row for each matrix
        sizes, strides, steps = [*sizes, 1], [[*each, 0] for each in strides], [*steps, 0]
    if len(sizes) > 3:
        axis = min(range(len(leading) - 1), key=lambda at: (not are_known([leading[at]]), sample(leading[at]) == 1))
        for index in range(leading[axis]):
            part = output.viewed(partial(Tensor.at, axis=axis, index=index))
            multiply(trace, views[0].at(axis, index), batched.at(axis, index), part)
        return
    padding = [1] * (3 - len(sizes))
    x, *views = (
        view.restrided(
            (*padding, *sizes, view.shape[-1]),
            (*padding, *each, 1 if index and coincide(columns, 1) else view.strides[-1]),
        )
        for index, (view, each) in enumerate(zip(views, strides))
    )
    weight_strides = (*[0] * len(padding), *steps)[:2]
    _launch(trace, x, weights, (*weight_strides, 0), 1, _ONE_PIXEL, output._replace(views=views))


def convolve(trace: Trace, x: Tensor, weights: Tensor, window: Window, output: Output) -> None:
    """An NHWC image by packed weights of [group, panel, depth, column], whose depth runs like a patch of it."""
    if 0 in output.shape:
        return
    groups = weights.shape[0]
    if groups == 1 and window.kernel == (1, 1) and not _overhangs(x, window):
        for axis, (count, stride) in enumerate(zip(window.output, window.strides), 1):
            x = x.sliced(axis, 0, count, stride)
        multiply(trace, x, weights.at(0, 0), output)
        return
    x, window, output = _along_rows(x, window, output)
    if math.prod(_extent(window, (1, 1))) > 32 * math.prod(window.kernel):  # a patch would be mostly gaps
        x, window = channels_last(trace.padded(x.permuted((0, 3, 1, 2)), window)), replace(window, pads_begin=(0, 0))
    _launch(trace, x, weights, (0, 0, weights.strides[0]), groups, window, output)


def _along_rows(x: Tensor, window: Window, output: Output) -> tuple[Tensor, Window, Output]:
    """The same work with longer rows of pixels: a lone column becomes a row, and lone rows form one image."""

    def is_lone(axis: int) -> bool:
        sizes = x.shape[axis + 1], window.kernel[axis], window.output[axis], window.pads_begin[axis] + 1
        return all(sample(size) == 1 for size in sizes) and all(size == 1 for size in sizes)

    if is_lone(1) and not is_lone(0):
        x, output = x.permuted((0, 2, 1, 3)), output.viewed(lambda view: view.permuted((0, 2, 1, 3)))
        window = Window(*(getattr(window, part.name)[::-1] for part in fields(window)))
    if is_lone(0) and not coincide(x.shape[0], 1):
        x, output = x.permuted((1, 0, 2, 3)), output.viewed(lambda view: view.permuted((1, 0, 2, 3)))
        window = replace(window, strides=(1, window.strides[1]), output=(x.shape[1], window.output[1]))
    return x, window, output


def _extent(window: Window, pixels: Sequence[int]) -> list[int]:
    """The input rows and columns that a block of output pixels reads."""
    parts = zip(pixels, window.strides, window.kernel, window.dilations)
    return [(count - 1) * stride + (taps - 1) * dilation + 1 for count, stride, taps, dilation in parts]


def _overhangs(x: Tensor, window: Window) -> bool:
    """Where that may change with the sizes, it counts as so."""
    beyond = [extent - size for extent, size in zip(_extent(window, window.output), x.shape[1:])]
    # The padding at the end bounds the overhang, which itself may follow the remainder of a stride.
    ends = [over if are_known([over]) else pad for over, pad in zip(beyond, window.pads_end)]
    return not are_known((*window.pads_begin, *ends)) or any(window.pads_begin) or max(ends) > 0


def _launch(
    trace: Trace, x: Tensor, weights: Tensor, weight_strides: Sequence[int], groups: int, window: Window, output: Output
) -> None:
    target = trace.target
    images, height, width, columns = output.shape
    channels, columns, depth = x.shape[3] // groups, columns // groups, weights.shape[-2]
    block = _block(trace, images * groups, height, width, columns, channels * math.prod(window.strides), depth)
    if not coincide(weight_strides[1], 0):
        block = 1, *block[1:]
    patch, (down, across) = [0, 0], x.strides[1:3]
    if window is not _ONE_PIXEL and (_overhangs(x, window) or not x.has_dense_rows):
        patch = _extent(window, block)
        down, across = patch[1] * channels, channels
    steps = window.dilations[0] * down, window.dilations[1] * across
    segments = window.kernel[0], 1 if window.kernel[1] == 1 or coincide(steps[1], channels) else window.kernel[1]
    blocks = [ceil_div(size, most) for size, most in zip((height, width, columns), block)]
    span = minimum(_WIDEST_SPAN, maximum(1, _SPAN_WEIGHTS // (maximum(depth, 1) * target.panel)) * target.panel)
    # Only of constant weights is the depth the same in every run, so that no shape brings a new routine.
    is_simple = math.prod(window.kernel) == 1 and weights.buffer.place != Buffer.TEMPORARY and is_plain(depth)
    microkernel = Multiply(x.dtype, weights.dtype, weights.shape[-1] % target.panel, is_simple)
    direct = x.dtype == "float32" and not microkernel.folded_width and takes_plain_epilogue(target, depth, columns)
    plain = _evenly_spaced(as_plain(output)) if direct else None
    arguments = _Arguments(
        x=x.sliced(3, 0, channels),
        strides=window.strides,
        pads=window.pads_begin,
        patch_size=patch,
        pixel_steps=(down * window.strides[0], across * window.strides[1]),
        segments=segments,
        segment_steps=steps,
        segment_depth=depth // math.prod(segments),
        weights=weights,
        weight_size=weights.item_size,
        weight_strides=weight_strides,
        groups=groups,
        size=(height, width, columns),
        block=block,
        blocks=blocks,
        span=span,
        multiply=microkernel,
        plain=plain,
        finish=None if plain else (output, x.dtype),
    )
    cycles = images * groups * cycles_of(target, height * width, depth, columns) + epilogue_cycles(output)
    scratch = (
        2 * _MOST_PIXELS + _ROWS * _WIDEST_SPAN + 2 * round_up(math.prod(segments), 8) + math.prod(patch) * channels
    )
    tiling = Tiling(x, output, (groups, *block))
    trace.launch(Gemm(), arguments, images * groups * math.prod(blocks), cycles, scratch, tiling=tiling)


def _evenly_spaced(plain: Plain | None) -> Plain | None:
    """A block of several rows has whole ones, so it suffices that each row follows the one before."""
    views = [] if plain is None else [each for each in (plain.y, plain.addend) if each is not None]
    is_even = all(coincide(x.shape[1], 1) or coincide(x.strides[1], x.shape[2] * x.strides[2]) for x in views)
    return plain if is_even else None


def _block(
    trace: Trace, images: int, height: int, width: int, columns: int, values: int, depth: int
) -> tuple[int, int, int]:
    """An item's height, width and columns. Each of its pixels brings `values` new input values."""
    tile_rows, panel = trace.target.tile_rows, trace.target.panel
    wanted = 1 if trace.threads == 1 else ceil_div(_ITEMS_PER_THREAD * trace.threads, images)
    pixels = minimum(_MOST_PIXELS, maximum(8 * tile_rows, _INPUT_BLOCK // maximum(values, 1)))
    # While the weights stay in the cache, small blocks cost nothing.
    small = minimum(pixels, maximum(2 * tile_rows, height * width // wanted))
    pixels = if_less(depth * columns, _INPUT_BLOCK, small, pixels)
    share = images * ceil_div(columns, panel) * height * width // trace.threads  # so that no thread is left idle
    pixels = minimum(pixels, maximum(tile_rows, share)) // tile_rows * tile_rows
    down, across = (
        even_blocks(height, pixels // width),
        if_less(pixels, width, even_blocks(width, pixels, tile_rows), width),
    )
    pixel_blocks = ceil_div(height, down) * ceil_div(width, across)
    return down, across, round_up(ceil_div(columns, ceil_div(wanted, pixel_blocks)), panel)
