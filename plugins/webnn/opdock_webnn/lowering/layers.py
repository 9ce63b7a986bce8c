"""Reductions, matrix products and normalisations."""

import math

import numpy as np

from opdock.plugin import Value
from opdock_webnn.api.operands import MLOperand, Sizes
from opdock_webnn.counterparts import REDUCTIONS
from opdock_webnn.lowering.emitter import Emitter, lowers


@lowers(*REDUCTIONS)
def reduce(g: Emitter, input: MLOperand, axes: Sizes | None, keep_dimensions: bool) -> Value:
    axes = tuple(range(input.rank)) if axes is None else axes
    if not axes:
        return g(REDUCTIONS[g.name], g("Unsqueeze", input, [-1]), [-1], keepdims=0)
    return g(REDUCTIONS[g.name], input, axes, keepdims=int(bool(keep_dimensions)))


@lowers("arg_min", "arg_max")
def position(g: Emitter, input: MLOperand, axis: int, keep_dimensions: bool, output_data_type: str) -> Value:
    op_type = "ArgMin" if g.name == "arg_min" else "ArgMax"
    return g.cast(g(op_type, input, axis=axis, keepdims=int(bool(keep_dimensions))), output_data_type)


@lowers("cumulative_sum")
def cumulative_sum(g: Emitter, input: MLOperand, axis: int, exclusive: bool, reversed: bool) -> Value:
    return g("CumSum", input, np.array(axis, np.int64), exclusive=int(bool(exclusive)), reverse=int(bool(reversed)))


@lowers("softmax")
def softmax(g: Emitter, input: MLOperand, axis: int) -> Value:
    return g("Softmax", input, axis=axis)


@lowers("matmul")
def matmul(g: Emitter, a: MLOperand, b: MLOperand) -> Value:
    return g("MatMul", a, b)


@lowers("gemm")
def gemm(
    g: Emitter,
    a: MLOperand,
    b: MLOperand,
    c: MLOperand | None,
    alpha: float,
    beta: float,
    a_transpose: bool,
    b_transpose: bool,
) -> Value:
    transposes = {"transA": int(bool(a_transpose)), "transB": int(bool(b_transpose))}
    return g("Gemm", a, b, c, alpha=g.option(alpha), beta=g.option(beta), **transposes)


@lowers("batch_normalization")
def batch_normalization(
    g: Emitter,
    input: MLOperand,
    mean: MLOperand,
    variance: MLOperand,
    scale: MLOperand | None,
    bias: MLOperand | None,
    axis: int,
    epsilon: float,
) -> Value:
    parameters = scale or g.full(mean.shape, 1), bias or g.full(mean.shape, 0), mean, variance
    if axis == 1:
        return g("BatchNormalization", input, *parameters, epsilon=g.option(epsilon))
    x = g("Reshape", input, [math.prod(input.shape[:axis]), *mean.shape, -1])
    return g("Reshape", g("BatchNormalization", x, *parameters, epsilon=g.option(epsilon)), input.shape)


@lowers("instance_normalization")
def instance_normalization(
    g: Emitter, input: MLOperand, scale: MLOperand | None, bias: MLOperand | None, epsilon: float, layout: str
) -> Value:
    channels = [input.shape[layout.index("c")]]
    parameters = scale or g.full(channels, 1), bias or g.full(channels, 0)
    y = g("InstanceNormalization", g.permuted(input, layout, "nchw"), *parameters, epsilon=g.option(epsilon))
    return g.permuted(y, "nchw", layout)


@lowers("layer_normalization")
def layer_normalization(
    g: Emitter, input: MLOperand, scale: MLOperand | None, bias: MLOperand | None, axes: Sizes | None, epsilon: float
) -> Value:
    """ONNX normalises the last axes, and at least one."""
    given = range(input.rank)
    axes = tuple(given[1:]) if axes is None else axes
    order = [*(axis for axis in given if axis not in axes), *axes]
    x = g.permuted(input, given, order) if axes else g("Unsqueeze", input, [-1])
    parameters = scale or g.full([input.shape[axis] for axis in axes], 1), bias
    y = g("LayerNormalization", x, *parameters, axis=-max(len(axes), 1), epsilon=g.option(epsilon))
    return g.permuted(y, order, given) if axes else g("Squeeze", y, [-1])
