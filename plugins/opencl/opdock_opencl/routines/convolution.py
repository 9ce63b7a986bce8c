"""Convolution as a product whose rows are the input's patches, read in place."""

import math

import numpy as np

from opdock.toolkit import Window
from opdock.toolkit.recording import Output, Tensor, coincide
from opdock_opencl.routines.product import PLAIN, Coding, Patch, Rows, launch_product
from opdock_opencl.routines.window import SPATIAL_AXES, padded
from opdock_opencl.runtime.trace import Trace


def convolve(trace: Trace, x: Tensor, panels: Tensor, window: Window, output: Output, coding: Coding = PLAIN) -> None:
    """`panels` is [group, panel, depth, column], with the depth running over the taps and within them the channels."""
    (images, channels, *_), groups, columns = x.shape, panels.shape[0], output.shape[1]
    if 0 in output.shape:
        return
    x, channels = padded(trace, x, window), channels // groups
    by_image, by_channel, *by_pixel = x.strides
    steps = [stride * step for stride, step in zip(window.strides, by_pixel)]
    starts = x.restrided((1, groups, images, *window.output), (0, channels * by_channel, by_image, *steps))
    taps = [(count, dilation * step) for count, dilation, step in zip(window.kernel, window.dilations, by_pixel)]
    shape = (images, groups, columns // groups, math.prod(window.output))
    output = output.viewed(lambda view: trace.reshaped(view, shape).permuted((1, 0, 3, 2)).with_axis(0))
    rows = Rows(starts, by_channel, channels, channels)
    if math.prod(window.kernel) > 1:
        rows = _patches(trace, starts, [*taps, (channels, by_channel)])
    launch_product(trace, "conv", rows, panels.with_axis(0), output, coding)


def _patches(trace: Trace, starts: Tensor, axes: list[tuple[int, int]]) -> Rows:
    """`axes` are the sizes and strides of a patch. Only the sizes, which are the weights', go into the table."""
    axes = [(1, 0)] * (SPATIAL_AXES + 1 - len(axes)) + [(int(size), stride) for size, stride in axes]
    places = np.indices([size for size, _ in axes], np.int32).reshape(len(axes), -1).T
    *outer, (run, step) = [(size, stride) for size, stride in axes if size != 1]
    while outer and coincide(outer[-1][1], run * step):
        run *= outer.pop()[0]
    strides = [stride if size > 1 else 0 for size, stride in axes]
    return Rows(starts, step, run, len(places), Patch(trace.table(places), strides, [stride for _, stride in outer]))
