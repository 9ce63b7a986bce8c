"""Softmax and the normalisations."""

import math
from operator import mul

from opdock.plugin import Node
from opdock.toolkit import normalize_axis
from opdock.toolkit.recording import AS_FLOAT32, Epilogue, Tensor, per_channel
from opdock_jit.codegen.values import Expr
from opdock_jit.operators.registry import one_output, producer
from opdock_jit.routines.reduce import reduce_to_moments
from opdock_jit.routines.rows import Kind, rescale_rows
from opdock_jit.runtime.trace import Trace


def _over_last_axes(trace: Trace, kind: Kind, epilogue: Epilogue, x: Tensor, axis: int, epsilon: float = 0.0) -> Tensor:
    axis = normalize_axis(axis, x.rank)
    y, shape = trace.empty(x.shape, epilogue.dtype()), (*x.shape[:axis], math.prod(x.shape[axis:]))
    output = epilogue.into(y).viewed(lambda view: trace.reshaped(view, shape))
    rescale_rows(trace, kind, trace.reshaped(x, shape), output, epsilon)
    return y


def _over_one_axis(trace: Trace, kind: Kind, epilogue: Epilogue, x: Tensor, axis: int) -> Tensor:
    axis = normalize_axis(axis, x.rank)
    order = [*(other for other in range(x.rank) if other != axis), axis]
    y = trace.empty(x.shape, epilogue.dtype(), order)
    rescale_rows(trace, kind, x.permuted(order), epilogue.into(y).viewed(lambda view: view.permuted(order)))
    return y


@producer("Softmax", since=13)
def softmax(trace: Trace, epilogue: Epilogue, x: Tensor, *, axis: int) -> Tensor:
    return _over_one_axis(trace, "softmax", epilogue, x, axis)


@producer("Softmax", until=12)
def softmax_flattened(trace: Trace, epilogue: Epilogue, x: Tensor, *, axis: int) -> Tensor:
    return _over_last_axes(trace, "softmax", epilogue, x, axis)


@producer("LogSoftmax", since=13)
def log_softmax(trace: Trace, epilogue: Epilogue, x: Tensor, *, axis: int) -> Tensor:
    return _over_one_axis(trace, "log_softmax", epilogue, x, axis)


@producer("LogSoftmax", until=12)
def log_softmax_flattened(trace: Trace, epilogue: Epilogue, x: Tensor, *, axis: int) -> Tensor:
    return _over_last_axes(trace, "log_softmax", epilogue, x, axis)


@producer("LayerNormalization", where=one_output)
def layer_norm(
    trace: Trace, epilogue: Epilogue, x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int, epsilon: float
) -> Tensor:
    epilogue = epilogue.after(mul, scale) if bias is None else epilogue.after(Expr.multiply_add, scale, bias)
    return _over_last_axes(trace, "layer_norm", epilogue, x, axis, epsilon)


@producer("RMSNormalization", {"T": AS_FLOAT32, "V": AS_FLOAT32}, since=23)
def rms_norm(trace: Trace, epilogue: Epilogue, x: Tensor, scale: Tensor, *, axis: int, epsilon: float) -> Tensor:
    return _over_last_axes(trace, "rms_norm", epilogue.after(mul, scale), x, axis, epsilon)


def _infers(node: Node) -> str | None:
    plain = not node.attributes.get("training_mode") and node.attributes.get("spatial", 1)
    return one_output(node) if plain else "its kernel is for inference with statistics for each channel"


@producer("BatchNormalization", since=7, until=9, where=_infers)
@producer("BatchNormalization", {"T": AS_FLOAT32, "U": AS_FLOAT32}, since=14, until=14, where=_infers)
@producer("BatchNormalization", {"T": AS_FLOAT32, "T1": AS_FLOAT32, "T2": AS_FLOAT32}, since=15, where=_infers)
def batch_norm(trace: Trace, epilogue: Epilogue, x: Tensor, *parameters: Tensor, epsilon: float) -> Tensor:
    channels = x.shape[1] if x.rank > 1 else 1
    scale, bias, mean, variance = (per_channel(values, channels, x.rank) for values in parameters)
    factor = trace.mapped(_factor, variance, scale, Tensor.scalar(epsilon))
    return trace.evaluate(epilogue.after(_centred_affine, x, mean, factor, bias, incoming=False))


@producer("InstanceNormalization")
def instance_norm(
    trace: Trace, epilogue: Epilogue, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float
) -> Tensor:
    if x.rank < 2:
        raise ValueError("the input needs a batch axis and a channel axis")
    scale, bias = (per_channel(values, x.shape[1], x.rank) for values in (scale, bias))
    centre, rest, variance = reduce_to_moments(trace, x, range(2, x.rank))
    factor = trace.mapped(_factor, variance, scale, Tensor.scalar(epsilon))
    bias = trace.mapped(_centred_affine, Tensor.scalar(0), rest, factor, bias)
    return trace.evaluate(epilogue.after(_centred_affine, x, centre, factor, bias, incoming=False))


def _factor(variance: Expr, scale: Expr, epsilon: Expr) -> Expr:
    return scale / (variance + epsilon).intrinsic("sqrt")


def _centred_affine(x: Expr, mean: Expr, factor: Expr, bias: Expr) -> Expr:
    return (x - mean).multiply_add(factor, bias)
