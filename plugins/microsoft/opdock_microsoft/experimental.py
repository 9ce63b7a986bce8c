"""The experiments of ONNX's first opsets. Early converters wrote them, and onnxruntime still runs them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from opdock.plugin import Value
from opdock_microsoft.body import Body
from opdock_microsoft.declaration import operator
from opdock_microsoft.type_groups import IEEE_FLOATS, ORIGINAL_TYPES

_on_floats = partial(operator, inputs="input: T", outputs="output: T", domain="", T=IEEE_FLOATS)


@_on_floats("Affine", widen=True)
def affine(g: Body, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return g.Add(g.Mul(x, alpha), beta)


@_on_floats("Scale", widen=True)
def scaled(g: Body, x: Value, *, scale: float = 1.0) -> Value:
    return g.Mul(x, scale)


@_on_floats("ImageScaler", widen=True)
def image_scaler(g: Body, x: Value, *, scale: float = 1.0, bias: Sequence[float] | None = None) -> Value:
    return g.plus(g.Mul(x, scale), g.Unsqueeze(g.real(np.array(bias, np.float32)), [1, 2]) if bias else None)


@_on_floats("ParametricSoftplus", widen=True)
def parametric_softplus(g: Body, x: Value, *, alpha: float | None = None, beta: float | None = None) -> Value:
    return between_factors(g, "ParametricSoftplus", x, alpha, beta)


@_on_floats("ScaledTanh", widen=True)
def scaled_tanh(g: Body, x: Value, *, alpha: float | None = None, beta: float | None = None) -> Value:
    return between_factors(g, "ScaledTanh", x, alpha, beta)


def between_factors(g: Body, activation: str, x: Value, alpha: float | None, beta: float | None) -> Value:
    """ParametricSoftplus or ScaledTanh: `alpha` times the plain function of `beta` times `x`."""
    if alpha is None or beta is None:
        raise ValueError(f"{activation} needs an alpha and a beta")
    return g.Mul((g.Tanh if activation == "ScaledTanh" else g.Softplus)(g.Mul(x, beta)), alpha)


@_on_floats("ThresholdedRelu")
def thresholded_relu(g: Body, x: Value, *, alpha: float = 1.0) -> Value:
    return g.ThresholdedRelu(x, alpha=alpha)


@_on_floats("MeanVarianceNormalization", widen=True)
def mean_variance_normalization(g: Body, x: Value, *, across_channels: int = 0, normalize_variance: int = 1) -> Value:
    """The statistics are those of the whole batch. Only an image's four axes count, as in onnxruntime."""
    axes = [axis for axis in range(min(x.rank or 4, 4)) if across_channels or axis != 1]
    centered = g.Sub(x, g.ReduceMean(x, axes))
    if not normalize_variance:
        return centered
    # onnxruntime adds nothing, and so gives NaN for a blank channel. This changes no other result.
    return g.Div(centered, g.Max(g.Sqrt(g.ReduceMean(g.Mul(centered, centered), axes)), 1e-30))


@_on_floats("Crop")
def crop(g: Body, x: Value, *, border: Sequence[int] | None = None, scale: Sequence[int] | None = None) -> Value:
    """`scale` is the height and the width that are kept, and replaces the bottom and the right border."""
    if border is None or len(border) != 4 or len(scale or ()) not in (0, 2) or min(*border, *scale or ()) < 0:
        raise ValueError("it takes four borders and perhaps a scale of two sizes, none of them negative")
    left, top, right, bottom = border
    kept = scale or g.Sub(g.Shape(x, start=2), [top + bottom, left + right])
    y = g.Slice(x, [top, left], g.Add([top, left], kept), [2, 3])
    # From an image that is too small, Slice quietly takes less. Reshape then refuses it.
    return g.Reshape(y, g.Concat(g.Shape(x, end=2), kept, axis=0), allowzero=1)


@operator(
    "DynamicSlice",
    "data: T, starts: Tind, ends: Tind, axes?: Tind",
    "output: T",
    domain="",
    T=ORIGINAL_TYPES,
    Tind=("int32", "int64"),
)
def dynamic_slice(g: Body, x: Value, starts: Value, ends: Value, axes: Value | None) -> Value:
    return g.Slice(x, starts, ends, axes)
