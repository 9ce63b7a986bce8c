"""The items of a product or a direct convolution, whatever its element type.

An item is a block of pixels by a block of columns. Where the window overhangs the image, or the channels
are not last in memory, the item first copies the patch that it reads into scratch memory.
"""

import math
from collections.abc import Sequence
from dataclasses import fields, replace

from opdock.toolkit import Window
from opdock.toolkit.recording import (
    Output,
    Tensor,
    are_known,
    ceil_div,
    coincide,
    if_less,
    maximum,
    minimum,
    round_up,
    sample,
)
from opdock_jit.codegen.arguments import View
from opdock_jit.codegen.builder import dot
from opdock_jit.codegen.memory import Pointer, Variable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.formula import Finisher
from opdock_jit.runtime.trace import Trace, even_blocks

MOST_PIXELS = 192
ONE_PIXEL = Window((1, 1), (1, 1), (1, 1), (0, 0), (0, 0), ())
_INPUT_VECTORS = 7 << 10
"""The input of an item, which stays in the second-level cache while the weights stream by.

Processors with wider vectors have a larger one.
"""
_ITEMS_PER_THREAD = 10
_COLOURS = 3


def fill_offsets(table: Pointer, counts: Sequence[Expr], steps: Sequence[Expr]) -> None:
    for down in table.b.range(counts[0]):
        for across in table.b.range(counts[1]):
            table[down * counts[1] + across] = dot((down, across), steps)


def stage(
    layout: View, x: Pointer, origin: Sequence[Expr], size: Sequence[Expr], patch: Pointer, byte: Expr | None = None
) -> None:
    """Copy the pixels from `origin` on into a dense patch, with zeros or that `byte` outside the image."""
    b, (height, width, channels), (_, down, across, deep), (lines, length) = x.b, layout.shape[1:], layout.strides, size
    begin = (-origin[1]).at_least(0).at_most(length)
    for line in b.range(lines):
        row, target = origin[0] + line, patch + line * length * channels
        end = ((row >= 0) & (row < height)).select((width - origin[1]).at_most(length).at_least(begin), begin)
        target.clear(begin * channels, byte)
        (target + end * channels).clear((length - end) * channels, byte)
        source = x + row * down + origin[1] * across
        with b.cases() as case:
            with case(deep.equals(1) & across.equals(channels)):
                (target + begin * channels).copy_from(source + begin * channels, (end - begin) * channels)
            with case(deep.equals(1)):
                for pixel in b.range(begin, end):
                    (target + pixel * channels).copy_from(source + pixel * across, channels)
            with case(across.equals(1) & channels.equals(_COLOURS) & (end - begin >= b.target.lanes)):
                for pixel in b.range(begin, end, b.target.lanes):
                    start = pixel.at_most(end - b.target.lanes)
                    (target + start * _COLOURS).store(_interleaved_colours(source + start, deep))
            with case():
                for channel in b.range(channels):
                    for pixel in b.range(begin, end):
                        target[pixel * channels + channel] = source[pixel * across + channel * deep]


def _interleaved_colours(planes: Pointer, stride: Expr) -> Expr:
    lanes = planes.b.target.lanes
    red, green, blue = ((planes + stride * colour).load(lanes) for colour in range(_COLOURS))
    first, second = red.shuffle(range(2 * lanes), green), blue.shuffle(range(2 * lanes), blue)
    return first.shuffle([colour * lanes + lane for lane in range(lanes) for colour in range(_COLOURS)], second)


def finish_rows(
    finish: Finisher,
    sums: Pointer,
    stride: Expr,
    where: Sequence[Expr],
    position: Sequence[Variable],
    width: Expr,
    count: Expr,
    columns: Expr,
) -> None:
    """Store `count` pixels of a block, which may wrap to its next row, and advance the row and place of `position`.

    `where` is the block's image, left edge and column.
    """
    (image, left, column), (row, place), done = where, position, sums.b.variable(0)
    with sums.b.repeat_while(lambda: done.value < count):
        run = (count - done.value).at_most(width - place.value)
        finish(sums + done.value * stride, stride, (image, row.value, left + place.value, column), run, columns)
        wraps = (place.value + run).equals(width)
        done.value += run
        row.value += wraps.astype("int64")
        place.value = wraps.select(0, place.value + run)


def single_pixels(x: Tensor, window: Window) -> Tensor | None:
    """What the window reads, if that is one pixel of the image at a time."""
    if window.kernel != (1, 1) or overhangs(x, window):
        return None
    for axis, (count, stride) in enumerate(zip(window.output, window.strides), 1):
        x = x.sliced(axis, 0, count, stride)
    return x


def is_mostly_gaps(window: Window) -> bool:
    """Then a padded copy of the image serves better than patches."""
    return math.prod(extent(window, (1, 1))) > 32 * math.prod(window.kernel)


def along_rows(x: Tensor, window: Window, output: Output) -> tuple[Tensor, Window, Output]:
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


def extent(window: Window, pixels: Sequence[int]) -> list[int]:
    """The input rows and columns that a block of output pixels reads."""
    parts = zip(pixels, window.strides, window.kernel, window.dilations)
    return [(count - 1) * stride + (taps - 1) * dilation + 1 for count, stride, taps, dilation in parts]


def overhangs(x: Tensor, window: Window) -> bool:
    """Where that may change with the sizes, it counts as so."""
    beyond = [reach - size for reach, size in zip(extent(window, window.output), x.shape[1:])]
    # The padding at the end bounds the overhang, which itself may follow the remainder of a stride.
    ends = [over if are_known([over]) else pad for over, pad in zip(beyond, window.pads_end)]
    return not are_known((*window.pads_begin, *ends)) or any(window.pads_begin) or max(ends) > 0


def block(
    trace: Trace, tile: tuple[int, int], images: int, size: Sequence[int], values: int, depth: int
) -> tuple[int, int, int]:
    """An item's height, width and columns. Each of its pixels brings `values` new input values.

    Those and the depth count 4 bytes as one. `tile` is the microkernel's rows and columns.
    """
    (tile_rows, panel), (height, width, columns) = tile, size
    wanted = 1 if trace.threads == 1 else ceil_div(_ITEMS_PER_THREAD * trace.threads, images)
    cached = _INPUT_VECTORS * trace.target.lanes
    pixels = minimum(MOST_PIXELS, maximum(8 * tile_rows, cached // maximum(values, 1)))
    # While the weights stay in the cache, small blocks cost nothing.
    small = minimum(pixels, maximum(2 * tile_rows, height * width // wanted))
    pixels = if_less(depth * columns, cached, small, pixels)
    share = images * ceil_div(columns, panel) * height * width // trace.threads  # so that no thread is left idle
    pixels = minimum(pixels, maximum(tile_rows, share)) // tile_rows * tile_rows
    down, across = (
        even_blocks(height, pixels // width),
        if_less(pixels, width, even_blocks(width, pixels, tile_rows), width),
    )
    pixel_blocks = ceil_div(height, down) * ceil_div(width, across)
    return down, across, round_up(ceil_div(columns, ceil_div(wanted, pixel_blocks)), panel)
