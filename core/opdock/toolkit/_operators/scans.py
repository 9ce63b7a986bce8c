"""Running totals, and searches for an extreme."""

from typing import Any, Literal

from opdock._ir.geometry import normalize_axis
from opdock.toolkit._operators.declare import operator
from opdock.toolkit._recording.size_arrays import plain
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.type_groups import NUMBERS


@operator("CumSum", NUMBERS, needs=["scan"])
def cumulative_sum(trace: Trace, x: Tensor, axis: Any, *, exclusive: int, reverse: int) -> Tensor:
    return trace.scan("sum", x, _given_axis(axis, x.rank), bool(exclusive), bool(reverse))


@operator("CumProd", NUMBERS, needs=["scan"])
def cumulative_product(trace: Trace, x: Tensor, axis: Any, *, exclusive: int, reverse: int) -> Tensor:
    return trace.scan("product", x, _given_axis(axis, x.rank), bool(exclusive), bool(reverse))


def _given_axis(axis: Any, rank: int) -> int:
    if axis.size != 1:
        raise ValueError(f"axis must be a single value, but has shape {list(axis.shape)}")
    return normalize_axis(plain(axis).item(), rank)


@operator("ArgMax", NUMBERS, needs=["search"])
def arg_max(trace: Trace, x: Tensor, **attributes: int) -> Tensor:
    return _position(trace, "max", x, **attributes)


@operator("ArgMin", NUMBERS, needs=["search"])
def arg_min(trace: Trace, x: Tensor, **attributes: int) -> Tensor:
    return _position(trace, "min", x, **attributes)


def _position(
    trace: Trace, kind: Literal["max", "min"], x: Tensor, axis: int, keepdims: int, select_last_index: int = 0
) -> Tensor:
    axis = normalize_axis(axis, x.rank)
    if not x.shape[axis]:
        raise ValueError("an empty axis has no extreme")
    y = trace.search(kind, x, axis, bool(select_last_index))
    return y if keepdims else y.at(axis, 0)
