"""Windows that slide over each channel on its own: pools and depthwise convolution."""

import math
from typing import Any, NamedTuple

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import Window
from opdock.toolkit.recording import Epilogue, Output, Tensor, round_up
from opdock_opencl.routines.guards import none_positive
from opdock_opencl.routines.reduce import Kind, combining
from opdock_opencl.routines.sums import compensating
from opdock_opencl.routines.sweep import RANK, sweep
from opdock_opencl.runtime.trace import Trace
from opdock_opencl.runtime.weights import DeviceWeights
from opdock_opencl.schedules import PANEL

SPATIAL_AXES = 3

_FEW_LANES = 4
"""Enough for the colours of an image."""


class Depthwise(NamedTuple):
    taps: Tensor
    """[tap, channel], with room for a whole vector after each row's last channel."""


def pack_depthwise(store: DeviceWeights, weights: Array, groups: int) -> Depthwise | None:
    """None unless each channel has one filter of its own."""
    if weights.shape[:2] != (groups, 1) or groups == 1:
        return None
    taps = np.zeros((weights[0].size, round_up(groups, PANEL)), np.float32)
    taps[:, :groups] = weights.reshape(groups, -1).T
    return Depthwise(store.constant(taps))


def slide(
    trace: Trace, name: str, kind: Kind, x: Tensor, window: Window, output: Output, weights: Tensor | None = None
) -> None:
    order = (0, 2, 3, 4, 1) if trace.channels_last else range(RANK)
    output = output.viewed(lambda view: as_volume(view).permuted(order))
    missing = SPATIAL_AXES - len(window.kernel)
    taps = (1,) * missing + window.kernel
    arguments: dict[str, Any] = {"x": as_volume(x), "size": as_volume(x).shape[2:], "taps": taps}
    arguments |= {"steps": (1,) * missing + window.strides, "dilations": (1,) * missing + window.dilations}
    arguments["pads"] = (0,) * missing + window.pads_begin
    defines = {**combining(kind, "float32"), "CHANNELS_LAST": int(trace.channels_last)}
    if weights is not None:
        arguments["weights"], defines["WEIGHTED"] = weights, 1
    if kind == "SUM":
        defines |= compensating(math.prod(taps))
    if taps in ((1, 1, 1), (1, 2, 2), (1, 3, 3), (1, 5, 5)):
        defines["SQUARE"] = taps[-1]
    lanes = 1 if not trace.channels_last else _FEW_LANES if x.shape[1] <= _FEW_LANES else trace.schedule.lanes
    sweep(
        trace, name, "window.cl", output.shape, output, arguments, reads=math.prod(taps), defines=defines, lanes=lanes
    )


def padded(trace: Trace, x: Tensor, window: Window) -> Tensor:
    """All that the window reads, with zeros for its padding."""
    geometry = zip(window.output, window.strides, window.kernel, window.dilations)
    size = tuple((count - 1) * stride + (taps - 1) * dilation + 1 for count, stride, taps, dilation in geometry)
    overhangs = (span - begin - length for begin, span, length in zip(window.pads_begin, size, x.shape[2:]))
    if none_positive([*window.pads_begin, *overhangs]):
        for axis, (begin, span) in enumerate(zip(window.pads_begin, size), 2):
            x = x.sliced(axis, -begin, span)
        return x
    ones = (1,) * len(size)
    y = trace.image((*x.shape[:2], *size))
    copying = Window(ones, ones, ones, window.pads_begin, window.pads_end, size)
    slide(trace, "pad", "SUM", x, copying, Epilogue().into(y))
    return y


def as_volume(x: Tensor) -> Tensor:
    """A signal or an image with three spatial axes."""
    return x if x.rank == 2 + SPATIAL_AXES else as_volume(x.with_axis(2))
