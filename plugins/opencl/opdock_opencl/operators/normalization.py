"""Softmax and the normalisations."""

import math
from collections.abc import Collection, Sequence

from opdock.plugin import Node
from opdock.toolkit import distinct_axes, normalize_axis
from opdock.toolkit.recording import AS_FLOAT32, Epilogue, Tensor, per_channel
from opdock_opencl.codegen.terms import Snippet
from opdock_opencl.operators import reductions
from opdock_opencl.operators.binary import MULTIPLY
from opdock_opencl.operators.registry import no_extra_outputs, producer
from opdock_opencl.routines.reduce import reduce
from opdock_opencl.routines.rows import Kind, rescale_rows
from opdock_opencl.runtime.trace import Trace

_AFFINE = Snippet("Affine", "x scale bias", "x * scale + bias")
_STANDARDIZED = Snippet(
    "Standardize", "x scale bias mean variance epsilon", "(x - mean) * (scale * rsqrt(variance + epsilon)) + bias"
)
_STANDARDIZED_FROM = Snippet(
    "Standardize",
    "x origin mean variance scale bias epsilon",
    "(x - origin - mean) * (scale * rsqrt(variance + epsilon)) + bias",
)
_OVER_DEVIATION = Snippet(
    "MeanVarianceNormalization", "x origin mean variance epsilon", "(x - origin - mean) / (sqrt(variance) + epsilon)"
)
_OVER_NORM = Snippet("LpNormalization", "x norm", "norm == 0 ? 0 : x / norm")


def _rescaled(
    trace: Trace, kind: Kind, epilogue: Epilogue, x: Tensor, first: int, last: int, epsilon: float = 0.0
) -> Tensor:
    """Over the axes from `first` to `last` together."""
    together = range(normalize_axis(first, x.rank), normalize_axis(last, x.rank) + 1)
    others = [axis for axis in range(x.rank) if axis not in together]
    shape = (*(x.shape[axis] for axis in others), math.prod(x.shape[axis] for axis in together))
    y = trace.empty(x.shape, epilogue.dtype(), [*others, *together])

    def as_rows(tensor: Tensor) -> Tensor:
        return trace.reshaped(tensor.permuted([*others, *together]), shape)

    rescale_rows(trace, kind, as_rows(x), epilogue.into(y).viewed(as_rows), epsilon)
    return y


@producer("Softmax", since=13)
@producer("LogSoftmax", since=13)
def softmax(trace: Trace, epilogue: Epilogue, x: Tensor, *, axis: int, node: Node) -> Tensor:
    return _rescaled(trace, _softmax_kind(node), epilogue, x, axis, axis)


@producer("Softmax", until=12)
@producer("LogSoftmax", until=12)
def softmax_flattened(trace: Trace, epilogue: Epilogue, x: Tensor, *, axis: int, node: Node) -> Tensor:
    return _rescaled(trace, _softmax_kind(node), epilogue, x, axis, -1)


def _softmax_kind(node: Node) -> Kind:
    return "softmax" if node.op_type == "Softmax" else "log_softmax"


@producer("LayerNormalization", where=no_extra_outputs)
def layer_norm(
    trace: Trace, epilogue: Epilogue, x: Tensor, *parameters: Tensor | None, axis: int, epsilon: float
) -> Tensor:
    given = [tensor for tensor in parameters if tensor is not None]
    return _rescaled(
        trace, "layer_norm", epilogue.after(_AFFINE if given[1:] else MULTIPLY, *given), x, axis, -1, epsilon
    )


@producer("RMSNormalization", {"T": AS_FLOAT32, "V": AS_FLOAT32})
def rms_norm(trace: Trace, epilogue: Epilogue, x: Tensor, scale: Tensor, *, axis: int, epsilon: float) -> Tensor:
    return _rescaled(trace, "rms_norm", epilogue.after(MULTIPLY, scale), x, axis, -1, epsilon)


def _has_fixed_statistics(node: Node) -> str | None:
    if node.attributes.get("training_mode") or not node.attributes.get("spatial", 1):
        return "its kernel is for inference with statistics for each channel"
    if any(value.dtype is None or value.dtype.name not in AS_FLOAT32 for value in node.operands):
        return "its kernel takes parameters of float32 or float16"
    return no_extra_outputs(node)


@producer("BatchNormalization", since=7, where=_has_fixed_statistics)
def batch_norm(trace: Trace, epilogue: Epilogue, x: Tensor, *parameters: Tensor, epsilon: float) -> Tensor:
    shaped = (per_channel(values, x.shape[1] if x.rank > 1 else 1, x.rank) for values in parameters)
    return trace.evaluate(epilogue.after(_STANDARDIZED, x, *shaped, Tensor.scalar(epsilon), incoming=False))


@producer("InstanceNormalization")
def instance_norm(trace: Trace, epilogue: Epilogue, x: Tensor, *parameters: Tensor, epsilon: float) -> Tensor:
    axes = reductions.spatial_axes(x)
    shaped = [per_channel(values, x.shape[1], x.rank) for values in parameters]
    operands = x, *_moments(trace, x, axes), *shaped, Tensor.scalar(epsilon)
    return trace.evaluate(epilogue.after(_STANDARDIZED_FROM, *operands, incoming=False))


@producer("GroupNormalization")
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
    moments = map(by_channel, _moments(trace, grouped, range(2, grouped.rank)))
    return trace.evaluate(
        epilogue.after(_STANDARDIZED_FROM, x, *moments, *shaped, Tensor.scalar(epsilon), incoming=False)
    )


@producer("MeanVarianceNormalization", since=9)
def mean_variance_norm(
    trace: Trace, epilogue: Epilogue, x: Tensor, *, axes: Sequence[int], epsilon: float = 1e-9
) -> Tensor:
    moments = _moments(trace, x, distinct_axes(axes, x.rank) or range(x.rank))
    return trace.evaluate(epilogue.after(_OVER_DEVIATION, x, *moments, Tensor.scalar(epsilon), incoming=False))


def _moments(trace: Trace, x: Tensor, axes: Collection[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The first value along the axes, the mean of the distances from that, and the variance.

    Measured so, values far from zero keep their digits, and equal ones are exactly zero.
    """
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    origin = x.restrided(shape, x.strides) if x.size else Tensor.scalar(0).broadcast_to(tuple(shape))
    count = math.prod(x.shape[axis] for axis in axes)
    mean = reduce(trace, "SUM", x, axes, count, [origin])
    return origin, mean, reduce(trace, "SUM", x, axes, count, [origin, mean])


@producer("LpNormalization")
def unit_norm(trace: Trace, epilogue: Epilogue, x: Tensor, *, axis: int, p: int) -> Tensor:
    if p not in (1, 2):
        raise ValueError(f"p is {p}; expected 1 or 2")
    norm = (reductions.sum_of_magnitudes if p == 1 else reductions.length)(trace, x, [normalize_axis(axis, x.rank)])
    return trace.evaluate(epilogue.after(_OVER_NORM, x, norm, incoming=False))
