"""Convolutions, pools and Resize. WebNN's are all in two dimensions, and a line is an image of height 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit import Resampling, Window, resize_plan, sliding_window, transposed_window
from opdock_webnn import MLOperand
from opdock_webnn.api.operands import FLOATS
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


def _restored(b: Translator, y: MLOperand, window: Window) -> MLOperand:
    return b.shaped(y, (*y.shape[:2], *window.output))


@kernel("Conv")
def conv2d(b: Translator, x: MLOperand, w: MLOperand, bias: MLOperand | None = None, **attributes: Any) -> MLOperand:
    image, window = _image(b, x), sliding_window(x.shape[2:], w.shape[2:], attributes)
    steps = _steps(window, window.pads_begin, window.pads_end)
    return _restored(b, b.conv2d(image, _image(b, w), bias=bias, groups=attributes["group"], **steps), window)


@kernel("ConvTranspose")
def conv_transpose2d(
    b: Translator, x: MLOperand, w: MLOperand, bias: MLOperand | None = None, **attributes: Any
) -> MLOperand:
    image, window = _image(b, x), transposed_window(x.shape[2:], w.shape[2:], attributes)
    sides = zip(x.shape[2:], window.strides, window.kernel, window.dilations, window.pads_begin, window.output)
    ends = [(size - 1) * step + (taps - 1) * gap + 1 - begin - length for size, step, taps, gap, begin, length in sides]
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
    image, window = _image(b, x), sliding_window(x.shape[2:], attributes["kernel_shape"], attributes)
    begins, sizes = window.pads_begin, x.shape[2:]
    # Zeros add nothing to an Lp pool, whose own padding Chromium gets wrong where it is "same".
    if (attributes.get("count_include_pad") or node.op_type == "LpPool") and any(begins + window.pads_end):
        image = b.pad(image, [0, 0, *_planar(begins, 0)], [0, 0, *_planar(window.pads_end, 0)])
        begins, sizes = (0,) * len(sizes), image.shape[-len(sizes) :]
    # Padding to the end of the last window stands for ceil_mode, which WebNN defines otherwise.
    sides = zip(window.output, window.strides, window.kernel, window.dilations, begins, sizes)
    ends = [
        max((count - 1) * step + (taps - 1) * gap + 1 - begin - size, 0)
        for count, step, taps, gap, begin, size in sides
    ]
    pool = {"AveragePool": b.average_pool2d, "MaxPool": b.max_pool2d, "LpPool": b.l2_pool2d}[node.op_type]
    return _restored(
        b, pool(image, window_dimensions=_planar(window.kernel, 1), **_steps(window, begins, ends)), window
    )


@kernel("Resize", "T1", since=11)
def resize(
    b: Translator,
    x: MLOperand,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    **attributes: Any,
) -> MLOperand:
    """resample2d where it reads the same positions, and otherwise gathers."""
    if attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise lacks("resizing that crops")
    if attributes["mode"] != "nearest" and x.data_type not in FLOATS:
        raise lacks("interpolation of integers as ONNX rounds it")
    shape, steps = resize_plan(x.shape, attributes, scales, sizes)
    if 0 in shape:
        raise lacks("empty tensors")
    if x.rank == 4 and x.data_type in FLOATS and _is_centred(steps, x.shape, shape, attributes["mode"]):
        return b.resample2d(x, mode="linear" if attributes["mode"] == "linear" else "nearest-neighbor", sizes=shape[2:])
    for step in steps:
        taps = [b.gather(x, b.indices(positions), axis=step.axis) for positions in step.indices]
        x = taps[0] if step.weights is None else _blend(b, taps, step.weights, step.axis)
    return x


@kernel("Resize", until=10)
@kernel("Upsample", since=7, host_inputs=[1])
def resize_by_scales(
    b: Translator, x: MLOperand, given: Array | None = None, *, mode: str, scales: Sequence[float] = ()
) -> MLOperand:
    return resize(b, x, None, np.array(scales, np.float32) if given is None else given, mode=mode)


def _is_centred(steps: Sequence[Resampling], source: Sequence[int], shape: Sequence[int], mode: str) -> bool:
    """Whether resample2d does the same. The standard breaks a tie downwards and Chromium upwards, so none may arise."""
    if mode not in ("nearest", "linear") or shape[:2] != source[:2]:
        return False
    for rounding in "round_prefer_floor", "round_prefer_ceil":
        attributes = {"mode": mode, "coordinate_transformation_mode": "half_pixel", "nearest_mode": rounding}
        _, centred = resize_plan(source, attributes, None, np.array(shape))
        if len(steps) != len(centred) or not all(map(_reads_alike, steps, centred)):
            return False
    return True


def _reads_alike(one: Resampling, other: Resampling) -> bool:
    if one.axis != other.axis or not np.array_equal(one.indices, other.indices):
        return False
    return one.weights is None or other.weights is None or np.allclose(one.weights, other.weights, rtol=0, atol=1e-9)


def _blend(b: Translator, taps: Sequence[MLOperand], weights: Array, axis: int) -> MLOperand:
    factors = weights.astype(taps[0].data_type).reshape(*weights.shape, *[1] * (taps[0].rank - 1 - axis))
    total, *terms = (b.mul(tap, b.constant(factor)) for tap, factor in zip(taps, factors))
    for term in terms:
        total = b.add(total, term)
    return total
