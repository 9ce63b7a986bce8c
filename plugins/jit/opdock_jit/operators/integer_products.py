"""Products of 8-bit tensors, exactly. Both sides lose their zero points and go to the microkernel as int16 pairs."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from opdock.plugin import Array, Node, dtype_name
from opdock.toolkit import sliding_window
from opdock.toolkit.recording import Convolution, Epilogue, Packing, Tensor, per_channel, round_up
from opdock_jit.codegen.values import Expr
from opdock_jit.operators.quantization import round_to_steps
from opdock_jit.operators.registry import producer
from opdock_jit.runtime.trace import Trace
from opdock_jit.runtime.weights import WeightStore

_BYTES = ("int8", "uint8")
_EXACT_TAPS = 2**24 // 255**2
"""A depthwise window of up to this many taps has sums that float32 holds exactly."""


def _positions(node: Node) -> tuple[int, int, int]:
    """Those of the weights, of their zero point, and of the input's zero point."""
    return (3, 5, 2) if node.op_type.startswith("QLinear") else (1, 3, 2)


def _constant_bytes(node: Node) -> str | None:
    weights, zero_point, own_zero_point = _positions(node)
    values = node.constant(weights)
    if values is None or (node.input(zero_point) and node.constant(zero_point) is None):
        return "its kernel needs constant weights"
    if any(
        value.dtype is None or dtype_name(value.dtype) not in (*_BYTES, "int32", "float32") for value in node.operands
    ):
        return "its kernel takes 8-bit integers and float32 scales"
    is_conv = "Conv" in node.op_type
    groups, taps = node.attributes.get("group", 1), values.shape[2:]
    if is_conv and (len(taps) not in (1, 2) or not values.size or groups < 1 or len(values) % groups):
        return "its kernel takes weights for one or two dimensions that divide among the groups"
    if node.attributes.get("kernel_shape", taps) != taps:
        return "kernel_shape is not that of the weights"
    if is_conv and math.prod(taps) > _EXACT_TAPS:
        return "its window is too large"
    if not is_conv and values.ndim != 2:
        return "its kernel takes a matrix of weights"
    given, own = node.constant(zero_point), node.input(own_zero_point)
    fits = given is None or given.size == 1 or given.shape == (values.shape[0 if is_conv else 1],)
    if not fits or (own is not None and own.shape not in ((), (1,))):
        return "its kernel takes one zero point for the input, or one for each column"
    others = (node.input(position) for position in (1, 6, 7) if node.op_type.startswith("QLinear"))
    if any(each is not None and each.shape not in ((), (1,)) for each in others):
        return "its kernel takes one scale for the input, and one scale and zero point for the result"
    return None


def _centred(node: Node, axis: int) -> Array:
    """The weights less their zero point, whose values run along `axis`."""
    constants: Any = map(node.constant, _positions(node)[:2])
    weights, zero_point = constants
    centred = np.moveaxis(weights, axis, -1).astype(np.int16)
    return np.moveaxis(centred if zero_point is None else centred - zero_point.reshape(-1), -1, axis)


def _paired_weights(weights: Array, axis: int) -> Array:
    values = np.moveaxis(weights, axis, -1)
    padded = np.zeros((*values.shape[:-1], round_up(values.shape[-1], 2)), np.int16)
    padded[..., : values.shape[-1]] = values
    return np.moveaxis(padded.view(np.int32), -1, axis)


