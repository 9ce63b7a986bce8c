"""Matrix products and direct convolutions. A product is a convolution whose window is one pixel."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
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
from opdock_jit.routines import patches
from opdock_jit.routines.formula import Finished, epilogue_cycles
from opdock_jit.routines.images import channels_last
from opdock_jit.routines.microkernel import (
    Multiplier,
    Multiply,
    Multiplying,
    Product,
    Widen,
    cycles_of,
    is_plain,
    prefetch_step,
    takes_plain_epilogue,
)
from opdock_jit.routines.plain_epilogues import Plain, PlainWords, as_plain
from opdock_jit.runtime.joining import Tiling
from opdock_jit.runtime.trace import Trace

_ROWS, _WIDEST_SPAN = 12, 128
"""The sums that one call of the microkernel gives."""
_SPAN_WEIGHTS = 32 << 10
"""The weights that every tile of an item is multiplied by in turn, while the next as many are prefetched."""
_FEWEST_WIDENING, _DEEPEST_WIDENING = 42, 2048
"""The pixels that repay a copy of narrow weights, and the depth up to which that stays in the cache."""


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
    multiply: Multiplying
    widen: Callee
    """If given, an item of many pixels widens its weights once, and then calls `multiply_widened`."""
    multiply_widened: Multiplying
    widened_size: Int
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
        offsets, sums = scratch.viewed_as("int64"), scratch + 2 * patches.MOST_PIXELS
        segments = (sums + _ROWS * _WIDEST_SPAN).viewed_as("int64")
        widened = (segments + (segment_count + 7 & -8)).viewed_as("float32")
        patch, widens = widened + a.widened_size, a.widen.differs(0) & (pixels >= _FEWEST_WIDENING)
        patches.fill_offsets(segments, a.segments, a.segment_steps)
        patches.fill_offsets(offsets, (height, width), a.pixel_steps)

        x = a.x + image * a.x.strides[0] + group * a.x.shape[3] * a.x.strides[3]
        origin = top * a.strides[0] - a.pads[0], left * a.strides[1] - a.pads[1]
        staged = a.patch_size[0].differs(0)
        with b.when(staged):
            size = a.patch_size[0] - (a.block[0] - height) * a.strides[0], a.patch_size[1]
            patches.stage(a.x, x, origin, size, patch)
        rows = patch.only_if(staged, x + dot(origin, a.x.strides[1:]))

        step, is_direct = prefetch_step(b.target, pixels, a.weight_size), a.plain.y.address.differs(0)
        for column in b.range(first, first + columns, a.span):
            span = (first + columns - column).at_most(a.span)
            weights = a.weights + (dot((image, top, group), a.weight_strides) + column * depth) * a.weight_size
            ahead = b.variable((weights + a.span * depth * a.weight_size).address)
            position = b.variable(top), b.variable(0)
            with b.when(widens):
                b.call(a.widen, weights, widened, round_up(span, b.target.panel) * depth)
            for pixel in b.range(0, pixels, _ROWS):
                count, where = (pixels - pixel).at_most(_ROWS), (image, top, left + pixel, group * a.size[2] + column)
                y, bias, addend, bounds = a.plain
                product = Product(
                    rows=rows,
                    row_offsets=offsets + pixel,
                    row_count=count,
                    segment_offsets=segments,
                    segment_count=segment_count,
                    segment_depth=a.segment_depth,
                    weights=widened.only_if(widens, weights),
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
                ahead.value = a.multiply_widened.only_if(widens, a.multiply)(product)
                with b.when(~is_direct):
                    patches.finish_rows(a.finish, sums, a.span, (image, left, where[3]), position, width, count, span)


def multiply(trace: Trace, x: Tensor, weights: Tensor, output: Output) -> None:
    """[..., rows, depth] by packed weights, which are [panel, depth, column] or have a batch of their own."""
    if 0 in output.shape:
        return
    for rows, matrices, strides, part in as_images(trace.with_dense_rows(x), weights, output):
        _launch(trace, rows, matrices, (*strides, 0), 1, patches.ONE_PIXEL, part)


def as_images(x: Tensor, weights: Tensor, output: Output) -> Iterator[tuple[Tensor, Tensor, Sequence[int], Output]]:
    """A product in parts whose rows are pixels. Each has the weights' strides for an image and for a row of pixels."""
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
            yield from as_images(views[0].at(axis, index), batched.at(axis, index), part)
        return
    padding = [1] * (3 - len(sizes))
    x, *views = (
        view.restrided(
            (*padding, *sizes, view.shape[-1]),
            (*padding, *each, 1 if index and coincide(columns, 1) else view.strides[-1]),
        )
        for index, (view, each) in enumerate(zip(views, strides))
    )
    yield x, weights, (*[0] * len(padding), *steps)[:2], output._replace(views=views)


