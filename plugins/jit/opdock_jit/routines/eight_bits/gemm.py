"""Products and convolutions of bytes, in the items of `routines.gemm`. A patch is padded with the zero point."""

import math
import operator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

from opdock.toolkit import Window
from opdock.toolkit.recording import Buffer, Output, Tensor, ceil_div, coincide, maximum, minimum, round_up
from opdock_jit.codegen import matrix_registers
from opdock_jit.codegen.arguments import Bytes, Callee, Int, Offsets, Pair, Triple, view
from opdock_jit.codegen.builder import Builder, across_lanes, dot, unravel
from opdock_jit.codegen.byte_dots import TILE_VECTORS, FourWay
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines import gemm, patches
from opdock_jit.routines.eight_bits.matrix_microkernel import TILE_ROWS, MultiplyByteMatrices, gather_row
from opdock_jit.routines.eight_bits.microkernel import MultiplyBytes, Product
from opdock_jit.routines.eight_bits.weights import DIRECTORY_WORDS, STEP, ByteWeights
from opdock_jit.routines.formula import Finished, epilogue_cycles
from opdock_jit.routines.images import channels_last
from opdock_jit.runtime.joining import Tiling
from opdock_jit.runtime.trace import Trace

_ROWS, _WIDEST_SPAN = 32, 128
"""The sums that one call of the microkernel gives. A narrower span gets more rows."""
_SPAN_WEIGHTS = 64 << 10
"""The weights that every tile of an item is multiplied by in turn, while the next as many are prefetched."""
_LEAST_GATHERED = 128, 64
"""The depth and the columns from which matrix registers repay their latency and the gathering of rows."""
_CHUNK = matrix_registers.ROW_BYTES
"""The bytes of a patch that are walked at a time, and so may be touched beyond its end."""


class _Arguments(NamedTuple):
    x: Annotated[Any, view("uint8", 4)]
    """With the channels of one group."""
    zero_point: Bytes
    strides: Pair
    pads: Pair
    patch_size: Pair
    """Zeros if `x` is read in place."""
    pixel_steps: Pair
    segments: Pair
    segment_steps: Pair
    segment_depth: Int
    panels: Bytes
    directory: Offsets
    groups: Int
    size: Triple
    """The output's height, width, and columns in one group."""
    block: Triple
    blocks: Triple
    span: Int
    multiply: Callee
    finish: Finished


