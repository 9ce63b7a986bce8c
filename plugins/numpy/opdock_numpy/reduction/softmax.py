"""Softmax and its relatives."""

from collections.abc import Callable

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import normalize_axis
from opdock_numpy import special
from opdock_numpy.registry import arithmetic
from opdock_numpy.sums import total
from opdock_numpy.tensor.shape import flatten


def _normalization(op_type: str) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Declare all versions. Before opset 13, every axis from `axis` on is normalised together."""

    def declare(function: Callable[..., Array]) -> Callable[..., Array]:
        def flattened(x: Array, *, axis: int) -> Array:
            return function(flatten(x, axis=normalize_axis(axis, x.ndim)), axis=1).reshape(x.shape)

        flattened.__name__ = f"{function.__name__}_flattened"
        arithmetic(op_type, until=12)(flattened)
        return arithmetic(op_type, since=13)(function)

    return declare


_normalization("Softmax")(special.softmax)


@_normalization("LogSoftmax")
def log_softmax(x: Array, *, axis: int) -> Array:
    """The peaks' terms of 1 stay out of the sum, where they would swallow the small ones."""
    shifted = x - x.max(normalize_axis(axis, x.ndim), keepdims=True, initial=-np.inf)
    is_peak = shifted == 0
    weights = np.exp(shifted)
    weights -= is_peak
    shifted -= np.log1p(total(weights, [axis]) + (is_peak.sum(axis, keepdims=True) - 1).astype(x.dtype))
    return shifted


@_normalization("Hardmax")
def hardmax(x: Array, *, axis: int) -> Array:
    axis, result = normalize_axis(axis, x.ndim), np.zeros_like(x)
    if x.size:
        np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result
