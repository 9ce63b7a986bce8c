"""Resize and Upsample, one axis at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import resize_plan
from opdock_numpy.arguments import along
from opdock_numpy.nn.interpolation import blendable, saturated
from opdock_numpy.registry import arithmetic


@arithmetic("Resize", since=11)
def resize(
    x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None, **attributes: Any
) -> Array:
    shape, steps = resize_plan(x.shape, attributes, scales, sizes, roi)
    if 0 in shape:
        return np.empty(shape, x.dtype)
    y = x
    for step in steps:
        if step.weights is None:
            y = y.take(step.indices[0], step.axis, mode="clip")
        else:
            y = _blend(blendable(y), step.axis, step.indices, step.weights)
    for step in steps:
        if step.outside is not None:
            y[along(step.axis, step.outside)] = "" if y.dtype == object else attributes["extrapolation_value"]
    return y if y.dtype == x.dtype else saturated(np.rint(y), x.dtype)


@arithmetic("Resize", until=10)
@arithmetic("Upsample", since=9)
def resize_asymmetric(x: Array, scales: Array, *, mode: str) -> Array:
    return resize(x, None, scales, mode=mode)


@arithmetic("Upsample", since=7, until=8)
def upsample_by_attribute(x: Array, *, scales: Sequence[float], mode: str) -> Array:
    return resize_asymmetric(x, np.array(scales, np.float32), mode=mode)


@arithmetic("Upsample", until=6)
def upsample_image(x: Array, *, height_scale: float, width_scale: float, mode: str) -> Array:
    return upsample_by_attribute(x, scales=(1, 1, height_scale, width_scale), mode=mode)


def _blend(x: Array, axis: int, indices: Array, weights: Array) -> Array:
    weights = weights.astype(x.real.dtype)

    def weighted(index: Array, weight: Array) -> Array:
        term = x.take(index, axis, mode="clip") * weight.reshape(-1, *[1] * (x.ndim - 1 - axis))
        term[along(axis, weight == 0)] = 0  # a NaN that is not sampled must not spread
        return term

    terms = map(weighted, indices, weights)
    y = next(terms)
    for term in terms:
        y += term
    return y
