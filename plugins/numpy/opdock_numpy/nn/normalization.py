"""Normalisation. The mean is always subtracted before squaring, so a large offset costs no accuracy."""

import math
from collections.abc import Sequence

import numpy as np

from opdock.plugin import Array, Node, dtype_from_onnx
from opdock.toolkit import distinct_axes, normalize_axis, sliding_window
from opdock_numpy.nn.windows import patches
from opdock_numpy.registry import arithmetic
from opdock_numpy.sums import average, product, total

_FLOAT = 1
_FAR = 16
"""A mean of more standard deviations than this has a rounding error that shows in the normalised values."""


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
    x, axis = _stashed(x, stash_type), normalize_axis(axis, x.ndim)
    inverse = _kept(1 / np.sqrt(_mean_square(_rows(x, axis)) + epsilon), x, axis)
    y = (x * inverse).astype(scale.dtype, copy=False)
    y *= scale
    return y


@arithmetic("InstanceNormalization")
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    if x.ndim < 2:
        raise ValueError("the input needs a batch axis and a channel axis")
    if scale.ndim != 1 or bias.ndim != 1:
        raise ValueError("the scale and the bias must be vectors")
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


@arithmetic("MeanVarianceNormalization", since=9)
def mean_variance_normalization(x: Array, *, axes: Sequence[int], epsilon: float = 1e-9) -> Array:
    chosen = distinct_axes(axes, x.ndim) or tuple(range(x.ndim))
    last = range(-len(chosen), 0)
    centered, _, variance = _centered(np.moveaxis(x, chosen, last), x.ndim - len(chosen))
    return np.moveaxis(centered / (np.sqrt(variance) + epsilon), last, chosen)


@arithmetic("LpNormalization")
def lp_normalization(x: Array, *, axis: int, p: int) -> Array:
    if p not in (1, 2):
        raise ValueError(f"p is {p}; expected 1 or 2")
    axes = [normalize_axis(axis, x.ndim)]
    norm = total(np.abs(x), axes) if p == 1 else np.sqrt(total(np.square(x), axes))
    return np.divide(x, norm, out=np.zeros_like(x), where=norm != 0)


@arithmetic("LRN")
def local_response_normalization(x: Array, *, alpha: float, beta: float, bias: float, size: int) -> Array:
    window = sliding_window(x.shape[1:2], [size], {"auto_pad": "SAME_UPPER"})
    sums = total(patches(np.square(x), window, trailing=x.ndim - 2), [1])[:, 0]
    return x / (bias + alpha / size * sums) ** beta


@arithmetic("BatchNormalization", since=14)
def batch_normalization(
    x: Array, scale: Array, bias: Array, mean: Array, var: Array, *, epsilon: float, momentum: float, training_mode: int
) -> Array | tuple[Array, ...]:
    if not scale.shape == bias.shape == mean.shape == var.shape:
        raise ValueError("the scale, the bias, the mean and the variance must have one shape")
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


def _mean_square(rows: Array) -> Array:
    return product(rows[:, None], rows[:, :, None])[:, 0] / rows.shape[1]


def _centered(x: Array, axis: int) -> tuple[Array, Array, Array]:
    """`x` less its mean, that mean and the variance, over `axis` and all later axes, which are kept."""
    rows = _rows(x, axis)
    mean = average(rows, [1])
    y = rows - mean
    variance = _mean_square(y)
    is_far = ~((np.abs(mean) <= _FAR * np.sqrt(variance)) & (variance < np.inf))[:, 0]
    if is_far.any():
        far = rows[is_far].astype(np.float64)
        first = np.nan_to_num(far[:, :1], posinf=0, neginf=0) if far.size else 0
        far -= first  # exact, so that equal values give zeros
        rest = average(far, [1])
        far -= rest
        y[is_far], mean[is_far], variance[is_far] = far, first + rest, _mean_square(far)
    return y.reshape(x.shape), _kept(mean, x, axis), _kept(variance, x, axis)


def _standardize(x: Array, axis: int, epsilon: float) -> tuple[Array, Array, Array]:
    y, mean, variance = _centered(x, axis)
    inverse = 1 / np.sqrt(variance + epsilon)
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
    channels = min(mean.ndim, x.ndim - 1)
    y, *moments = _centered(np.moveaxis(x, 0, channels), channels)
    batch_mean, batch_var = (each.reshape(x.shape[1 : 1 + channels] or 1) for each in moments)
    running = (old * momentum + new * (1 - momentum) for old, new in ((mean, batch_mean), (var, batch_var)))
    y = _scale_channels(np.moveaxis(y, channels, 0), scale / np.sqrt(batch_var + epsilon), bias)
    return y, *running, batch_mean, batch_var
