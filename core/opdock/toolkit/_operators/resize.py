"""Resize and Upsample."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock._ir.graph import Node
from opdock._ir.types import Array
from opdock.toolkit._operators.declare import moving
from opdock.toolkit._operators.resize_formulas import resampled, scaled_axes
from opdock.toolkit._recording.size_arrays import plain
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._resampling import resize_plan


def _can_sample(node: Node) -> str | None:
    if node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return "its kernel does not crop"
    if node.attributes["mode"] != "nearest" and node.operands[0].dtype not in (np.float32, np.float16):
        return "its kernel interpolates only float32 and float16"
    return None


@moving("Resize", "T1", since=11, where=_can_sample)
def resize(
    trace: Trace,
    x: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    **attributes: Any,
) -> Tensor:
    if (axes := scaled_axes(x.shape, attributes, scales, sizes)) is not None:
        for axis in axes:
            x = resampled(trace, x, axis, attributes)
        return x
    shape, steps = resize_plan(list(map(int, x.shape)), attributes, plain(scales), plain(sizes))
    for step in steps:
        indices = trace.table(step.indices.astype(np.int64))
        if step.weights is None:
            x = trace.gather(x, indices.at(0, 0), step.axis)
        else:
            x = trace.interpolate(x, step.axis, indices, trace.table(step.weights.astype(np.float32)))
    return x if x.shape == shape else trace.empty(shape, x.dtype)


@moving("Resize", until=10, where=_can_sample)
@moving("Upsample", since=9, where=_can_sample)
def resize_asymmetric(trace: Trace, x: Tensor, scales: Array, *, mode: str) -> Tensor:
    return resize(trace, x, None, scales, mode=mode)


@moving("Upsample", since=7, until=8, where=_can_sample)
def upsample_by_attribute(trace: Trace, x: Tensor, *, scales: Sequence[float], mode: str) -> Tensor:
    return resize(trace, x, None, np.array(scales, np.float32), mode=mode)
