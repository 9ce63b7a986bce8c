"""The largest or smallest elements of each row, in order. top_k.cl describes the method."""

import math
from typing import Any

from opdock.toolkit.recording import Epilogue, Tensor, ceil_div, if_less
from opdock_opencl.codegen.terms import c_type
from opdock_opencl.routines.gather import read_at
from opdock_opencl.routines.sweep import sweep
from opdock_opencl.runtime.trace import ROUND, Trace

_RUN_BITS = 4


def top_k_of_rows(trace: Trace, x: Tensor, count: int, largest: bool) -> tuple[Tensor, Tensor]:
    *outer, length = x.shape
    rows, on_gpu = math.prod(outer), trace.schedule.on_gpu
    values = trace.empty((rows, count), x.dtype)
    if not values.size:
        return trace.reshaped(values, (*outer, count)), trace.empty((*outer, count), "int64")
    x, run = trace.reshaped(x, (rows, length)), 1 << _RUN_BITS if on_gpu else length
    sides = trace.empty((rows, 2, length) if on_gpu else (rows, 1, count), "int32")
    arguments = {"x": x, "length": length, "count": count, "run": run, "largest": int(largest)}

    def launch(items: int, more: dict[str, object], **defines: int) -> None:
        shape, output, settings = (
            (1, 1, 1, rows, items),
            Epilogue().into(sides),
            {"ELEMENT": c_type(x.dtype), **defines},
        )
        sweep(trace, "top_k", "top_k.cl", shape, output, arguments | more, reads=run, defines=settings, lanes=1)

    launch(ceil_div(length, run), {})
    rounds = 0
    if on_gpu:
        rounds = 1 + sum(if_less(1 << bits, length, 1, 0) for bits in range(_RUN_BITS + 1, 31))
        with trace.repeated(rounds):
            launch(length, {"round": ROUND}, MERGES=1)
    positions = trace.mapped(_widened, sides.at(1, rounds % 2).sliced(1, 0, count), dtype="int64")
    read_at(trace, x, [1], x.restrided(values.shape, (x.strides[0], 0)), positions.with_axis(2), values, in_range=True)
    return trace.reshaped(values, (*outer, count)), trace.reshaped(positions, (*outer, count))


def _widened(x: Any) -> Any:
    return x.astype("int64")
