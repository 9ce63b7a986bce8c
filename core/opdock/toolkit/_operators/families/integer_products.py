"""Products of 8-bit tensors, exactly."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from opdock._ir.geometry import Window, sliding_window
from opdock._ir.graph import Node
from opdock._ir.types import Array, dtype_name
from opdock.toolkit._operators.families.binding import using
from opdock.toolkit._operators.families.quantization import round_to_steps
from opdock.toolkit._recording.epilogues import Epilogue, Output
from opdock.toolkit._recording.expressions import Element
from opdock.toolkit._recording.images import per_channel
from opdock.toolkit._recording.operator_set import OperatorSet
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.weights import Packing, WeightStore

_BYTES = ("int8", "uint8")


class IntegerProducts(NamedTuple):
    """Weights have their columns first, and a zero point for each. Epilogues get the sums as int32."""

    pack_matrix: Callable[[Any, Array, Array], Any]
    """`(store, weights, zero_points)`"""
    multiply: Callable[[Any, Tensor, Tensor, Any, Output], None]
    """`(trace, x, zero_point, packed, output)`, where `x` is [..., rows, depth]."""
    pack_filters: Callable[[Any, Array, Array, Mapping[str, Any]], Any]
    """`(store, weights, zero_points, attributes)`, for one or two spatial axes."""
    convolve: Callable[[Any, Tensor, Tensor, Any, Window, Output], None]
    """`(trace, x, zero_point, packed, window, output)`. The padding counts as the zero point."""


def add_integer_products(operators: OperatorSet, routines: IntegerProducts) -> None:
    for kernel in MatMulInteger, QLinearMatMul, ConvInteger, QLinearConv:
        operators.producer(kernel.__name__, {}, where=_constant_bytes)(using(routines, kernel))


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


def _weights(node: Node, axis: int) -> tuple[Array, Array]:
    """With their columns, which are `axis`, first, and a zero point for each of those."""
    constants: Any = map(node.constant, _positions(node)[:2])
    weights, zero_points = constants
    zero_points = np.zeros(1, weights.dtype) if zero_points is None else zero_points.reshape(-1)
    return np.moveaxis(weights, axis, 0), np.broadcast_to(zero_points, weights.shape[axis])


def _single(trace: Trace, parameter: Tensor) -> Tensor:
    if parameter.size != 1:
        raise ValueError(f"expected one scale or zero point, but got shape {list(parameter.shape)}")
    return trace.reshaped(parameter, ())


def _zero_point(trace: Trace, given: Tensor | None, x: Tensor) -> Tensor:
    return Tensor.scalar(0, x.dtype) if given is None else _single(trace, given)


def _requantized(sums: Element, x_scale: Element, w_scale: Element, y_scale: Element, zero_point: Element) -> Element:
    return round_to_steps(sums.astype("float32") * (x_scale * w_scale / y_scale), zero_point)


class MatMulInteger(Packing):
    routines: IntegerProducts

    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        weights, zero_points = _weights(node, 1)
        self._packed, self._shape = self.routines.pack_matrix(store, weights, zero_points), weights.shape
        return _positions(node)[:2]

    def __call__(self, trace: Trace, epilogue: Epilogue, a: Tensor, *others: Any) -> Tensor:
        columns, depth = self._shape
        if not a.shape or a.shape[-1] != depth:
            raise ValueError("the inner dimensions of the matrices differ")
        zero_point = _zero_point(trace, others[1] if len(others) > 1 else None, a)
        y = trace.empty((*a.shape[:-1], columns), epilogue.dtype("int32"))
        output = epilogue.into(y).viewed(lambda view: view.with_axis(0))
        self.routines.multiply(trace, a.with_axis(0), zero_point, self._packed, output)
        return y


class QLinearMatMul(MatMulInteger):
    def __call__(self, trace: Trace, epilogue: Epilogue, a: Tensor, *others: Any) -> Tensor:
        a_scale, a_zero_point, _, b_scale, _, y_scale, y_zero_point = others
        a_scale, y_scale, y_zero_point = (_single(trace, each) for each in (a_scale, y_scale, y_zero_point))
        b_scale = trace.reshaped(b_scale, () if b_scale.size == 1 else b_scale.shape)
        epilogue = epilogue.after(_requantized, a_scale, b_scale, y_scale, y_zero_point, dtype=y_zero_point.dtype)
        return super().__call__(trace, epilogue, a, None, a_zero_point)


class ConvInteger(Packing):
    routines: IntegerProducts

    def __init__(self, **attributes: Any) -> None:
        self._attributes, self._groups = attributes, attributes["group"]

    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        weights, zero_points = _weights(node, 0)
        self._shape = weights.shape
        self._filters = self.routines.pack_filters(store, weights, zero_points, self._attributes)
        return _positions(node)[:2]

    def __call__(self, trace: Trace, epilogue: Epilogue, x: Tensor, *others: Any) -> Tensor:
        columns, channels, *kernel = self._shape
        if x.rank != len(self._shape) or x.shape[1] != channels * self._groups:
            raise ValueError(f"the weights are for rank {len(self._shape)} and {channels * self._groups} channels")
        zero_point = _zero_point(trace, others[1] if len(others) > 1 else None, x)
        window = sliding_window(x.shape[2:], kernel, self._attributes)
        y = trace.image((x.shape[0], columns, *window.output), epilogue.dtype("int32"))
        self.routines.convolve(trace, x, zero_point, self._filters, window, epilogue.into(y))
        return y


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
