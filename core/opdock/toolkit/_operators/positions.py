"""Operators whose values follow from each element's position."""

import math
from typing import Any

import numpy as np

from opdock._ir.geometry import normalize_axis
from opdock._ir.graph import Node
from opdock._ir.types import dtype_name
from opdock.toolkit._operators.arithmetic import converted
from opdock.toolkit._operators.declare import operator
from opdock.toolkit._recording.expressions import Element
from opdock.toolkit._recording.size_arrays import SizeArray, elements_of, plain
from opdock.toolkit._recording.sizes import ceil_div, combine, maximum, minimum
from opdock.toolkit._recording.tape import Opcode
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.type_groups import ELEMENTS, NUMBERS

_EXACT_FLOATS = 1 << 24


def _check_bounds(start: Any, limit: Any, delta: Any) -> None:
    if any(bound.size != 1 for bound in (start, limit, delta)):
        raise ValueError("start, limit and delta must be single values")
    if plain(delta).item() == 0:
        raise ValueError("delta cannot be 0")


@operator("Range", ["int16", "int32", "int64"])
def integer_range(trace: Trace, start: Any, limit: Any, delta: Any) -> Tensor:
    _check_bounds(start, limit, delta)
    (first,), (end,), step = elements_of(start), elements_of(limit), plain(delta).item()
    y = trace.ramp(max((end - first + step - (1 if step > 0 else -1)) // step, 0), first, step)
    return (
        y
        if start.dtype == np.int64
        else trace.tabulated(_as_type_of, y, Tensor.scalar(0, start.dtype.name), dtype=start.dtype.name)
    )


@operator("Range", ["float32"])
def float_range(trace: Trace, start: Any, limit: Any, delta: Any) -> Tensor:
    """Whole steps between sizes stay symbolic. Any other range is a table."""
    _check_bounds(start, limit, delta)
    step = plain(delta).item()
    if SizeArray in (type(start), type(limit)) and step.is_integer():
        low, high = (elements_of(bound)[0] for bound in ((start, limit) if step > 0 else (limit, start)))
        span = combine(Opcode.FROM_REAL, combine(Opcode.REAL_CEIL, combine(Opcode.REAL_SUBTRACT, high, low)))
        if span < _EXACT_FLOATS > abs(step):
            offsets = trace.ramp(max(ceil_div(span, int(abs(step))), 0), 0, int(step))
            return trace.mapped(_from_start, offsets, trace.reshaped(trace.uploaded(start), ()))
    first = plain(start).reshape(())
    count = max(math.ceil(float(plain(limit).reshape(()) - first) / step), 0)
    trace.empty((count,))  # a count that is too large fails here, before its table is made
    return trace.table((np.arange(count, dtype=np.float64) * step + first).astype(np.float32))


def _from_start(offset: Element, start: Element) -> Element:
    return offset.astype("float32") + start


def _as_type_of(x: Element, model: Element) -> Element:
    return x.astype(model.dtype)


@operator("Trilu", None)
def triangle(trace: Trace, x: Tensor, k: Any = None, *, upper: int) -> Tensor:
    if x.rank < 2 or (k is not None and k.size != 1):
        raise ValueError("the input must be a matrix or a batch of them, and k a single value")
    rows, columns = x.shape[-2:]
    diagonal = minimum(maximum(0 if k is None else elements_of(k)[0], -rows), columns)
    sign = 1 if upper else -1
    places = trace.ramp(rows, sign * diagonal, sign).with_axis(1), trace.ramp(columns, 0, sign)
    return trace.mapped(_from_diagonal, x, Tensor.scalar(0, x.dtype), *places, dtype=x.dtype)


def _from_diagonal(x: Element, zero: Element, diagonal: Element, column: Element) -> Element:
    return np.where(column >= diagonal, x, zero)


@operator("EyeLike", {"T1": ELEMENTS, "T2": ELEMENTS})
def eye_like(trace: Trace, x: Tensor, *, k: int, node: Node) -> Tensor:
    if x.rank != 2:
        raise ValueError("the input must be a matrix")
    (rows, columns), wanted = x.shape, node.results[0].dtype
    dtype = "float32" if wanted is None or wanted == np.float16 else dtype_name(wanted)
    diagonal = trace.ramp(rows, minimum(maximum(k, -rows), columns)).with_axis(1)
    marks = Tensor.scalar(1, dtype), Tensor.scalar(0, dtype)
    return trace.mapped(_marked, diagonal, trace.ramp(columns), *marks, dtype=dtype)


@operator("OneHot", {"T3": None, "T1": NUMBERS, "T2": NUMBERS})
def one_hot(trace: Trace, indices: Tensor, depth: Any, values: Tensor, *, axis: int, node: Node) -> Tensor:
    if depth.size != 1 or values.size != 2:
        raise ValueError("depth must be a single value, and values must be [off, on]")
    count = elements_of(depth)[0] if depth.dtype.kind == "i" else int(plain(depth).item())
    if count < 0:
        raise ValueError("depth cannot be negative")
    axis, pair = normalize_axis(axis, indices.rank + 1), trace.reshaped(values, [2])
    wrap = trace.integer(count if node.version >= 11 else 0)  # earlier, a negative index is out of range
    classes = trace.mapped(_class_of, indices, wrap, dtype="int64").with_axis(axis)
    places = trace.reshaped(trace.ramp(count), (count, *[1] * (indices.rank - axis)))
    return trace.mapped(_marked, classes, places, pair.at(0, 1), pair.at(0, 0), dtype=values.dtype)


def _class_of(index: Element, wrap: Element) -> Element:
    whole = converted(index, "int64")
    return whole if np.dtype(index.dtype).kind == "u" else np.where(whole < 0, whole + wrap, whole)


def _marked(wanted: Element, place: Element, on: Element, off: Element) -> Element:
    return np.where(np.equal(wanted, place), on, off)
