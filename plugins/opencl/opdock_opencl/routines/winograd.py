"""3x3 convolution in 36 products for each 16 pixels, instead of 144."""

import math
from typing import NamedTuple

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import Window
from opdock.toolkit.recording import Epilogue, Output, Tensor, ceil_div, round_up, winograd_scales
from opdock_opencl.routines.product import multiply
from opdock_opencl.routines.sweep import sweep
from opdock_opencl.runtime.trace import Trace
from opdock_opencl.runtime.weights import DeviceWeights
from opdock_opencl.schedules import PANEL

_P, _Q = 0.625, 1.5
"""These round less than the textbook's 1 and 2."""
_POSITIONS = 36
_FEWEST_TILES_IN_A_ROUND = 96
_WIDEST_RANGE, _LARGEST_VALUE = 64.0, 1e30
"""How far a tile's largest value may be above that of any of its windows, and how large before sums might overflow."""


class Weights(NamedTuple):
    transformed: Tensor
    direct: Tensor
    """[tap, channel, column], with room for a whole vector after each row's last column."""
    scales: Tensor
    """How much each channel weighs."""


def packed(store: DeviceWeights, weights: Array) -> Weights | None:
    """From [column, channel, 3, 3], or None if they need a direct convolution."""
    if (scales := winograd_scales(weights)) is None:
        return None
    columns, channels = weights.shape[:2]
    direct = np.zeros((9, channels, round_up(columns, PANEL)), np.float32)
    direct[..., :columns] = weights.reshape(columns, channels, 9).T
    return Weights(store.panels(_transformed(weights)), store.constant(direct), store.constant(scales))


def _transformed(weights: Array) -> Array:
    """[column, channel, 3, 3] as [position, channel, column]."""
    points = np.array([0, _P, -_P, _Q, -_Q])
    lagrange = (points[:, None] - points + np.eye(len(points))).prod(1)
    sample = np.vstack([np.vander(points, 3, increasing=True) / lagrange[:, None], [0, 0, 1]]).astype(np.float32)
    columns, channels = weights.shape[:2]
    taps = weights.astype(np.float32).transpose(2, 3, 1, 0).reshape(9, -1)
    return (np.kron(sample, sample) @ taps).reshape(_POSITIONS, channels, columns)


def convolve(trace: Trace, epilogue: Epilogue, x: Tensor, weights: Weights, columns: int, window: Window) -> Tensor:
    """The tiles go in rounds, so that on a CPU they stay in the cache between the three kernels."""
    images, channels = x.shape[:2]
    y = trace.image((images, columns, *window.output), epilogue.dtype())
    output, grid = epilogue.into(y).viewed(_as_image), tuple(ceil_div(size, 4) for size in window.output)
    tiles = images * math.prod(grid)
    if not tiles:
        return y
    most = max(trace.schedule.scratch_bytes // (4 * _POSITIONS * (channels + columns)), _FEWEST_TILES_IN_A_ROUND)
    each = min(round_up(ceil_div(tiles, ceil_div(tiles, most)), 12), tiles)
    buffers = _positions(trace, each, channels), _positions(trace, each, columns)
    source = {"x": _as_image(x), "size": x.shape[2:], "pads": window.pads_begin}
    direct = {"pixels": _as_image(x), "input_size": (*x.shape[2:], channels), "pads": window.pads_begin}
    direct |= {"weights": weights.direct, "is_even": _even_tiles(trace, x, weights.scales, window, grid)}
    for first in range(0, tiles, each):
        inputs, sums = (buffer.sliced(1, range(min(each, tiles - first))) for buffer in buffers)
        place = {"first_tile": first, "tiles": grid}
        _transform(trace, "input", inputs, Epilogue().into(inputs.with_axis(0).with_axis(0)), place | source, FORWARD=1)
        multiply(trace, inputs, weights.transformed, Epilogue().into(sums), "winograd")
        _transform(
            trace, "output", sums, output, place | direct | {"x": sums.with_axis(0).with_axis(0), "size": window.output}
        )
    return y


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
    tiles |= {"widest": _WIDEST_RANGE, "largest": _LARGEST_VALUE}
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
    _, tiles, channels = positions.shape
    shape = (1, 1, 1, *((tiles, channels) if trace.channels_last else (channels, tiles)))
    lanes = trace.schedule.lanes if trace.channels_last and not trace.schedule.on_gpu else 1
    settings = {"P": f"{_P}f", "Q": f"{_Q}f", "CHANNELS_LAST": int(trace.channels_last), **defines}
    sweep(trace, f"winograd.{side}", "winograd.cl", shape, output, arguments, reads=16, defines=settings, lanes=lanes)
