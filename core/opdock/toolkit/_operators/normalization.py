"""Softmax and the normalisations."""

import math
from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from opdock._ir.geometry import (
    distinct_axes,
    normalize_axis,
)
from opdock._ir.graph import Node
from opdock.toolkit._operators.declare import one_output, producer
from opdock.toolkit._operators.reductions import length, sum_of_magnitudes
from opdock.toolkit._recording.epilogues import Epilogue
from opdock.toolkit._recording.expressions import Element, multiply_add
from opdock.toolkit._recording.images import per_channel, spatial_axes
from opdock.toolkit._recording.tensors import Tensor, widened
from opdock.toolkit._recording.trace import Normalization, Trace
from opdock.toolkit._recording.type_groups import AS_FLOAT32
from opdock.toolkit._recording.weights import Packing, WeightStore

_normalizing = partial(producer, needs=["reduction", "function"])


def _over(
    trace: Trace, kind: Normalization, epilogue: Epilogue, x: Tensor, first: int, last: int, epsilon: float = 0.0
) -> Tensor:
    """Over the axes from `first` to `last` together."""
    together = range(normalize_axis(first, x.rank), normalize_axis(last, x.rank) + 1)
    others = [axis for axis in range(x.rank) if axis not in together]
    shape = (*(x.shape[axis] for axis in others), math.prod(x.shape[axis] for axis in together))
    y = trace.empty(x.shape, epilogue.dtype(), [*others, *together])

    def as_rows(tensor: Tensor) -> Tensor:
        return trace.reshaped(tensor.permuted([*others, *together]), shape)

    trace.normalize(kind, as_rows(x), epilogue.into(y).viewed(as_rows), epsilon)
    return y


@_normalizing("Softmax", since=13)
def softmax(trace: Trace, epilogue: Epilogue, x: Tensor, *, axis: int) -> Tensor:
    return _over(trace, "softmax", epilogue, x, axis, axis)


@_normalizing("Softmax", until=12)
def softmax_flattened(trace: Trace, epilogue: Epilogue, x: Tensor, *, axis: int) -> Tensor:
    return _over(trace, "softmax", epilogue, x, axis, -1)


@_normalizing("LogSoftmax", since=13)
def log_softmax(trace: Trace, epilogue: Epilogue, x: Tensor, *, axis: int) -> Tensor:
    return _over(trace, "log_softmax", epilogue, x, axis, axis)


@_normalizing("LogSoftmax", until=12)
def log_softmax_flattened(trace: Trace, epilogue: Epilogue, x: Tensor, *, axis: int) -> Tensor:
    return _over(trace, "log_softmax", epilogue, x, axis, -1)


@_normalizing("LayerNormalization", where=one_output)
def layer_norm(
    trace: Trace, epilogue: Epilogue, x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int, epsilon: float
) -> Tensor:
    epilogue = epilogue.after(np.multiply, scale) if bias is None else epilogue.after(multiply_add, scale, bias)
    return _over(trace, "layer_norm", epilogue, x, axis, -1, epsilon)


@_normalizing("RMSNormalization", {"T": AS_FLOAT32, "V": AS_FLOAT32}, since=23)
def rms_norm(trace: Trace, epilogue: Epilogue, x: Tensor, scale: Tensor, *, axis: int, epsilon: float) -> Tensor:
    return _over(trace, "rms_norm", epilogue.after(np.multiply, scale), x, axis, -1, epsilon)


def _has_fixed_statistics(node: Node) -> str | None:
    if node.attributes.get("training_mode") or not node.attributes.get("spatial", 1):
        return "its kernel is for inference with statistics for each channel"
    if any(value.dtype is None or value.dtype.name not in AS_FLOAT32 for value in node.operands):
        return "its kernel takes parameters of float32 or float16"
    return one_output(node)


