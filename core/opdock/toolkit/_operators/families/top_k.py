"""TopK. Its results are always sorted."""

from collections.abc import Callable
from typing import Any

from opdock._ir.geometry import integers, normalize_axis
from opdock.toolkit._operators.families.binding import using
from opdock.toolkit._recording.operator_set import OperatorSet
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.type_groups import NUMBERS

_Select = Callable[[Any, Tensor, int, bool], tuple[Tensor, Tensor]]


def add_top_k(operators: OperatorSet, select: _Select) -> None:
    """`select(trace, x, count, largest)` gives the sorted values and their int64 positions along the last axis.

    That axis has at least `count` elements. NaN is the largest value, and of equal ones the earlier comes first.
    """
    operators.operator("TopK", NUMBERS, since=10, takes_sizes=True)(using(select, top_k))
    operators.operator("TopK", NUMBERS, until=9)(using(select, top_k_by_attribute))


def top_k(select: _Select, trace: Trace, x: Tensor, k: Any, *, axis: int, largest: int = 1) -> tuple[Tensor, Tensor]:
    if k.size != 1:
        raise ValueError(f"K must be a single value, but has shape {list(k.shape)}")
    return top_k_by_attribute(select, trace, x, k=integers(k)[0], axis=axis, largest=largest)


def top_k_by_attribute(
    select: _Select, trace: Trace, x: Tensor, *, k: int, axis: int, largest: int = 1
) -> tuple[Tensor, Tensor]:
    axis = normalize_axis(axis, x.rank)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"K is {k}, but the axis has {x.shape[axis]} elements")
    order = [*(other for other in range(x.rank) if other != axis), axis]
    values, positions = select(trace, x.permuted(order), k, bool(largest))
    return values.unpermuted(order), positions.unpermuted(order)
