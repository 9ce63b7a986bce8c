"""3x3 convolution in 36 products for each 16 pixels, instead of 144."""

import math
from typing import NamedTuple

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import Window
from opdock.toolkit.recording import (
    Convolution,
    Epilogue,
    Output,
    Tensor,
    ceil_div,
    maximum,
    minimum,
    round_up,
    winograd,
)
from opdock_opencl.routines.product import multiply
from opdock_opencl.routines.sweep import sweep
from opdock_opencl.runtime.trace import ROUND, Trace
from opdock_opencl.runtime.weights import DeviceWeights
from opdock_opencl.schedules import PANEL

_CHANNELS = range(32, 512 + 1)
"""With fewer, the transforms cost more than they save. With more, its fourfold weights take too much memory."""
_POSITIONS = 36
_FEWEST_TILES_IN_A_ROUND = 96


class Weights(NamedTuple):
    transformed: Tensor
    direct: Tensor
    """[tap, channel, column], with room for a whole vector after each row's last column."""
    scales: Tensor
    """How much each channel weighs."""


def pack(store: DeviceWeights, weights: Array, layer: Convolution) -> Weights | None:
    """None if the direct method is better. A GPU reads the larger weights so fast that even a tiny image gains."""
    columns, channels = weights.shape[:2]
    gains = (store.schedule.on_gpu or not layer.is_tiny) and channels in _CHANNELS and PANEL <= columns <= _CHANNELS[-1]
    if not gains or (scales := winograd.channel_scales(weights, layer)) is None:
        return None
    direct = np.zeros((9, channels, round_up(columns, PANEL)), np.float32)
    direct[..., :columns] = weights.reshape(columns, channels, 9).T
    return Weights(store.matrices(winograd.transformed(weights)), store.constant(direct), store.constant(scales))


def convolve(trace: Trace, x: Tensor, weights: Weights, window: Window, output: Output) -> None:
    """The tiles go in rounds, so that on a CPU they stay in the cache between the three kernels."""
    (images, channels), columns = x.shape[:2], output.shape[1]
    output, grid = output.viewed(_as_image), tuple(ceil_div(size, 4) for size in window.output)
    tiles = images * math.prod(grid)
    if not tiles:
        return
    most = maximum(trace.schedule.scratch_bytes // (4 * _POSITIONS * (channels + columns)), _FEWEST_TILES_IN_A_ROUND)
    each = minimum(round_up(ceil_div(tiles, ceil_div(tiles, most)), 12), tiles)
    inputs, sums = _positions(trace, each, channels), _positions(trace, each, columns)
    source = {"x": _as_image(x), "size": x.shape[2:], "pads": window.pads_begin}
    direct = {"pixels": _as_image(x), "input_size": (*x.shape[2:], channels), "pads": window.pads_begin}
    direct |= {"weights": weights.direct, "is_even": _even_tiles(trace, x, weights.scales, window, grid)}
    results = direct | {"x": sums.with_axis(0).with_axis(0), "size": window.output}
    place = {"tiles": grid, "round_tiles": each, "last_round_start": tiles - each, "round": ROUND}
    with trace.repeated(ceil_div(tiles, each)):
        _transform(trace, "input", inputs, Epilogue().into(inputs.with_axis(0).with_axis(0)), source | place, FORWARD=1)
        multiply(trace, inputs, weights.transformed, Epilogue().into(sums), "winograd")
        _transform(trace, "output", sums, output, results | place)


def _even_tiles(trace: Trace, x: Tensor, scales: Tensor, window: Window, grid: tuple[int, ...]) -> Tensor:
    """Which tiles the method suits. Its error follows a tile's largest value, and a convolution's that of a window."""
    (images, channels, *size), name, file = x.shape, "winograd.survey", "winograd_survey.cl"
    peaks, is_even = trace.empty((1, 1, images, *size), "uint32"), trace.empty((1, 1, images, *grid), "uint8")
    pixels = {"x": x.permuted((0, 2, 3, 1)).with_axis(0), "scales": scales, "channels": channels}
    defines = {"WIDTH": trace.schedule.lanes}
    sweep(
        trace,
        name,
        file,
        peaks.shape,
        Epilogue().into(peaks),
        pixels,
        reads=channels,
        defines=defines,
        lanes=1,
        incoming="uint32",
    )
    tiles = {"peaks": peaks, "size": size, "pads": window.pads_begin, "results": window.output}
    tiles |= {"widest": winograd.WIDEST_RANGE, "largest": winograd.LARGEST_VALUE}
    sweep(
        trace, name, file, is_even.shape, Epilogue().into(is_even), tiles, reads=_POSITIONS, lanes=1, incoming="uint8"
    )
    return is_even


def _as_image(x: Tensor) -> Tensor:
    return x.permuted((0, 2, 3, 1)).with_axis(0)


def _positions(trace: Trace, tiles: int, channels: int) -> Tensor:
    """[position, tile, channel]. The spare panel keeps the positions from all falling into the same cache sets."""
    width = round_up(channels, PANEL)
    spacing = round_up(tiles, 4) * width + PANEL
    strides = (width, 1) if trace.channels_last else (1, round_up(tiles, 4))
    return trace.empty((_POSITIONS, spacing)).restrided((_POSITIONS, tiles, channels), (spacing, *strides))


def _transform(
    trace: Trace, side: str, positions: Tensor, output: Output, arguments: dict[str, object], **defines: int
) -> None:
    (_, tiles, channels), (p, q) = positions.shape, winograd.POINTS
    shape = (1, 1, 1, *((tiles, channels) if trace.channels_last else (channels, tiles)))
    lanes = trace.schedule.lanes if trace.channels_last and not trace.schedule.on_gpu else 1
    settings = {"P": f"{p}f", "Q": f"{q}f", "CHANNELS_LAST": int(trace.channels_last), **defines}
    sweep(trace, f"winograd.{side}", "winograd.cl", shape, output, arguments, reads=16, defines=settings, lanes=lanes)
