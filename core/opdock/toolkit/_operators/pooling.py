"""Pools, and LRN, whose window slides over the channels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from opdock._ir.geometry import (
    Window,
    average_divisors,
    pool_window,
    sliding_window,
)
from opdock._ir.graph import Node
from opdock.toolkit._operators.declare import one_output, operator, producer
from opdock.toolkit._recording.epilogues import Epilogue
from opdock.toolkit._recording.expressions import Element, multiply_add
from opdock.toolkit._recording.images import spatial_axes
from opdock.toolkit._recording.sizes import are_known
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.type_groups import FLOATS


def _pooled(trace: Trace, kind: Literal["sum", "max"], epilogue: Epilogue, x: Tensor, window: Window) -> Tensor:
    y = trace.image((*x.shape[:2], *window.output), epilogue.dtype())
    trace.slide(kind, x, window, epilogue.into(y))
    return y


@producer("MaxPool", needs=["window"], where=one_output)
def max_pool(trace: Trace, epilogue: Epilogue, x: Tensor, *, node: Node) -> Tensor:
    return _pooled(trace, "max", epilogue, x, pool_window(x.shape[2:], node))


@producer("AveragePool", needs=["window"])
def average_pool(trace: Trace, epilogue: Epilogue, x: Tensor, *, count_include_pad: int = 0, node: Node) -> Tensor:
    window = pool_window(x.shape[2:], node)
    counts = _divisors(trace, x.shape[2:], window, bool(count_include_pad))
    return _pooled(trace, "sum", epilogue.after(np.divide, counts), x, window)


@producer("LpPool", needs=["window", "function"])
def norm_pool(trace: Trace, epilogue: Epilogue, x: Tensor, *, p: float, node: Node) -> Tensor:
    terms, window = _powers(trace, x, p), pool_window(x.shape[2:], node)
    return _pooled(trace, "sum", epilogue.after(np.power, Tensor.scalar(1 / p)), terms, window)


@operator("GlobalMaxPool", FLOATS, needs=["reduction"])
def global_max_pool(trace: Trace, x: Tensor) -> Tensor:
    return trace.reduce("max", x, spatial_axes(x))


@operator("GlobalAveragePool", FLOATS, needs=["reduction"])
def global_average_pool(trace: Trace, x: Tensor) -> Tensor:
    return trace.reduce("mean", x, spatial_axes(x))


@operator("GlobalLpPool", needs=["reduction", "function"])
def global_norm_pool(trace: Trace, x: Tensor, *, p: float) -> Tensor:
    return trace.mapped(np.power, trace.reduce("sum", _powers(trace, x, p), spatial_axes(x)), Tensor.scalar(1 / p))


@producer("LRN", needs=["window", "function"])
def local_response(
    trace: Trace, epilogue: Epilogue, x: Tensor, *, alpha: float, beta: float, bias: float, size: int
) -> Tensor:
    window = sliding_window(x.shape[1:2], [size], {"auto_pad": "SAME_UPPER"})
    squares = trace.reshaped(trace.mapped(np.multiply, x, x), (*x.shape[:2], math.prod(x.shape[2:])))
    sums = _pooled(trace, "sum", Epilogue(), squares.transposed(), window).transposed()
    settings = map(Tensor.scalar, (bias, alpha / size, beta))
    return trace.evaluate(epilogue.after(_damped, x, trace.reshaped(sums, x.shape), *settings, incoming=False))


def _divisors(trace: Trace, size: Sequence[int], window: Window, count_include_pad: bool) -> Tensor:
    if are_known(size):
        return trace.table(average_divisors(size, window, count_include_pad).astype(np.float32))
    if count_include_pad:
        size = [length + before + after for length, before, after in zip(size, window.pads_begin, window.pads_end)]
        window = replace(window, pads_begin=(0,) * len(size), pads_end=(0,) * len(size))
    counts = _pooled(trace, "sum", Epilogue(), Tensor.scalar(1).broadcast_to((1, 1, *size)), window)
    return trace.mapped(_at_least_one, counts)


def _at_least_one(count: Element) -> Element:
    return np.maximum(count, 1)


def _powers(trace: Trace, x: Tensor, p: float) -> Tensor:
    """The terms of a p-norm."""
    if not p:
        raise ValueError("p must not be 0")
    return trace.mapped(_power_of_magnitude, x, Tensor.scalar(p))


def _power_of_magnitude(x: Element, p: Element) -> Element:
    return np.power(abs(x), p)


def _damped(x: Element, total: Element, bias: Element, scale: Element, beta: Element) -> Element:
    return x / np.power(multiply_add(total, scale, bias), beta)
