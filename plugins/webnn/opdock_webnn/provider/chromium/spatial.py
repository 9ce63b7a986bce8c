"""Pools and transposed convolutions that Chromium lacks or gets wrong. The kernels use only the layout "nchw"."""

import math
from functools import reduce
from typing import Any

from opdock.toolkit import average_divisors, sliding_window
from opdock_webnn import MLOperand
from opdock_webnn.api.litert import pads_implicitly
from opdock_webnn.api.operands import Sizes
from opdock_webnn.api.operators.windows import window_reach
from opdock_webnn.provider.chromium.rewriting import rewrites
from opdock_webnn.provider.translator import Translator


@rewrites("average_pool2d", "l2_pool2d", "max_pool2d")
def pool(
    b: Translator,
    method: str,
    input: MLOperand,
    window_dimensions: Sizes,
    padding: Sizes,
    strides: Sizes,
    dilations: Sizes,
    **defaults: Any,
) -> MLOperand | None:
    """It has no dilations, counts padding in an average, and misplaces "same" padding in an L2 pool."""
    is_dilated, begins, ends = max(dilations) > 1, padding[0::2], padding[1::2]
    if not is_dilated and (method == "max_pool2d" or not any(padding)):
        return None
    steps = {"pads": begins + ends, "strides": strides, "dilations": dilations}
    window = sliding_window(input.shape[2:], window_dimensions, steps)
    x = b.pad(input, (0, 0, *begins), (0, 0, *ends), value=-math.inf if method == "max_pool2d" else 0)
    if is_dilated:
        x, combine = b.mul(x, x) if method == "l2_pool2d" else x, b.max if method == "max_pool2d" else b.add
        for axis, (taps, stride, dilation, count) in enumerate(
            zip(window.kernel, strides, dilations, window.output), 2
        ):
            starts = range(0, taps * dilation, dilation)
            x = reduce(combine, [b.cut(x, {axis: range(at, at + count * stride, stride)}) for at in starts])
        y, divided_by = b.sqrt(x) if method == "l2_pool2d" else x, 1
    else:
        y, divided_by = (
            getattr(b, method)(x, window_dimensions=window.kernel, strides=strides),
            math.prod(window.kernel),
        )
    if method != "average_pool2d":
        return y
    return b.mul(y, b.constant((divided_by / average_divisors(input.shape[2:], window, False)).astype(y.data_type)))


@rewrites("conv_transpose2d")
def conv_transpose(
    b: Translator,
    _: str,
    input: MLOperand,
    filter: MLOperand,
    padding: Sizes,
    strides: Sizes,
    dilations: Sizes,
    output_padding: Sizes,
    groups: int,
    bias: MLOperand | None,
    **defaults: Any,
) -> MLOperand | None:
    """It has no dilations or groups, and pads only as "valid" or "same" would."""
    taps, full = filter.shape[2:], window_reach(input.shape[2:], strides, filter.shape[2:], dilations)
    sides = zip(padding[0::2], padding[1::2], full, output_padding)
    kept = [range(begin, length + extra - end) for begin, end, length, extra in sides]
    if max(*dilations, groups) == 1:
        if pads_implicitly(padding, list(map(len, kept)), taps, strides):
            return None
        whole = b.conv_transpose2d(input, filter, strides=strides, output_padding=output_padding, bias=bias)
    else:
        margins = [(count - 1) * dilation for count, dilation in zip(taps, dilations)]

        around = [side for margin, extra in zip(margins, output_padding) for side in (margin, margin + extra)]
        spaced, flipped = _spaced(b, input, strides), _flipped(b, filter, groups)
        whole = b.conv2d(spaced, flipped, padding=around, dilations=dilations, groups=groups, bias=bias)
    return b.cut(whole, dict(enumerate(kept, 2)))


def _spaced(b: Translator, x: MLOperand, strides: Sizes) -> MLOperand:
    """With zeros between the pixels, so that neighbours are a stride apart."""
    if max(strides) == 1:
        return x
    (images, channels, height, width), (down, across) = x.shape, strides
    cells = b.pad(b.reshape(x, (images * channels, height, 1, width, 1)), [0] * 5, [0, 0, down - 1, 0, across - 1])
    spaced = b.reshape(cells, (images, channels, height * down, width * across))
    return b.cut(spaced, {2: range((height - 1) * down + 1), 3: range((width - 1) * across + 1)})


def _flipped(b: Translator, filter: MLOperand, groups: int) -> MLOperand:
    """The filter of the ordinary convolution that does the same."""
    taken, given, height, width = filter.shape
    by_group = b.reverse(b.reshape(filter, (groups, taken // groups, given, height * width)), axes=[3])
    return b.reshape(b.transpose(by_group, permutation=(0, 2, 1, 3)), (groups * given, taken // groups, height, width))
