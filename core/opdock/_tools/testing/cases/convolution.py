"""Cases of the convolutions."""

import math

import numpy as np

from opdock._tools.testing.cases.draw import Case, Draw, builds, case
from opdock._tools.testing.cases.windows import convolution, small_convolution, window, window_counts


@builds("Conv", sums=True)
def _(draw: Draw) -> Case:
    x, w, attributes = convolution(draw)
    return case(draw.tensor(x), draw.tensor(w), draw.maybe(draw.tensor(w[:1])), **attributes)


@builds("ConvTranspose", sums=True)
def _(draw: Draw) -> Case:
    x, w, attributes = convolution(draw)
    outputs, strides = w[0], attributes["strides"] or [1] * len(w[2:])
    w[:2] = x[1], outputs // attributes["group"]
    if draw.integer(0, 3) == 0 and not attributes["auto_pad"]:
        sizes = [
            (size - 1) * stride + taps - draw.integer(0, taps - 1) for size, stride, taps in zip(x[2:], strides, w[2:])
        ]
        attributes |= {"pads": None, "output_shape": sizes}
    elif not attributes["auto_pad"]:
        attributes["output_padding"] = [draw.integer(0, stride - 1) for stride in strides]
    return case(draw.tensor(x), draw.tensor(w), draw.maybe(draw.tensor([outputs])), kernel_shape=w[2:], **attributes)


@builds("DeformConv", sums=True)
def _(draw: Draw) -> Case:
    x, w, attributes = small_convolution(draw, draw.pick(1, 2, 2, 2, 3))
    groups, output = draw.pick(1, x[1]), window_counts(x[2:], w[2:], attributes)
    taps = groups * math.prod(w[2:])
    offset, mask = draw.uniform([x[0], taps * len(output), *output], -2, 2), draw.tensor([x[0], taps, *output])
    bias = draw.maybe(draw.tensor(w[:1]))
    return case(draw.tensor(x), draw.tensor(w), offset, bias, draw.maybe(mask), offset_group=groups, **attributes)


@builds("Col2Im")
def _(draw: Draw) -> Case:
    size, kernel, attributes = window(draw, draw.integer(2, 3))
    shape = [draw.count(), draw.count() * math.prod(kernel), math.prod(window_counts(size, kernel, attributes))]
    return case(draw.tensor(shape), np.array(size), np.array(kernel), **attributes)


@builds("CausalConvWithState")
def _(draw: Draw) -> Case:
    batch, length, channels, taps = draw.count(), draw.size(6), draw.integer(1, 9), draw.integer(1, 4)
    dilation = draw.option("dilation", 1, 2)
    past = draw.maybe(draw.tensor([batch, channels, (taps - 1) * (dilation or 1)]))
    inputs = (
        draw.tensor([batch, channels, length]),
        draw.tensor([channels, 1, taps]),
        draw.maybe(draw.tensor([channels])),
    )
    return case(*inputs, past, outputs=2, dilation=dilation, activation=draw.pick(None, "silu"))
