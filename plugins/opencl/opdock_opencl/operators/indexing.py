"""Operators that choose elements by their positions."""

from typing import Any

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit import normalize_axis
from opdock.toolkit.recording import NUMBERS, Tensor, converted
from opdock_opencl.operators.registry import MOVABLE, SELECTABLE, operator
from opdock_opencl.routines.gather import read_at
from opdock_opencl.routines.reduce import positions
from opdock_opencl.runtime.trace import Trace


@operator("GatherElements", MOVABLE)
def gather_elements(trace: Trace, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = normalize_axis(axis, x.rank)
    if indices.rank != x.rank or any(indices.shape[at] > x.shape[at] for at in range(x.rank) if at != axis):
        raise ValueError(f"the indices must have the data's rank, and be no larger on any axis but {axis}")
    base = x.restrided(indices.shape, [0 if at == axis else stride for at, stride in enumerate(x.strides)])
    return read_at(trace, x, [axis], base, indices.with_axis(x.rank), trace.empty(indices.shape, x.dtype))


@operator("GatherND", MOVABLE)
def gather_slices(trace: Trace, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if not 0 <= batch_dims < min(x.rank, indices.rank) or not 0 < indices.shape[-1] <= x.rank - batch_dims:
        raise ValueError(f"the indices do not address the data's axes after {batch_dims} batch axes")
    if x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise ValueError("the batch axes of the data and the indices differ")
    *places, depth = indices.shape
    rest = slice(batch_dims + depth, None)
    shape, spare = (*places, *x.shape[rest]), len(x.shape[rest])
    base = x.restrided(shape, (*x.strides[:batch_dims], *[0] * (len(places) - batch_dims), *x.strides[rest]))
    spread = indices.restrided(
        (*places, *[1] * spare, depth), (*indices.strides[:-1], *[0] * spare, indices.strides[-1])
    )
    return read_at(trace, x, range(batch_dims, rest.start), base, spread, trace.empty(shape, x.dtype))


@operator("OneHot", {"T1": NUMBERS, "T3": SELECTABLE})
def one_hot(trace: Trace, indices: Tensor, depth: Array, values: Tensor, *, axis: int, node: Node) -> Tensor:
    if depth.size != 1 or depth.item() < 0 or values.size != 2:
        raise ValueError("depth must be one number that is not negative, and values must be [off, on]")
    count, axis, pair = int(depth.item()), normalize_axis(axis, indices.rank + 1), trace.reshaped(values, [2])
    wrap = Tensor.scalar(count if node.version >= 11 else 0, "int64")  # earlier, a negative index is out of range
    places = positions(trace, count, indices.rank - axis)
    return trace.mapped(_hot, indices.with_axis(axis), places, wrap, pair.at(0, 1), pair.at(0, 0), dtype=values.dtype)


def _hot(index: Any, place: Any, wrap: Any, on: Any, off: Any) -> Any:
    index = converted(index, "int64")
    return np.where(np.equal(index, place) | np.equal(index, place - wrap), on, off)
