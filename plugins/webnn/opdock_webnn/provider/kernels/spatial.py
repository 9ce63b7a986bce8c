"""Convolutions and pools. WebNN's are all in two dimensions, and a line is an image of height 1."""

from collections.abc import Sequence
from typing import Any

from opdock.plugin import Node
from opdock.toolkit import Window, pool_window, sliding_window, transposed_window
from opdock_webnn import MLOperand
from opdock_webnn.api.operators.windows import window_reach
from opdock_webnn.provider.kernels.registry import kernel, lacks
from opdock_webnn.provider.translator import Translator


def _image(b: Translator, x: MLOperand) -> MLOperand:
    if x.rank not in (3, 4):
        raise lacks(f"convolution or pool in {x.rank - 2} dimensions")
    return b.shaped(x, (*x.shape[:2], *_planar(x.shape[2:], 1)))


def _planar(values: Sequence[int], filler: int) -> list[int]:
    return [filler] * (2 - len(values)) + list(values)


def _steps(window: Window, begins: Sequence[int], ends: Sequence[int]) -> dict[str, Any]:
    padding = [side for sides in zip(_planar(begins, 0), _planar(ends, 0)) for side in sides]
    return {"padding": padding, "strides": _planar(window.strides, 1), "dilations": _planar(window.dilations, 1)}


def filter_taps(w: MLOperand, attributes: dict[str, Any]) -> Sequence[int]:
    if tuple(attributes.get("kernel_shape") or w.shape[2:]) != w.shape[2:]:
        raise ValueError(f"kernel_shape is {list(attributes['kernel_shape'])}, but the weights' is {list(w.shape[2:])}")
    return w.shape[2:]


def _restored(b: Translator, y: MLOperand, window: Window) -> MLOperand:
    return b.shaped(y, (*y.shape[:2], *window.output))


@kernel("Conv")
def conv2d(b: Translator, x: MLOperand, w: MLOperand, bias: MLOperand | None = None, **attributes: Any) -> MLOperand:
    image, window = _image(b, x), sliding_window(x.shape[2:], filter_taps(w, attributes), attributes)
    steps = _steps(window, window.pads_begin, window.pads_end)
    return _restored(b, b.conv2d(image, _image(b, w), bias=bias, groups=attributes["group"], **steps), window)


@kernel("ConvTranspose")
def conv_transpose2d(
    b: Translator, x: MLOperand, w: MLOperand, bias: MLOperand | None = None, **attributes: Any
) -> MLOperand:
    image, window = _image(b, x), transposed_window(x.shape[2:], filter_taps(w, attributes), attributes)
    full = window_reach(x.shape[2:], window.strides, window.kernel, window.dilations)
    ends = [reach - begin - length for reach, begin, length in zip(full, window.pads_begin, window.output)]
    extra = [max(-end, 0) for end in ends]
    if any(more >= stride for more, stride in zip(extra, window.strides)):
        raise lacks("output padding as long as the stride")
    steps = _steps(window, window.pads_begin, [max(end, 0) for end in ends])
    options = {"bias": bias, "groups": attributes["group"], "output_padding": _planar(extra, 0), **steps}
    return _restored(b, b.conv_transpose2d(image, _image(b, w), **options), window)


def _is_plain(node: Node) -> str | None:
    if len(node.outputs) > 1:
        return "WebNN's pools give no indices"
    return None if node.attributes.get("p", 2) == 2 else "WebNN has an Lp pool only for p = 2"


@kernel("AveragePool")
@kernel("MaxPool", where=_is_plain)
@kernel("LpPool", since=2, where=_is_plain)
def pool2d(b: Translator, x: MLOperand, *, node: Node, **attributes: Any) -> MLOperand:
    image, window = _image(b, x), pool_window(x.shape[2:], node)
    image = image if node.op_type == "MaxPool" else b.widened(image)
    begins, sizes = window.pads_begin, x.shape[2:]
    if attributes.get("count_include_pad") and any(begins + window.pads_end):
        image = b.pad(image, [0, 0, *_planar(begins, 0)], [0, 0, *_planar(window.pads_end, 0)])
        begins, sizes = (0,) * len(sizes), image.shape[-len(sizes) :]
    # Padding to the end of the last window stands for an overhang, which WebNN defines otherwise.
    reaches = window_reach(window.output, window.strides, window.kernel, window.dilations)
    ends = [max(reach - begin - size, 0) for reach, begin, size in zip(reaches, begins, sizes)]
    pool = {"AveragePool": b.average_pool2d, "MaxPool": b.max_pool2d, "LpPool": b.l2_pool2d}[node.op_type]
    y = pool(image, window_dimensions=_planar(window.kernel, 1), **_steps(window, begins, ends))
    return _restored(b, y, window)
