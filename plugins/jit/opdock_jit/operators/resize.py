"""Resize and Upsample."""

from typing import Any

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit import resize_plan
from opdock_jit.operators.registry import SINGLE, operator
from opdock_jit.routines.blend import blend
from opdock_jit.routines.gather import gather
from opdock_jit.runtime.tensor import Tensor
from opdock_jit.runtime.trace import Trace


def _does_not_crop(node: Node) -> str | None:
    crops = node.attributes["coordinate_transformation_mode"] == "tf_crop_and_resize"
    return "its kernel does not crop" if crops else None


@operator("Resize", {"T1": SINGLE}, since=11, where=_does_not_crop)
def resize(
    trace: Trace,
    x: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    **attributes: Any,
) -> Tensor:
    shape, steps = resize_plan(x.shape, attributes, scales, sizes)
    for step in steps:
        if step.weights is None:
            x = gather(trace, x, Tensor.constant(step.indices[0].astype(np.int64)), step.axis)
        else:
            x = blend(trace, x, step.axis, step.indices, step.weights)
    return x if x.shape == shape else trace.empty(shape)


@operator("Resize", until=10)
@operator("Upsample", since=9)
def resize_asymmetric(trace: Trace, x: Tensor, scales: Array, *, mode: str) -> Tensor:
    return resize(trace, x, None, scales, mode=mode)