def _paired(trace: Trace, x: Tensor, zero_point: Tensor) -> Tensor:
    """Pairs along the last axis. An odd one out is paired with anything, as its partner's weight is 0."""
    *leading, depth = x.shape
    padded = trace.empty((*leading, round_up(depth, 2)), "int16")
    epilogue = Epilogue().after(_difference, x, zero_point, dtype="int16", incoming=False)
    trace.evaluate_into(epilogue, padded.sliced(-1, 0, depth))
    shape = (*leading, padded.shape[-1] // 2)
    return Tensor(padded.buffer, "int32", shape, (*(stride // 2 for stride in padded.strides[:-1]), 1))


def _single(trace: Trace, parameter: Tensor) -> Tensor:
    if parameter.size != 1:
        raise ValueError(f"expected one scale or zero point, but got shape {list(parameter.shape)}")
    return trace.reshaped(parameter, ())


def _zero_point(trace: Trace, given: Tensor | None, x: Tensor) -> Tensor:
    return Tensor.scalar(0, x.dtype) if given is None else _single(trace, given)


def _difference(x: Expr, zero_point: Expr) -> Expr:
    return x.astype("int16") - zero_point.astype("int16")


def _float_difference(x: Expr, zero_point: Expr) -> Expr:
    return _difference(x, zero_point).astype("float32")


def _to_integer(x: Expr) -> Expr:
    return x.astype("int32")


def _requantized(sums: Expr, x_scale: Expr, w_scale: Expr, y_scale: Expr, zero_point: Expr) -> Expr:
    return round_to_steps(sums.astype("float32") * (x_scale * w_scale / y_scale), zero_point)


@producer("MatMulInteger", {}, where=_constant_bytes)
class MatMulInteger(Packing):
    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        weights = _centred(node, 1)
        self._packed, self._shape = store.panels(_paired_weights(weights, 0)), weights.shape
        return _positions(node)[:2]

    def __call__(self, trace: Trace, epilogue: Epilogue, a: Tensor, *others: Any) -> Tensor:
        if not a.shape:
            raise ValueError("A must not be a scalar")
        pairs = _paired(trace, a, _zero_point(trace, others[1] if len(others) > 1 else None, a))
        return trace.matmul(epilogue, pairs, self._packed, self._shape, a.shape[-1])


@producer("QLinearMatMul", {}, where=_constant_bytes)
class QLinearMatMul(MatMulInteger):
    def __call__(self, trace: Trace, epilogue: Epilogue, a: Tensor, *others: Any) -> Tensor:
        a_scale, a_zero_point, _, b_scale, _, y_scale, y_zero_point = others
        a_scale, y_scale, y_zero_point = (_single(trace, each) for each in (a_scale, y_scale, y_zero_point))
        b_scale = trace.reshaped(b_scale, () if b_scale.size == 1 else b_scale.shape)
        epilogue = epilogue.after(_requantized, a_scale, b_scale, y_scale, y_zero_point, dtype=y_zero_point.dtype)
        return super().__call__(trace, epilogue, a, None, a_zero_point)


@producer("ConvInteger", {}, where=_constant_bytes)
class ConvInteger(Packing):
    def __init__(self, **attributes: Any) -> None:
        self._attributes, self._groups = attributes, attributes["group"]

    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        weights = _centred(node, 0)
        self._shape, self._in_floats = weights.shape, weights.shape[:2] == (self._groups, 1) and self._groups > 1
        weights = weights.astype(np.float32) if self._in_floats else _paired_weights(weights, 1)
        self._filters = store.filters(weights, Convolution(self._groups))
        return _positions(node)[:2]

    def __call__(self, trace: Trace, epilogue: Epilogue, x: Tensor, *others: Any) -> Tensor:
        (columns, channels, *kernel), order = self._shape, (0, *range(2, x.rank), 1)
        if x.rank != len(self._shape) or x.shape[1] != channels * self._groups:
            raise ValueError(f"the weights are for rank {len(self._shape)} and {channels * self._groups} channels")
        zero_point = _zero_point(trace, others[1] if len(others) > 1 else None, x)
        if self._in_floats:
            x, epilogue = trace.mapped(_float_difference, x, zero_point), epilogue.after(_to_integer, dtype="int32")
        else:
            pixels = x.permuted(order).shape[:-1]
            pairs = _paired(trace, trace.reshaped(x.permuted(order), (*pixels, self._groups, channels)), zero_point)
            x = trace.reshaped(pairs, (*pixels, math.prod(pairs.shape[-2:]))).unpermuted(order)
        window = sliding_window(x.shape[2:], kernel, self._attributes)
        y = trace.image((x.shape[0], columns, *window.output), epilogue.dtype(x.dtype))
        trace.convolve(x, self._filters, self._groups, window, epilogue.into(y))
        return y


@producer("QLinearConv", {}, where=_constant_bytes)
class QLinearConv(ConvInteger):
    def __call__(self, trace: Trace, epilogue: Epilogue, x: Tensor, *others: Any) -> Tensor:
        x_scale, x_zero_point, _, w_scale, _, y_scale, y_zero_point = others[:7]
        x_scale, y_scale, y_zero_point = (_single(trace, each) for each in (x_scale, y_scale, y_zero_point))
        columns, rank = self._shape[0], len(self._shape)
        w_scale = _single(trace, w_scale) if w_scale.size == 1 else per_channel(w_scale, columns, rank)
        epilogue = epilogue.after(_requantized, x_scale, w_scale, y_scale, y_zero_point, dtype=y_zero_point.dtype)
        if len(others) > 7:
            epilogue = epilogue.after(np.add, per_channel(others[7], columns, rank), dtype="int32")
        return super().__call__(trace, epilogue, x, None, x_zero_point)
