"""Operators from quantised tensors to quantised tensors: dequantise, compute, quantise."""

from collections.abc import Callable, Sequence
from functools import partial

from opdock.plugin import Value
from opdock_microsoft.body import Body
from opdock_microsoft.declaration import operator
from opdock_microsoft.type_groups import BYTES, FLOAT16_OR_32

_UNARY = "X: T, X_scale: float32, X_zero_point?: T, Y_scale: float32, Y_zero_point?: T"
_BINARY = (
    "A: T, A_scale: float32, A_zero_point?: T, B: T, B_scale: float32, B_zero_point?: T, "
    "C_scale: float32, C_zero_point?: T"
)
_QUANTIZED = (*BYTES, "int16", "uint16", "int4", "uint4")


@operator("QuantizeLinear", "x: T1, y_scale: T1, y_zero_point?: T2", "y: T2", T1=FLOAT16_OR_32, T2=_QUANTIZED)
def quantize_linear(g: Body, x: Value, scale: Value, zero_point: Value | None, *, axis: int | None = None) -> Value:
    return g.QuantizeLinear(x, scale, zero_point, axis=axis)


@operator(
    "DequantizeLinear", "x: T1, x_scale: T2, x_zero_point?: T1", "y: T2", T1=(*_QUANTIZED, "int32"), T2=FLOAT16_OR_32
)
def dequantize_linear(g: Body, x: Value, scale: Value, zero_point: Value | None, *, axis: int | None = None) -> Value:
    return g.DequantizeLinear(x, scale, zero_point, axis=axis)


@operator("QLinearAdd", _BINARY, "C: T", T=BYTES)
def qlinear_add(g: Body, *inputs: Value | None) -> Value:
    return _between(g, g.Add, inputs)


@operator("QLinearMul", _BINARY, "C: T", T=BYTES)
def qlinear_mul(g: Body, *inputs: Value | None) -> Value:
    return _between(g, g.Mul, inputs)


@operator("QLinearSigmoid", _UNARY, "Y: T", T=BYTES)
def qlinear_sigmoid(g: Body, *inputs: Value | None) -> Value:
    return _between(g, g.Sigmoid, inputs)


@operator("QLinearLeakyRelu", _UNARY, "Y: T", T=BYTES)
def qlinear_leaky_relu(g: Body, *inputs: Value | None, alpha: float = 0.01) -> Value:
    return _between(g, lambda x: g.LeakyRelu(x, alpha=alpha), inputs)


@operator("QLinearSoftmax", _UNARY, "Y: T", T=BYTES)
def qlinear_softmax(g: Body, *inputs: Value | None, opset: int, axis: int = -1) -> Value:
    def softmax(x: Value) -> Value:
        if opset >= 13 or axis == -1:
            return g.Softmax(x, axis=axis)
        return g.Reshape(g.Softmax(g.Flatten(x, axis=axis)), g.Shape(x), allowzero=1)

    return _between(g, softmax, inputs)


@operator("QLinearGlobalAveragePool", _UNARY, "Y: T", T=BYTES)
def qlinear_global_average_pool(g: Body, x: Value, *parameters: Value | None, channels_last: int = 0) -> Value:
    def pool(real: Value) -> Value:
        if not channels_last:
            return g.GlobalAveragePool(real)
        rank = x.rank
        return g.ReduceMean(real, [*range(1, rank - 1)] if rank else g.Range(1, g.Sub(g.Size(g.Shape(x)), 1), 1))

    return _between(g, pool, (x, *parameters))


@operator("QLinearAveragePool", _UNARY, "Y: T", T=BYTES)
def qlinear_average_pool(
    g: Body,
    *inputs: Value | None,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    window = {"kernel_shape": kernel_shape, "auto_pad": auto_pad or None, "pads": pads, "strides": strides}
    pool = partial(g.AveragePool, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **window)
    return _between(g, partial(_on_channels_last, g, pool, len(kernel_shape)) if channels_last else pool, inputs)


@operator("NhwcMaxPool", "x: T", "y: T", T=BYTES)
def nhwc_max_pool(
    g: Body,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    window = {"kernel_shape": kernel_shape, "dilations": dilations, "pads": pads, "strides": strides}
    pool = partial(g.MaxPool, auto_pad=auto_pad or None, ceil_mode=ceil_mode, **window)
    return _on_channels_last(g, pool, len(kernel_shape), x)


@operator(
    "QLinearConv",
    "x: T1, x_scale: float32, x_zero_point: T1, w: T2, w_scale: float32, w_zero_point: T2, "
    "y_scale: float32, y_zero_point: T3, B?: T4",
    "y: T3",
    T1=BYTES,
    T2=BYTES,
    T3=BYTES,
    T4=("int32",),
)
def qlinear_conv(
    g: Body,
    x: Value,
    *others: Value,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    group: int = 1,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    """onnxruntime's optimiser turns the standard operator into this one, to have the channels last."""
    window = {"kernel_shape": kernel_shape, "dilations": dilations, "pads": pads, "strides": strides}

    def convolve(image: Value) -> Value:
        return g.QLinearConv(image, *others, auto_pad=auto_pad or None, group=group, **window)

    if not channels_last:
        return convolve(x)
    forms = {axes + 2: partial(_on_channels_last, g, convolve, axes, x) for axes in (2, 1, 3)}
    return g.by_rank(others[2], "the weight", forms)


@operator(
    "QLinearConcat",
    "Y_scale: TF, Y_zero_point: T8, inputs**: TV",
    "Y: T8",
    T8=BYTES,
    TF=("float32",),
    TV=(*BYTES, "float32"),
)
def qlinear_concat(g: Body, scale: Value, zero_point: Value, *inputs: Value | None, axis: int) -> Value:
    if len(inputs) % 3:
        raise ValueError("each tensor needs a scale and a zero point")
    return _between(g, lambda *parts: g.Concat(*parts, axis=axis), (*inputs, scale, zero_point))


@operator(
    "QLinearWhere",
    "condition: B, X: T, x_scale: TF, x_zero_point: T, Y: T, y_scale: TF, y_zero_point: T, "
    "z_scale: TF, z_zero_point: T",
    "Z: T",
    B=("bool",),
    T=BYTES,
    TF=("float32",),
)
def qlinear_where(g: Body, condition: Value, *inputs: Value | None) -> Value:
    return _between(g, lambda x, y: g.Where(condition, x, y), inputs)


def _on_channels_last(g: Body, compute: Callable[[Value], Value], spatial_axes: int, x: Value) -> Value:
    last = spatial_axes + 1
    return g.Transpose(compute(g.Transpose(x, perm=[0, last, *range(1, last)])), perm=[0, *range(2, last + 1), 1])


def _between(g: Body, compute: Callable[..., Value], inputs: Sequence[Value | None]) -> Value:
    """`inputs` are each operand with its scale and zero point, and then the result's scale and zero point."""
    *operands, scale, zero_point = inputs
    result = compute(*(g.DequantizeLinear(*operands[start : start + 3]) for start in range(0, len(operands), 3)))
    return g.QuantizeLinear(result, scale, zero_point or g.CastLike(0, operands[0]))
