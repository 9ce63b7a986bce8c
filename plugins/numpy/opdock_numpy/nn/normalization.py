"""Normalisation. The mean is always subtracted before squaring, so a large offset costs no accuracy."""

import math
from collections.abc import Sequence

import numpy as np

from opdock.plugin import Array, Node, dtype_from_onnx
from opdock.toolkit import distinct_axes, normalize_axis, sliding_window
from opdock_numpy.nn.windows import patches
from opdock_numpy.registry import arithmetic

_FLOAT = 1


@arithmetic("LayerNormalization")
def layer_normalization(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int = -1, epsilon: float, stash_type: int = _FLOAT
) -> tuple[Array, Array, Array]:
    """Returns the result, the mean and the inverse of the standard deviation."""
    y, mean, inverse = _standardize(_stashed(x, stash_type), normalize_axis(axis, x.ndim), epsilon)
    y *= scale
    if bias is not None:
        y += bias
    return y, mean, inverse


@arithmetic("RMSNormalization")
def rms_normalization(x: Array, scale: Array, *, axis: int = -1, epsilon: float, stash_type: int = _FLOAT) -> Array:
    x = _stashed(x, stash_type)
    y = (x * _inverse_rms(x, normalize_axis(axis, x.ndim), epsilon)).astype(scale.dtype, copy=False)
    y *= scale
    return y


@arithmetic("InstanceNormalization")
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    return _scale_channels(_standardize(x, 2, epsilon)[0], scale, bias)


@arithmetic("GroupNormalization", since=21)
def group_normalization(
    x: Array, scale: Array, bias: Array, *, epsilon: float, num_groups: int, stash_type: int = _FLOAT
) -> Array:
    y = _standardize(_stashed(_grouped(x, num_groups), stash_type), 2, epsilon)[0]
    return _scale_channels(y.reshape(x.shape), scale, bias)


@arithmetic("GroupNormalization", until=20)
def group_normalization_by_group(x: Array, scale: Array, bias: Array, *, epsilon: float, num_groups: int) -> Array:
    """Before opset 21, the scale and the bias have one value for each group."""
    return instance_normalization(_grouped(x, num_groups), scale, bias, epsilon=epsilon).reshape(x.shape)


@arithmetic("MeanVarianceNormalization")
def mean_variance_normalization(x: Array, *, axes: Sequence[int], epsilon: float = 1e-9) -> Array:
    chosen = distinct_axes(axes, x.ndim) or None
    if not x.size:
        return x
    centered = x - x.mean(chosen, keepdims=True)
    return centered / (np.sqrt(np.square(centered).mean(chosen, keepdims=True)) + epsilon)


@arithmetic("LpNormalization")
def lp_normalization(x: Array, *, axis: int, p: int) -> Array:
    if p not in (1, 2):
        raise ValueError(f"p is {p}; expected 1 or 2")
    norm = np.linalg.norm(x, p, normalize_axis(axis, x.ndim), keepdims=True)
    return np.divide(x, norm, out=np.zeros_like(x), where=norm != 0)


@arithmetic("LRN")
def local_response_normalization(x: Array, *, alpha: float, beta: float, bias: float, size: int) -> Array:
    window = sliding_window(x.shape[1:2], [size], {"auto_pad": "SAME_UPPER"})
    sums = patches(np.square(x), window, trailing=x.ndim - 2).sum(1)
    return x / (bias + alpha / size * sums) ** beta


@arithmetic("BatchNormalization", since=14)
def batch_normalization(
    x: Array, scale: Array, bias: Array, mean: Array, var: Array, *, epsilon: float, momentum: float, training_mode: int
) -> Array | tuple[Array, ...]:
    if training_mode:
        return _train(x, scale, bias, mean, var, epsilon, momentum)
    return _infer(x, scale, bias, mean, var, epsilon)


@arithmetic("BatchNormalization", until=13)
def batch_normalization_by_outputs(
    x: Array, scale: Array, bias: Array, mean: Array, var: Array, *, epsilon: float, momentum: float, node: Node
) -> Array | tuple[Array, ...]:
    """Before opset 14, asking for the statistics means training. With `spatial=0`, they have more axes."""
    training = any(node.outputs[1:])
    return batch_normalization(x, scale, bias, mean, var, epsilon=epsilon, momentum=momentum, training_mode=training)


def _inverse_rms(x: Array, axis: int, epsilon: float) -> Array:
    """One over the root of the mean square, over `axis` and all later axes, which are kept."""
    rows = _rows(x, axis)
    return _kept(1 / np.sqrt(np.vecdot(rows, rows) / rows.shape[1] + epsilon), x, axis)


def _standardize(x: Array, axis: int, epsilon: float) -> tuple[Array, Array, Array]:
    rows = _rows(x, axis)
    mean = _kept(rows.sum(1) / rows.shape[1], x, axis)
    y = rows.reshape(x.shape) - mean
    inverse = _inverse_rms(y, axis, epsilon)
    y *= inverse
    return y, mean, inverse


def _rows(x: Array, axis: int) -> Array:
    return np.ascontiguousarray(x).reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _kept(statistic: Array, x: Array, axis: int) -> Array:
    return statistic.reshape(x.shape[:axis] + (1,) * (x.ndim - axis))


def _stashed(x: Array, stash_type: int) -> Array:
    """`stash_type` can raise the precision of the statistics. It never lowers it."""
    return x.astype(np.float64, copy=False) if dtype_from_onnx(stash_type) == np.float64 else x


def _grouped(x: Array, groups: int) -> Array:
    if x.ndim < 2 or groups < 1 or x.shape[1] % groups:
        raise ValueError(f"the channels cannot be split into {groups} groups")
    return x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)


def _by_channel(values: Array, x: Array) -> Array:
    """`values`, lined up with the axes of `x` from the second on."""
    expected = x.shape[1 : 1 + max(values.ndim, 1)] or (1,)
    if values.shape != expected:
        raise ValueError(f"a parameter has the shape {list(values.shape)}, but the channels need {list(expected)}")
    return values.reshape(values.shape + (1,) * (x.ndim - 1 - values.ndim))


def _scale_channels(y: Array, scale: Array, bias: Array) -> Array:
    y *= _by_channel(scale, y)
    y += _by_channel(bias, y)
    return y


def _infer(x: Array, scale: Array, bias: Array, mean: Array, var: Array, epsilon: float) -> Array:
    return _scale_channels(x - _by_channel(mean, x), scale / np.sqrt(var + epsilon), bias)


def _train(
    x: Array, scale: Array, bias: Array, mean: Array, var: Array, epsilon: float, momentum: float
) -> tuple[Array, ...]:
    axes = (0, *range(1 + mean.ndim, x.ndim))
    count = math.prod(x.shape[axis] for axis in axes)
    batch_mean = np.atleast_1d(x.sum(axes) / count)
    batch_var = np.atleast_1d(np.square(x - _by_channel(batch_mean, x)).sum(axes) / count)
    running = (old * momentum + new * (1 - momentum) for old, new in ((mean, batch_mean), (var, batch_var)))
    return _infer(x, scale, bias, batch_mean, batch_var, epsilon), *running, batch_mean, batch_var
