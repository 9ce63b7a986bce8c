"""TopK. Its results are always sorted."""

from typing import Any

from opdock.toolkit import integers, normalize_axis
from opdock.toolkit.recording import NUMBERS, Tensor
from opdock_jit.operators.registry import operator
from opdock_jit.routines.top_k import top_k_of_rows
from opdock_jit.runtime.trace import Trace


@operator("TopK", NUMBERS, since=10, takes_sizes=True)
def top_k(trace: Trace, x: Tensor, k: Any, *, axis: int, largest: int = 1) -> tuple[Tensor, Tensor]:
    if k.size != 1:
        raise ValueError(f"K must be a single value, but has shape {list(k.shape)}")
    return top_k_by_attribute(trace, x, k=integers(k)[0], axis=axis, largest=largest)


@operator("TopK", NUMBERS, until=9)
def top_k_by_attribute(trace: Trace, x: Tensor, *, k: int, axis: int, largest: int = 1) -> tuple[Tensor, Tensor]:
    axis = normalize_axis(axis, x.rank)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"K is {k}, but the axis has {x.shape[axis]} elements")
    order = [*(other for other in range(x.rank) if other != axis), axis]
    values, positions = top_k_of_rows(trace, x.permuted(order), k, bool(largest))
    return values.unpermuted(order), positions.unpermuted(order)