def convolve(trace: Trace, x: Tensor, weights: Tensor, window: Window, output: Output) -> None:
    """An NHWC image by packed weights of [group, panel, depth, column], whose depth runs like a patch of it."""
    if 0 in output.shape:
        return
    groups = weights.shape[0]
    if groups == 1 and (pixels := patches.single_pixels(x, window)) is not None:
        multiply(trace, pixels, weights.at(0, 0), output)
        return
    x, window, output = patches.along_rows(x, window, output)
    if patches.is_mostly_gaps(window):
        x, window = channels_last(trace.padded(x.permuted((0, 3, 1, 2)), window)), replace(window, pads_begin=(0, 0))
    _launch(trace, x, weights, (0, 0, weights.strides[0]), groups, window, output)


def _launch(
    trace: Trace, x: Tensor, weights: Tensor, weight_strides: Sequence[int], groups: int, window: Window, output: Output
) -> None:
    target = trace.target
    images, height, width, columns = output.shape
    channels, columns, depth = x.shape[3] // groups, columns // groups, weights.shape[-2]
    tile, values = (target.tile_rows, target.panel), channels * math.prod(window.strides)
    block = patches.block(trace, tile, images * groups, (height, width, columns), values, depth)
    if not coincide(weight_strides[1], 0):
        block = 1, *block[1:]
    patch, (down, across) = [0, 0], x.strides[1:3]
    if window is not patches.ONE_PIXEL and (patches.overhangs(x, window) or not x.has_dense_rows):
        patch = patches.extent(window, block)
        down, across = patch[1] * channels, channels
    steps = window.dilations[0] * down, window.dilations[1] * across
    segments = window.kernel[0], 1 if window.kernel[1] == 1 or coincide(steps[1], channels) else window.kernel[1]
    blocks = [ceil_div(size, most) for size, most in zip((height, width, columns), block)]
    span = minimum(_WIDEST_SPAN, maximum(1, _SPAN_WEIGHTS // (maximum(depth, 1) * target.panel)) * target.panel)
    # Only of constant weights are the sizes the same in every run, so that no shape brings a new routine.
    is_constant = weights.buffer.place != Buffer.TEMPORARY
    is_simple = math.prod(window.kernel) == 1 and is_constant and is_plain(depth)
    multiplier = partial(Multiplier.of, target, columns=columns if is_constant else None)
    microkernel = Multiply(weights.dtype, weights.shape[-1] % target.panel, is_simple)
    direct = not microkernel.folded_width and takes_plain_epilogue(target, depth, columns)
    plain = _evenly_spaced(as_plain(output)) if direct else None
    widens = weights.item_size < 4 and not target.widens_for_free and depth <= _DEEPEST_WIDENING
    widens = widens and not (are_known((height, width)) and height * width < _FEWEST_WIDENING)
    widened_size = if_less(block[0] * block[1], _FEWEST_WIDENING, 0, span * depth) if widens else 0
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
        multiply=multiplier(microkernel),
        widen=Widen(weights.dtype) if widens else 0,
        multiply_widened=multiplier(replace(microkernel, weights="float32")) if widens else Multiplier(0),
        widened_size=widened_size,
        plain=plain,
        finish=None if plain else (output, "float32"),
    )
    cycles = images * groups * cycles_of(target, height * width, depth, columns) + epilogue_cycles(output)
    scratch = (
        2 * patches.MOST_PIXELS
        + _ROWS * _WIDEST_SPAN
        + 2 * round_up(math.prod(segments), 8)
        + widened_size
        + math.prod(patch) * channels
    )
    tiling = Tiling(x, output, (groups, *block))
    trace.launch(Gemm(), arguments, images * groups * math.prod(blocks), cycles, scratch, tiling=tiling)


def _evenly_spaced(plain: Plain | None) -> Plain | None:
    """A block of several rows has whole ones, so it suffices that each row follows the one before."""
    views = [] if plain is None else [each for each in (plain.y, plain.addend) if each is not None]
    is_even = all(coincide(x.shape[1], 1) or coincide(x.strides[1], x.shape[2] * x.strides[2]) for x in views)
    return plain if is_even else None