@dataclass(frozen=True)
class ByteGemm(Launchable[_Arguments]):
    dtype: str
    """Of the bytes that the microkernel multiplies."""
    flips: bool
    """The input has the other type, so a patch's values and the zero point move by 128."""
    sums_rows: bool
    tile: tuple[int, int]
    gathers: bool
    """The microkernel works in matrix registers."""
    name, arguments = "integer gemm", _Arguments

    def build(self, b: Builder) -> None:
        with matrix_registers.configured(b) if self.gathers else nullcontext():
            super().build(b)

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        image, group, *block = unravel(item, [a.groups, *a.blocks])
        top, left, first = corner = [index * size for index, size in zip(block, a.block)]
        height, width, columns = ((size - start).at_most(most) for size, start, most in zip(a.size, corner, a.block))
        pixels, segment_count, (tile_rows, panel) = height * width, a.segments[0] * a.segments[1], self.tile
        offsets, row_sums = scratch.viewed_as("int64"), scratch.viewed_as("int32") + 2 * patches.MOST_PIXELS
        sums = row_sums + patches.MOST_PIXELS
        segments = (sums + _ROWS * _WIDEST_SPAN).viewed_as("int64")
        patch = gathered = (segments + (segment_count + 7 & -8)).viewed_as("uint8")
        depth = round_up(a.segment_depth, STEP)
        whole_depth = round_up(segment_count * depth, _CHUNK)
        if self.gathers:
            patch += round_up(pixels, tile_rows) * (whole_depth + _CHUNK)
        patches.fill_offsets(segments, a.segments, a.segment_steps)
        patches.fill_offsets(offsets, (height, width), a.pixel_steps)

        x = a.x + image * a.x.strides[0] + group * a.x.shape[3] * a.x.strides[3]
        origin = top * a.strides[0] - a.pads[0], left * a.strides[1] - a.pads[1]
        staged = a.patch_size[0].differs(0)
        with b.when(staged):
            size = a.patch_size[0] - (a.block[0] - height) * a.strides[0], a.patch_size[1]
            patches.stage(a.x, x, origin, size, patch, a.zero_point[0])
            for at in b.range(0, size[0] * size[1] * a.x.shape[3], _CHUNK) if self.flips else ():
                (patch + at).store((patch + at).load(_CHUNK) ^ 128)
        rows = patch.only_if(staged, x + dot(origin, a.x.strides[1:]))
        for pixel in b.range(pixels) if self.sums_rows else ():
            row = (rows + offsets[pixel]).viewed_as(self.dtype)
            row_sums[pixel] = _sum(row, segments, segment_count, a.segment_depth)
        if self.gathers:
            for pixel in b.range(pixels):
                place = pixel * (whole_depth + _CHUNK)
                gather_row(rows + offsets[pixel], segments, segment_count, depth, gathered + place)
                offsets[pixel] = place
            rows, depth = gathered, whole_depth

        tiles = ceil_div(pixels, tile_rows)
        most_rows = b.integer(_WIDEST_SPAN) // a.span * (_ROWS // tile_rows * tile_rows)
        for column in b.range(first, first + columns, a.span):
            span = (first + columns - column).at_most(a.span)
            directory = a.directory + (group * ceil_div(a.size[2], panel) + column // panel) * DIRECTORY_WORDS
            following = (column + span < a.size[2]).select(span // panel, 0)
            ahead = b.variable((a.panels + directory[following * DIRECTORY_WORDS]).address)
            position = b.variable(top), b.variable(0)
            for pixel in b.range(0, pixels, most_rows):
                count = (pixels - pixel).at_most(most_rows)
                product = Product(
                    rows=rows,
                    row_offsets=offsets + pixel,
                    row_count=count,
                    row_sums=row_sums + pixel,
                    zero_point=(a.zero_point[0] ^ 128 * self.flips).reinterpret(self.dtype).astype("int64"),
                    segment_offsets=segments,
                    segment_count=segment_count,
                    segment_depth=depth,
                    panels=a.panels,
                    directory=directory,
                    columns=span,
                    result=sums,
                    result_stride=a.span,
                    ahead=ahead.value,
                    ahead_step=((tiles + (STEP * panel * 5 // 4)) // tiles).at_most(STEP * panel),
                )
                ahead.value = b.call(a.multiply, *product)
                where = image, left, group * a.size[2] + column
                patches.finish_rows(a.finish, sums, a.span, where, position, width, count, span)


def _sum(row: Pointer, segments: Pointer, count: Expr, depth: Expr) -> Expr:
    b, lanes = row.b, 2 * row.b.target.lanes
    total = b.zeros(lanes, "int32")
    for segment in b.range(count):
        for at in b.range(0, depth, lanes):
            values = (row + segments[segment] + at).load(lanes).astype("int32")
            total.value += (b.lane_numbers(lanes) < (depth - at).astype("int32")).select(values, 0)
    return across_lanes(total.value, operator.add)


def multiply(trace: Trace, x: Tensor, zero_point: Tensor, weights: ByteWeights, output: Output) -> None:
    """[..., rows, depth] by a matrix."""
    if 0 not in output.shape:
        for rows, _, _, part in gemm.as_images(trace.with_dense_rows(x), weights.directory.at(0, 0), output):
            _launch(trace, zero_point, weights, patches.ONE_PIXEL, rows, part)


def convolve(trace: Trace, x: Tensor, zero_point: Tensor, weights: ByteWeights, window: Window, output: Output) -> None:
    """An NHWC image by weights whose segments are the window's lines, or else its taps."""
    if 0 in output.shape:
        return
    if weights.directory.shape[0] == 1 and (pixels := patches.single_pixels(x, window)) is not None:
        multiply(trace, pixels, zero_point, weights, output)
        return
    if window.kernel[0] == 1:
        x, window, output = patches.along_rows(x, window, output)
    if patches.is_mostly_gaps(window):
        if x.dtype != weights.dot.dtype:
            x, zero_point = (trace.mapped(_flipped, each, dtype=weights.dot.dtype) for each in (x, zero_point))
        x = channels_last(trace.padded(x.permuted((0, 3, 1, 2)), window, zero_point))
        window = replace(window, pads_begin=(0, 0), pads_end=(0, 0))
    _launch(trace, zero_point, weights, window, x, output)


def _flipped(x: Expr) -> Expr:
    return (x.reinterpret("uint8") ^ 128).reinterpret("int8" if x.dtype == "uint8" else "uint8")


def _launch(trace: Trace, zero_point: Tensor, weights: ByteWeights, window: Window, x: Tensor, output: Output) -> None:
    (images, height, width, columns), groups, step = output.shape, weights.directory.shape[0], weights.dot
    channels, columns, depth = x.shape[3] // groups, columns // groups, weights.segments * weights.segment_depth
    is_large = depth >= _LEAST_GATHERED[0] and columns >= _LEAST_GATHERED[1]
    gathers = is_large and isinstance(step, FourWay) and matrix_registers.are_usable(trace.target)
    tile = TILE_ROWS if gathers else step.tile_rows, TILE_VECTORS * step.lanes
    values = ceil_div(depth if gathers else channels * math.prod(window.strides), STEP)
    block = patches.block(trace, tile, images * groups, (height, width, columns), values, ceil_div(depth, STEP))
    segments = window.kernel[0], weights.segments // window.kernel[0]
    patch, (down, across), flips = [0, 0], x.strides[1:3], x.dtype != step.dtype
    is_dense = x.has_dense_rows and (segments[1] == window.kernel[1] or coincide(across, channels))
    overhangs = window is not patches.ONE_PIXEL and patches.overhangs(x, window)
    if flips or overhangs or not is_dense or x.buffer.place != Buffer.TEMPORARY:
        patch = patches.extent(window, block)
        down, across = patch[1] * channels, channels
    else:
        trace.pinned.add(x.buffer)  # only in the arena may it be read beyond its end
    blocks = [ceil_div(size, most) for size, most in zip((height, width, columns), block)]
    span = minimum(min(_WIDEST_SPAN, max(1, _SPAN_WEIGHTS // (max(depth, 1) * tile[1])) * tile[1]), block[2])
    has_zero_points = weights.has_zero_points
    arguments = _Arguments(
        x=x.sliced(3, 0, channels),
        zero_point=zero_point,
        strides=window.strides,
        pads=window.pads_begin,
        patch_size=patch,
        pixel_steps=(down * window.strides[0], across * window.strides[1]),
        segments=segments,
        segment_steps=(window.dilations[0] * down, window.dilations[1] * across),
        segment_depth=weights.segment_depth,
        panels=weights.panels,
        directory=weights.directory,
        groups=groups,
        size=(height, width, columns),
        block=block,
        blocks=blocks,
        span=span,
        multiply=MultiplyByteMatrices(has_zero_points) if gathers else MultiplyBytes(step, has_zero_points),
        finish=(output, "int32"),
    )
    cycles = images * groups * maximum(height * width, 4) * depth * columns // (STEP * step.lanes)
    scratch = 3 * patches.MOST_PIXELS + _ROWS * _WIDEST_SPAN + 2 * round_up(weights.segments, 8)
    scratch += ceil_div(math.prod(patch) * channels + _CHUNK, 4)
    if gathers:
        row_bytes = round_up(weights.segments * round_up(weights.segment_depth, STEP), _CHUNK) + _CHUNK
        scratch += round_up(block[0] * block[1], TILE_ROWS) * row_bytes // 4
    kernel, items = ByteGemm(step.dtype, flips, has_zero_points, tile, gathers), images * groups * math.prod(blocks)
    tiling = Tiling(x, output, (groups, *block))
    trace.launch(kernel, arguments, items, cycles + epilogue_cycles(output), scratch, tiling=tiling)
