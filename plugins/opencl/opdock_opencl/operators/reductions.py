"""Reductions, global pools and running totals."""

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import integers, normalize_axis
from opdock.toolkit.recording import ELEMENTS, FLOATS, NUMBERS, Tensor
from opdock_opencl.codegen.terms import Snippet, Term
from opdock_opencl.operators.binary import where
from opdock_opencl.operators.registry import operator
from opdock_opencl.operators.unary import FUNCTIONS, INTEGER_ABS
from opdock_opencl.routines.reduce import Kind, positions, reduce, scan
from opdock_opencl.runtime.trace import Trace

SQUARE = Snippet("Square", "x", "x * x")
_POWER_OF_MAGNITUDE = Snippet("Power", "x p", "pow(fabs(x), p)")
ROOT = Snippet("Root", "x p", "pow(x, 1 / p)")
_SHIFTED_EXP = Snippet("Exp", "x peak", "exp(x - (isfinite(peak) ? peak : 0))")
_SHIFTED_LOG = Snippet("Log", "x peak", "log(x) + (isfinite(peak) ? peak : 0)")
_IS_EXTREME = Snippet("Equal", "x extreme", "x == extreme || x != x", test=True)

_Axes = Collection[int]
_Reduction = Callable[[Trace, Tensor, _Axes], Tensor]


def _reduction(op_type: str, types: Collection[str]) -> Callable[[_Reduction], _Reduction]:
    """Declare a function that keeps the axes that it reduces."""

    def declare(function: _Reduction) -> _Reduction:
        def kernel(
            trace: Trace, x: Tensor, given: Array | None = None, *, axes: Sequence[int] = (), **attributes: int
        ) -> Tensor:
            every = () if attributes.get("noop_with_empty_axes") else range(x.rank)
            chosen = {normalize_axis(axis, x.rank) for axis in integers(given, axes) or every}
            return _dropping(function(trace, x, chosen), () if attributes["keepdims"] else chosen)

        kernel.__name__ = function.__name__
        operator(op_type, types)(kernel)
        return function

    return declare


def _dropping(y: Tensor, axes: _Axes) -> Tensor:
    return y.permuted([axis for axis in range(y.rank) if axis not in axes])


def _mapped(trace: Trace, function: Snippet, x: Tensor, *others: Tensor) -> Tensor:
    return trace.mapped(function, x, *others, dtype=x.dtype)


@_reduction("ReduceSum", NUMBERS)
def total(trace: Trace, x: Tensor, axes: _Axes) -> Tensor:
    return reduce(trace, "SUM", x, axes)


@_reduction("ReduceProd", NUMBERS)
def product(trace: Trace, x: Tensor, axes: _Axes) -> Tensor:
    return reduce(trace, "PRODUCT", x, axes)


@_reduction("ReduceMax", ELEMENTS)
def greatest(trace: Trace, x: Tensor, axes: _Axes) -> Tensor:
    return reduce(trace, "GREATER", x, axes)


@_reduction("ReduceMin", ELEMENTS)
def least(trace: Trace, x: Tensor, axes: _Axes) -> Tensor:
    return reduce(trace, "LESSER", x, axes)


@_reduction("ReduceMean", FLOATS)
def mean(trace: Trace, x: Tensor, axes: _Axes) -> Tensor:
    return reduce(trace, "SUM", x, axes, math.prod(x.shape[axis] for axis in axes))


@_reduction("ReduceL1", NUMBERS)
def sum_of_magnitudes(trace: Trace, x: Tensor, axes: _Axes) -> Tensor:
    return total(trace, _mapped(trace, FUNCTIONS["Abs"] if x.dtype in FLOATS else INTEGER_ABS, x), axes)


@_reduction("ReduceSumSquare", NUMBERS)
def sum_of_squares(trace: Trace, x: Tensor, axes: _Axes) -> Tensor:
    return total(trace, _mapped(trace, SQUARE, x), axes)


