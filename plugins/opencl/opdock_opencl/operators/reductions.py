"""Searches for an extreme, and running totals."""

from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import normalize_axis
from opdock.toolkit.recording import NUMBERS, Reduction, Tensor
from opdock_opencl.operators.registry import operator
from opdock_opencl.routines.reduce import Kind, positions, scan
from opdock_opencl.runtime.trace import Trace


@operator("ArgMax", NUMBERS)
def arg_max(trace: Trace, x: Tensor, **attributes: int) -> Tensor:
    return _position_of(trace, "max", x, **attributes)


@operator("ArgMin", NUMBERS)
def arg_min(trace: Trace, x: Tensor, **attributes: int) -> Tensor:
    return _position_of(trace, "min", x, **attributes)


def _position_of(
    trace: Trace, extreme: Reduction, x: Tensor, axis: int, keepdims: int, select_last_index: int = 0
) -> Tensor:
    """Two reductions, so that a long axis is shared among the cores. As in NumPy, NaN is the extreme."""
    axis = normalize_axis(axis, x.rank)
    if not x.shape[axis]:
        raise ValueError("an empty axis has no extreme")
    places = positions(trace, x.shape[axis], x.rank - 1 - axis)
    nowhere = Tensor.scalar(-1 if select_last_index else np.iinfo(np.int64).max, "int64")
    found = trace.mapped(_where_extreme, x, trace.reduce(extreme, x, [axis]), places, nowhere, dtype="int64")
    y = trace.reduce("max" if select_last_index else "min", found, [axis])
    return y if keepdims else y.at(axis, 0)


def _where_extreme(x: Any, extreme: Any, place: Any, nowhere: Any) -> Any:
    return np.where(np.equal(x, extreme) | np.not_equal(x, x), place, nowhere)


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
