"""MaxPool and AveragePool in one and two dimensions."""

from operator import truediv

import numpy as np

from opdock.plugin import Node
from opdock.toolkit import Window, average_divisors, pool_window
from opdock.toolkit.recording import Epilogue, Tensor
from opdock_jit.operators.images import channels_last, new_image, planar
from opdock_jit.operators.registry import one_output, producer
from opdock_jit.routines.channelwise import Kind, slide
from opdock_jit.runtime.trace import Trace


def _is_planar(node: Node) -> str | None:
    return one_output(node) if len(node.attributes["kernel_shape"]) <= 2 else "its kernel takes one or two dimensions"


@producer("MaxPool", where=_is_planar)
def max_pool(trace: Trace, epilogue: Epilogue, x: Tensor, *, node: Node) -> Tensor:
    return _pool(trace, "max", epilogue, x, pool_window(x.shape[2:], node))


@producer("AveragePool", where=_is_planar)
def average_pool(trace: Trace, epilogue: Epilogue, x: Tensor, *, node: Node) -> Tensor:
    window = pool_window(x.shape[2:], node)
    divisors = average_divisors(x.shape[2:], window, bool(node.attributes.get("count_include_pad"))).astype(np.float32)
    return _pool(trace, "sum", epilogue.after(truediv, Tensor.constant(divisors)), x, window)


def _pool(trace: Trace, kind: Kind, epilogue: Epilogue, x: Tensor, window: Window) -> Tensor:
    y, output = new_image(trace, epilogue, (*x.shape[:2], *window.output))
    slide(trace, kind, channels_last(x), planar(window), output)
    return y
