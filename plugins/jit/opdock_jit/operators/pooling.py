"""MaxPool and AveragePool in one and two dimensions."""

import operator as python
from functools import reduce
from typing import Any

import numpy as np

from opdock.plugin import Node
from opdock.toolkit import Window, sliding_window
from opdock_jit.operators.images import channels_last, new_image, planar
from opdock_jit.operators.registry import one_output, producer
from opdock_jit.routines.channelwise import Kind, slide
from opdock_jit.routines.formula import Tail
from opdock_jit.runtime.tensor import Tensor
from opdock_jit.runtime.trace import Trace


def _is_planar(node: Node) -> str | None:
    return one_output(node) if len(node.attributes["kernel_shape"]) <= 2 else "its kernel takes one or two dimensions"


@producer("MaxPool", where=_is_planar)
def max_pool(trace: Trace, tail: Tail, x: Tensor, **attributes: Any) -> Tensor:
    return _pool(trace, "max", tail, x, sliding_window(x.shape[2:], attributes["kernel_shape"], attributes))


@producer("AveragePool", where=_is_planar)
def average_pool(trace: Trace, tail: Tail, x: Tensor, **attributes: Any) -> Tensor:
    window = sliding_window(x.shape[2:], attributes["kernel_shape"], attributes)
    counts = []
    for axis, size in enumerate(x.shape[2:]):
        before, after = window.pads_begin[axis], window.pads_end[axis]
        low, high = (-before, size + after) if attributes.get("count_include_pad") else (0, size)
        starts, dilation = np.arange(window.output[axis]) * window.strides[axis] - before, window.dilations[axis]
        first, last = (np.clip(-((starts - bound) // dilation), 0, window.kernel[axis]) for bound in (low, high))
        counts.append((last - first).astype(np.float32))
    return _pool(
        trace, "sum", tail.after(python.truediv, Tensor.constant(reduce(np.multiply.outer, counts))), x, window
    )


def _pool(trace: Trace, kind: Kind, tail: Tail, x: Tensor, window: Window) -> Tensor:
    y, output = new_image(trace, tail, (*x.shape[:2], *window.output))
    slide(trace, kind, channels_last(x), planar(window), output)
    return y
