"""Convolutions, pools and resampling. ONNX has channels first, and pads [top, left, bottom, right]."""

from typing import Any

from opdock.plugin import Value
from opdock_webnn.api.operands import MLOperand, Sizes
from opdock_webnn.api.operators.windows import image_size, window_reach
from opdock_webnn.lowering.emitter import Emitter, lowers

_POOLS = {"average_pool2d": "AveragePool", "l2_pool2d": "LpPool", "max_pool2d": "MaxPool"}


@lowers("conv2d", "conv_transpose2d")
def convolution(
    g: Emitter,
    input: MLOperand,
    filter: MLOperand,
    padding: Sizes,
    strides: Sizes,
    dilations: Sizes,
    groups: int,
    input_layout: str,
    filter_layout: str,
    bias: MLOperand | None,
    **sized_by_result: Any,
) -> Value:
    x, begins, ends = g.permuted(input, input_layout, "nchw"), padding[0::2], padding[1::2]
    attributes = {"pads": (*begins, *ends), "strides": strides, "dilations": dilations, "group": groups}
    if g.name == "conv2d":
        y = g("Conv", x, g.permuted(filter, filter_layout, "oihw"), bias, **attributes)
    else:
        full = window_reach(image_size(input, input_layout), strides, image_size(filter, filter_layout), dilations)
        sides = zip(image_size(g.result, input_layout), begins, ends, full)
        extra = tuple(length + begin + end - reach for length, begin, end, reach in sides)
        y = g("ConvTranspose", x, g.permuted(filter, filter_layout, "iohw"), bias, output_padding=extra, **attributes)
    return g.permuted(y, "nchw", input_layout)


@lowers(*_POOLS)
def pool(
    g: Emitter,
    input: MLOperand,
    window_dimensions: Sizes | None,
    padding: Sizes,
    strides: Sizes,
    dilations: Sizes,
    layout: str,
    **sized_by_result: Any,
) -> Value:
    """Rounding up becomes more padding, because ONNX's own drops a window that starts in the padding."""
    size, begins = image_size(input, layout), padding[0::2]
    taps = window_dimensions or size
    reaches = window_reach(image_size(g.result, layout), strides, taps, dilations)
    ends = (max(reach - begin - length, 0) for reach, begin, length in zip(reaches, begins, size))
    x = g.permuted(input, layout, "nchw")
    y = g(_POOLS[g.name], x, kernel_shape=taps, pads=(*begins, *ends), strides=strides, dilations=dilations)
    return g.permuted(y, "nchw", layout)


@lowers("resample2d")
def resample(g: Emitter, input: MLOperand, mode: str, **sized_by_result: Any) -> Value:
    return g("Resize", input, None, None, g.result.shape, mode="linear" if mode == "linear" else "nearest")
