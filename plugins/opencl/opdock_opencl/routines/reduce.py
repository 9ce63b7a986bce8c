"""Combining the values along some axes."""

import math
from collections.abc import Collection, Sequence
from typing import Any, Literal

import numpy as np

from opdock.toolkit.recording import Epilogue, Output, Reduction, Tensor, minimum
from opdock_opencl.codegen.terms import c_type
from opdock_opencl.routines.rows import along_rows
from opdock_opencl.routines.sweep import RANK, pieces_with, sweep_alike
from opdock_opencl.runtime.trace import Trace

Kind = Literal["SUM", "PRODUCT", "GREATER", "LESSER"]
KINDS: dict[Reduction, Kind] = {"sum": "SUM", "mean": "SUM", "product": "PRODUCT", "max": "GREATER", "min": "LESSER"}

_LONGEST_ACROSS, _LONGEST_ALONG = 256, 16384
"""A longer line is reduced in parts, and then those are. That gives every core work, and errors grow more slowly."""
_CENTRES = "origin", "mean"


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


def reduce(trace: Trace, kind: Reduction, x: Tensor, axes: Collection[int]) -> Tensor:
    count = math.prod(x.shape[axis] for axis in axes)
    return _reduce(trace, KINDS[kind], x, axes, count if kind == "mean" else 1)


def moments(trace: Trace, x: Tensor, axes: Collection[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The first value along the axes, the mean of the distances from that, and the variance."""
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    origin = x.restrided(shape, x.strides) if x.size else Tensor.scalar(0).broadcast_to(tuple(shape))
    count = math.prod(x.shape[axis] for axis in axes)
    mean = _reduce(trace, "SUM", x, axes, count, [origin])
    return origin, mean, _reduce(trace, "SUM", x, axes, count, [origin, mean])


def _reduce(
    trace: Trace, kind: Kind, x: Tensor, axes: Collection[int], divisor: int = 1, about: Sequence[Tensor] = ()
) -> Tensor:
    """The reduced axes stay, with size 1.

    `about` may have an origin for each result, which is subtracted from the values. If it also has their mean from
    there, what is combined is their squared deviations.
    """
    order = x.order
    kept, reduced = [axis for axis in order if axis not in axes], [axis for axis in order if axis in axes]
    y = trace.empty([1 if axis in axes else size for axis, size in enumerate(x.shape)], x.dtype, order)
    shape = (*(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in reduced))
    lines = trace.reshaped(x.permuted([*kept, *reduced]), shape)
    _reduce_last(trace, kind, lines, y.permuted(kept), divisor, [each.permuted(kept) for each in about])
    return y


def sum_first(trace: Trace, x: Tensor, output: Output, product: str) -> None:
    """Sum along the first axis, and take the result through an epilogue."""
    _across(trace, "SUM", x.permuted((*range(1, x.rank), 0)), output, 1, product=product)


def scan(trace: Trace, kind: Reduction, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    y = trace.empty(x.shape, x.dtype, x.order)
    rounds = kind == "sum" and x.dtype.startswith("float")
    if y.size:
        length = x.shape[axis]
        source, target = (each.sliced(axis, length - 1, length, -1) if reverse else each for each in (x, y))
        sweep_alike(
            trace,
            "scan",
            "across.cl",
            Epilogue().into(target.at(axis, 0)),
            {"x": source.at(axis, 0)},
            {"length": length, "step": source.strides[axis], "result_step": target.strides[axis]}
            | {"exclusive": int(exclusive)},
            defines={**combining(KINDS[kind], x.dtype), "SCANS": 1} | ({"COMPENSATES": 1} if rounds else {}),
            incoming=x.dtype,
            reads=length,
        )
    return y


def _reduce_last(trace: Trace, kind: Kind, x: Tensor, y: Tensor, divisor: int, about: Sequence[Tensor] = ()) -> None:
    length, is_dense = x.shape[-1], abs(x.strides[-1]) == 1 or not y.shape
    if length > (_LONGEST_ALONG if is_dense else _LONGEST_ACROSS):
        # Across, it is near the square root of the length: one step of Newton's method from 64.
        part = _LONGEST_ALONG // 4 if is_dense else minimum((64 + length // 64) // 2, _LONGEST_ACROSS)
        whole = (length - 1) // part  # the last part is never empty, so that every length has the same launches
        order = None if is_dense else (y.rank, *range(y.rank))
        totals = trace.empty((*y.shape, whole + 1), x.dtype, order)
        parts = x.restrided((*y.shape, whole, part), (*x.strides[:-1], part * x.strides[-1], x.strides[-1]))
        _reduce_last(trace, kind, parts, totals.sliced(-1, 0, whole), 1, [each.with_axis(y.rank) for each in about])
        _reduce_last(trace, kind, x.sliced(-1, whole * part, length - whole * part), totals.at(-1, whole), 1, about)
        _reduce_last(trace, kind, totals, y, divisor)
    elif is_dense:
        for piece, (first, *centres) in pieces_with(Epilogue().into(y), [_starts(x), *about], RANK - 1):
            rows = first.restrided((*first.shape, length), (*first.strides, x.strides[-1]))
            output = piece.viewed(lambda view: view.with_axis(RANK - 1))
            arguments = {name: each.with_axis(RANK - 1) for name, each in zip(_CENTRES, centres)}
            defines = combining(kind, x.dtype) | {"MOMENT": len(about)}
            along_rows(trace, "reduce", rows, output, {**arguments, "divisor": divisor}, defines)
    else:
        _across(trace, kind, x, Epilogue().into(y), divisor, about)


def _across(
    trace: Trace, kind: Kind, x: Tensor, output: Output, divisor: int, about: Sequence[Tensor] = (), product: str = ""
) -> None:
    sweep_alike(
        trace,
        "reduce",
        "across.cl",
        output,
        {"x": _starts(x), **dict(zip(_CENTRES, about))},
        {"length": x.shape[-1], "step": x.strides[-1], "divisor": divisor},
        defines=combining(kind, x.dtype) | {"MOMENT": len(about)},
        incoming=x.dtype,
        reads=x.shape[-1],
        product=product,
    )


def _starts(x: Tensor) -> Tensor:
    return x.restrided(x.shape[:-1], x.strides[:-1])


def search(trace: Trace, kind: Reduction, x: Tensor, axis: int, last: bool) -> Tensor:
    """Two reductions, so that a long axis is shared among the cores."""
    places = trace.reshaped(trace.ramp(x.shape[axis]), (x.shape[axis], *[1] * (x.rank - 1 - axis)))
    nowhere = Tensor.scalar(-1 if last else np.iinfo(np.int64).max, "int64")
    found = trace.mapped(_where_extreme, x, trace.reduce(kind, x, [axis]), places, nowhere, dtype="int64")
    return trace.reduce("max" if last else "min", found, [axis])


def _where_extreme(x: Any, extreme: Any, place: Any, nowhere: Any) -> Any:
    return np.where(np.equal(x, extreme) | np.not_equal(x, x), place, nowhere)
