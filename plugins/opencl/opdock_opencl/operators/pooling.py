"""Pools with a sliding window, and LRN, whose window slides over the channels."""

import math

import numpy as np

from opdock.plugin import Node
from opdock.toolkit import average_divisors, pool_window, sliding_window
from opdock.toolkit.recording import Epilogue, Tensor
from opdock_opencl.codegen.terms import Snippet
from opdock_opencl.operators.binary import DIVIDE
from opdock_opencl.operators.reductions import ROOT, SQUARE, powers
from opdock_opencl.operators.registry import no_extra_outputs, producer
from opdock_opencl.routines.window import SPATIAL_AXES, slide
from opdock_opencl.runtime.trace import Trace

_DAMPED = Snippet("LRN", "x sum bias scale beta", "x / pow(bias + scale * sum, beta)")


def _is_sliding(node: Node) -> str | None:
    few = len(node.attributes.get("kernel_shape", ())) in range(1, SPATIAL_AXES + 1)
    return no_extra_outputs(node) if few else "its kernel takes one to three dimensions"


@producer("MaxPool", where=_is_sliding)
def max_pool(trace: Trace, epilogue: Epilogue, x: Tensor, *, node: Node) -> Tensor:
    return slide(trace, "pool", "GREATER", epilogue, x, pool_window(x.shape[2:], node))


@producer("AveragePool", where=_is_sliding)
def average_pool(trace: Trace, epilogue: Epilogue, x: Tensor, *, count_include_pad: int = 0, node: Node) -> Tensor:
    window = pool_window(x.shape[2:], node)
    counts = Tensor.constant(average_divisors(x.shape[2:], window, bool(count_include_pad)).astype(np.float32))
    return slide(trace, "pool", "SUM", epilogue.after(DIVIDE, counts), x, window)


@producer("LpPool", where=_is_sliding)
def norm_pool(trace: Trace, epilogue: Epilogue, x: Tensor, *, p: float, node: Node) -> Tensor:
    window = pool_window(x.shape[2:], node)
    return slide(trace, "pool", "SUM", epilogue.after(ROOT, Tensor.scalar(p)), powers(trace, x, p), window)


@producer("LRN")
def local_response(
    trace: Trace, epilogue: Epilogue, x: Tensor, *, alpha: float, beta: float, bias: float, size: int
) -> Tensor:
    window = sliding_window(x.shape[1:2], [size], {"auto_pad": "SAME_UPPER"})
    squares = trace.reshaped(trace.mapped(SQUARE, x), (*x.shape[:2], math.prod(x.shape[2:])))
    sums = slide(trace, "pool", "SUM", Epilogue(), squares.transposed(), window).transposed()
    settings = map(Tensor.scalar, (bias, alpha / size, beta))
    return trace.evaluate(epilogue.after(_DAMPED, x, trace.reshaped(sums, x.shape), *settings, incoming=False))