@_reduction("ReduceL2", FLOATS)
def length(trace: Trace, x: Tensor, axes: _Axes) -> Tensor:
    return _mapped(trace, FUNCTIONS["Sqrt"], sum_of_squares(trace, x, axes))


@_reduction("ReduceLogSum", FLOATS)
def log_sum(trace: Trace, x: Tensor, axes: _Axes) -> Tensor:
    return _mapped(trace, FUNCTIONS["Log"], total(trace, x, axes))


@_reduction("ReduceLogSumExp", FLOATS)
def log_sum_exp(trace: Trace, x: Tensor, axes: _Axes) -> Tensor:
    peak = greatest(trace, x, axes)
    return _mapped(trace, _SHIFTED_LOG, total(trace, _mapped(trace, _SHIFTED_EXP, x, peak), axes), peak)


def spatial_axes(x: Tensor) -> range:
    if x.rank < 2:
        raise ValueError("the input needs a batch axis and a channel axis")
    return range(2, x.rank)


@operator("GlobalAveragePool", FLOATS)
def spatial_mean(trace: Trace, x: Tensor) -> Tensor:
    return mean(trace, x, spatial_axes(x))


@operator("GlobalMaxPool", FLOATS)
def spatial_maximum(trace: Trace, x: Tensor) -> Tensor:
    return greatest(trace, x, spatial_axes(x))


def powers(trace: Trace, x: Tensor, p: float) -> Tensor:
    """The terms of a p-norm."""
    if not p:
        raise ValueError("p must not be 0")
    return trace.mapped(_POWER_OF_MAGNITUDE, x, Tensor.scalar(p))


@operator("GlobalLpPool")
def spatial_norm(trace: Trace, x: Tensor, *, p: float) -> Tensor:
    return trace.mapped(ROOT, total(trace, powers(trace, x, p), spatial_axes(x)), Tensor.scalar(p))


@operator("ArgMax", NUMBERS)
def arg_max(trace: Trace, x: Tensor, **attributes: int) -> Tensor:
    return _position_of(trace, greatest, x, **attributes)


@operator("ArgMin", NUMBERS)
def arg_min(trace: Trace, x: Tensor, **attributes: int) -> Tensor:
    return _position_of(trace, least, x, **attributes)


def _position_of(
    trace: Trace, extreme: _Reduction, x: Tensor, axis: int, keepdims: int, select_last_index: int = 0
) -> Tensor:
    """Two reductions, so that a long axis is shared among the cores. As in NumPy, NaN is the extreme."""
    axis = normalize_axis(axis, x.rank)
    if not x.shape[axis]:
        raise ValueError("an empty axis has no extreme")
    places = positions(x.shape[axis], x.rank - 1 - axis, "int64")
    nowhere = Tensor.scalar(-1 if select_last_index else x.shape[axis], "int64")
    found = trace.mapped(_where_extreme, x, extreme(trace, x, [axis]), places, nowhere, dtype="int64")
    return _dropping((greatest if select_last_index else least)(trace, found, [axis]), () if keepdims else [axis])


def _where_extreme(x: Term, extreme: Term, place: Term, nowhere: Term) -> Term:
    return where(_IS_EXTREME(x, extreme), place, nowhere)


@operator("CumSum", NUMBERS)
def running_sum(trace: Trace, x: Tensor, axis: Array, **attributes: int) -> Tensor:
    return _running(trace, "SUM", x, axis, **attributes)


@operator("CumProd", NUMBERS)
def running_product(trace: Trace, x: Tensor, axis: Array, **attributes: int) -> Tensor:
    return _running(trace, "PRODUCT", x, axis, **attributes)


def _running(trace: Trace, kind: Kind, x: Tensor, axis: Array, exclusive: int, reverse: int) -> Tensor:
    if np.size(axis) != 1:
        raise ValueError(f"axis must be a single value, but has shape {list(axis.shape)}")
    return scan(trace, kind, x, normalize_axis(axis.item(), x.rank), bool(exclusive), bool(reverse))
