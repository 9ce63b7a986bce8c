"""Combining the values along some axes."""

import math
from collections.abc import Collection
from typing import Any, Literal

import numpy as np

from opdock.toolkit.recording import Output, Tail, Tensor, ceil_div
from opdock_opencl.codegen.terms import c_type
from opdock_opencl.routines.rows import along_rows
from opdock_opencl.routines.sweep import RANK, pieces_with, sweep_alike
from opdock_opencl.runtime.trace import Trace

Kind = Literal["SUM", "PRODUCT", "GREATER", "LESSER"]

_LONGEST_ACROSS, _LONGEST_ALONG = 256, 16384
"""A longer line is reduced in parts, and then those are. That gives every core work, and errors grow more slowly."""


def combining(kind: Kind, dtype: str) -> dict[str, Any]:
    """The macros with which a kernel combines values."""
    if kind in ("SUM", "PRODUCT"):
        neutral = str(int(kind == "PRODUCT"))
    elif dtype.startswith("float"):
        neutral = "(-INFINITY)" if kind == "GREATER" else "INFINITY"
    elif dtype == "bool" or (dtype.startswith("u") and kind == "GREATER"):
        neutral = str(int(kind == "LESSER"))
    else:
        neutral = f"{c_type(dtype).upper().replace('SHORT', 'SHRT')}_{'MIN' if kind == 'GREATER' else 'MAX'}"
    return {"ELEMENT": c_type(dtype), "COMBINE": kind, "NEUTRAL": neutral}


def reduce(trace: Trace, kind: Kind, x: Tensor, axes: Collection[int], divisor: int = 1) -> Tensor:
    """The reduced axes stay, with size 1."""
    order = x.order
    kept, reduced = [axis for axis in order if axis not in axes], [axis for axis in order if axis in axes]
    y = trace.empty([1 if axis in axes else size for axis, size in enumerate(x.shape)], x.dtype, order)
    shape = (*(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in reduced))
    _reduce_last(trace, kind, trace.reshaped(x.permuted([*kept, *reduced]), shape), y.permuted(kept), divisor)
    return y


def sum_first(trace: Trace, x: Tensor, output: Output, product: str) -> None:
    """Sum along the first axis, and take the result through a tail."""
    _across(trace, "SUM", x.permuted((*range(1, x.rank), 0)), output, 1, product=product)


def scan(trace: Trace, kind: Kind, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    y = trace.empty(x.shape, x.dtype, x.order)
    if y.size:
        source, target = (each.sliced(axis, range(x.shape[axis])[:: -1 if reverse else 1]) for each in (x, y))
        sweep_alike(
            trace,
            "scan",
            "across.cl",
            Tail().into(target.at(axis, 0)),
            {"x": source.at(axis, 0)},
            {"length": x.shape[axis], "step": source.strides[axis], "result_step": target.strides[axis]}
            | {"exclusive": int(exclusive)},
            defines={**combining(kind, x.dtype), "SCANS": 1},
            incoming=x.dtype,
            reads=x.shape[axis],
        )
    return y


def _reduce_last(trace: Trace, kind: Kind, x: Tensor, y: Tensor, divisor: int) -> None:
    length, is_dense = x.shape[-1], abs(x.strides[-1]) == 1 or not y.shape
    if length > (_LONGEST_ALONG if is_dense else _LONGEST_ACROSS):
        part = _LONGEST_ALONG // 4 if is_dense else min(math.isqrt(length), _LONGEST_ACROSS)
        whole, count = length // part, ceil_div(length, part)
        order = None if is_dense else (y.rank, *range(y.rank))
        totals = trace.empty((*y.shape, count), x.dtype, order)
        parts = x.restrided((*y.shape, whole, part), (*x.strides[:-1], part * x.strides[-1], x.strides[-1]))
        _reduce_last(trace, kind, parts, totals.sliced(-1, range(whole)), 1)
        if count > whole:
            _reduce_last(trace, kind, x.sliced(-1, range(whole * part, length)), totals.at(-1, whole), 1)
        _reduce_last(trace, kind, totals, y, divisor)
    elif is_dense:
        for piece, (first,) in pieces_with(Tail().into(y), [_starts(x)], RANK - 1):
            rows = first.restrided((*first.shape, length), (*first.strides, x.strides[-1]))
            output = piece.viewed(lambda view: view.with_axis(RANK - 1))
            along_rows(trace, "reduce", rows, output, {"divisor": divisor}, combining(kind, x.dtype))
    else:
        _across(trace, kind, x, Tail().into(y), divisor)


def _across(trace: Trace, kind: Kind, x: Tensor, output: Output, divisor: int, product: str = "") -> None:
    sweep_alike(
        trace,
        "reduce",
        "across.cl",
        output,
        {"x": _starts(x)},
        {"length": x.shape[-1], "step": x.strides[-1], "divisor": divisor},
        defines=combining(kind, x.dtype),
        incoming=x.dtype,
        reads=x.shape[-1],
        product=product,
    )


def _starts(x: Tensor) -> Tensor:
    return x.restrided(x.shape[:-1], x.strides[:-1])


def positions(length: int, later_axes: int = 0, dtype: str = "int32") -> Tensor:
    """0, 1, 2 and so on, shaped to broadcast along the axis that has `later_axes` after it."""
    return Tensor.constant(np.arange(length, dtype=dtype).reshape(length, *[1] * later_axes))
