"""Resize and Upsample."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import Resampling, resize_plan
from opdock_webnn import MLOperand
from opdock_webnn.api.operands import FLOATS
from opdock_webnn.provider.kernels.registry import kernel, lacks
from opdock_webnn.provider.translator import Translator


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
    x = x if attributes["mode"] == "nearest" else b.widened(x)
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
    if any(step.weights is not None and not step.weights.all() for step in steps):
        return False  # it may multiply a neighbour by zero, which spreads a NaN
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
    return reduce(b.add, (_weighted(b, tap, factor) for tap, factor in zip(taps, factors)))


def _weighted(b: Translator, tap: MLOperand, factor: Array) -> MLOperand:
    """A neighbour with no weight is not read, whatever it holds."""
    if not factor.all():
        tap = b.where(b.constant((factor != 0).astype(np.uint8)), tap, b.scalar(0, tap))
    return b.mul(tap, b.constant(factor))