@producer("BatchNormalization", since=7, where=_has_fixed_statistics)
class BatchNorm(Packing):
    _factor: Tensor | None = None

    def __init__(self, *, epsilon: float) -> None:
        self._epsilon = epsilon

    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        scale, variance = node.constant(1), node.constant(4)
        if scale is None or variance is None or scale.shape != variance.shape:
            return ()
        with np.errstate(all="ignore"):
            self._factor = store.constant(_factor(widened(variance), widened(scale), self._epsilon))
        return 1, 4

    def __call__(self, trace: Trace, epilogue: Epilogue, x: Tensor, *parameters: Tensor) -> Tensor:
        scale, bias, mean, variance = parameters
        shaped = partial(per_channel, channels=x.shape[1] if x.rank > 1 else 1, rank=x.rank)
        if self._factor is None:
            factor = trace.mapped(_factor, shaped(variance), shaped(scale), Tensor.scalar(self._epsilon))
        else:
            factor = shaped(self._factor)
        return trace.evaluate(epilogue.after(_affine, x, shaped(mean), factor, shaped(bias), incoming=False))


@_normalizing("InstanceNormalization")
def instance_norm(trace: Trace, epilogue: Epilogue, x: Tensor, *parameters: Tensor, epsilon: float) -> Tensor:
    moments = trace.moments(x, spatial_axes(x))
    return _standardized(trace, epilogue, x, moments, [per_channel(p, x.shape[1], x.rank) for p in parameters], epsilon)


@_normalizing("GroupNormalization")
def group_norm(
    trace: Trace, epilogue: Epilogue, x: Tensor, *parameters: Tensor, epsilon: float, num_groups: int, node: Node
) -> Tensor:
    if x.rank < 2 or num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"the input's channels do not divide into {num_groups} groups")
    images, channels, *space = x.shape
    grouped = trace.reshaped(x, (images, num_groups, channels // num_groups, *space))

    def by_channel(values: Tensor) -> Tensor:
        """From [image, group, 1, ...], or the same without the images."""
        repeated = values.broadcast_to((*values.shape[: -1 - len(space)], grouped.shape[2], *[1] * len(space)))
        return trace.reshaped(repeated, (*values.shape[: -2 - len(space)], channels, *[1] * len(space)))

    if node.version < 21:  # the scale and the bias are for each group
        shaped = [by_channel(per_channel(values, num_groups, grouped.rank)) for values in parameters]
    else:
        shaped = [per_channel(values, channels, x.rank) for values in parameters]
    moments = [by_channel(each) for each in trace.moments(grouped, range(2, grouped.rank))]
    return _standardized(trace, epilogue, x, moments, shaped, epsilon)


@_normalizing("MeanVarianceNormalization", since=9)
def mean_variance_norm(
    trace: Trace, epilogue: Epilogue, x: Tensor, *, axes: Sequence[int], epsilon: float = 1e-9
) -> Tensor:
    moments = trace.moments(x, distinct_axes(axes, x.rank) or range(x.rank))
    return trace.evaluate(epilogue.after(_over_deviation, x, *moments, Tensor.scalar(epsilon), incoming=False))


@_normalizing("LpNormalization")
def unit_norm(trace: Trace, epilogue: Epilogue, x: Tensor, *, axis: int, p: int) -> Tensor:
    if p not in (1, 2):
        raise ValueError(f"p is {p}; expected 1 or 2")
    norm = (sum_of_magnitudes if p == 1 else length)(trace, x, [normalize_axis(axis, x.rank)])
    return trace.evaluate(epilogue.after(_over_norm, x, norm, incoming=False))


def _standardized(
    trace: Trace, epilogue: Epilogue, x: Tensor, moments: Sequence[Tensor], parameters: Sequence[Tensor], epsilon: float
) -> Tensor:
    (centre, rest, variance), (scale, bias) = moments, parameters
    factor = trace.mapped(_factor, variance, scale, Tensor.scalar(epsilon))
    return trace.evaluate(epilogue.after(_affine, rest, factor, bias).after(np.subtract, x, centre, incoming=False))


def _factor(variance: Element, scale: Element, epsilon: Element) -> Element:
    return scale / np.sqrt(variance + epsilon)


def _affine(x: Element, mean: Element, factor: Element, bias: Element) -> Element:
    return multiply_add(x - mean, factor, bias)


def _over_deviation(x: Element, centre: Element, rest: Element, variance: Element, epsilon: Element) -> Element:
    return (x - centre - rest) / (np.sqrt(variance) + epsilon)


def _over_norm(x: Element, norm: Element) -> Element:
    return np.where(np.equal(norm, 0), 0, x / norm)
