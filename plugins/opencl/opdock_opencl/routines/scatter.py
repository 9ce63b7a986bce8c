"""Writing at indices: the Scatters. scatter.cl describes the two methods."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from opdock.toolkit.recording import Epilogue, Tensor, Update, are_known, minimum
from opdock_opencl.codegen.terms import Complaint, c_type
from opdock_opencl.routines.elementwise import as_bits
from opdock_opencl.routines.gather import out_of_range, read_at
from opdock_opencl.routines.rows import power_of_two
from opdock_opencl.routines.sweep import RANK, pieces_with, sweep, sweep_alike
from opdock_opencl.runtime.trace import Trace

_COMBINATIONS = {"none": "REPLACE", "add": "SUM", "mul": "PRODUCT", "max": "GREATER", "min": "LESSER"}
_MOST_OWNERS, _FULL_DEVICE, _UPDATES_OF_AN_OWNER = 1024, 1 << 16, 8


class _Shared(NamedTuple):
    """What both methods give the kernel."""

    places: dict[str, Any]
    defines: dict[str, Any]
    complaint: Complaint


def write_at(
    trace: Trace, y: Tensor, axes: Sequence[int], base: Tensor, indices: Tensor, updates: Tensor, how: Update
) -> None:
    lengths = tuple(y.shape[axis] for axis in axes)
    if not y.size or not updates.size:  # nothing is written, but a bad index is still an error
        if axes:
            read_at(trace, y, axes, base, indices, trace.empty(updates.shape, y.dtype))
        return
    if how == "none":
        base, updates = as_bits(base), as_bits(updates)
    if not axes:
        indices = Tensor.scalar(0, "int64").broadcast_to((*indices.shape[:-1], 1))
    places: dict[str, Any] = {"lengths": lengths or (0,), "steps": [y.strides[axis] for axis in axes] or (0,)}
    places["index_step"] = indices.strides[-1]
    defines = {"DEPTH": len(axes), "ELEMENT": c_type(base.dtype)}
    complaint = Complaint("", out_of_range(len(axes)), lengths)
    if how == "none" and trace.schedule.on_gpu:
        _by_claims(trace, y, base, indices.at(-1, 0), updates, _Shared(places, defines, complaint))
    else:
        _in_order(trace, base, indices, updates, _Shared(places, defines | {"COMBINE": _COMBINATIONS[how]}, complaint))


def _by_claims(trace: Trace, y: Tensor, base: Tensor, indices: Tensor, updates: Tensor, shared: _Shared) -> None:
    places, defines, complaint = shared
    claims = trace.copy(Tensor.scalar(-1, "int32"), trace.empty(y.shape, "int32")).restrided(base.shape, base.strides)
    inputs = {"indices": indices, "order": trace.reshaped(trace.ramp(indices.size), indices.shape)}
    first: dict[str, Any] = {"defines": defines | {"CLAIMS": 1}, "complaint": complaint}
    sweep_alike(trace, "scatter.claims", "scatter.cl", Epilogue().into(claims), inputs, places, lanes=1, **first)
    inputs |= {"claims": claims, "updates": updates}
    sweep_alike(trace, "scatter", "scatter.cl", Epilogue().into(base), inputs, places, lanes=1, defines=defines)


def _in_order(trace: Trace, base: Tensor, indices: Tensor, updates: Tensor, shared: _Shared) -> None:
    places, defines, complaint = shared
    meeting = [axis for axis, stride in enumerate(base.strides) if are_known([stride]) and not stride]
    apart, count = (
        [axis for axis in range(base.rank) if axis not in meeting],
        math.prod(base.shape[at] for at in meeting),
    )

    def in_lines(x: Tensor) -> Tensor:
        """The axes on which updates may meet become the first."""
        moved = x.permuted([*meeting, *apart, *range(base.rank, x.rank)])
        return trace.reshaped(moved, (count, *moved.shape[len(meeting) :]))

    indices, updates, target = in_lines(indices), in_lines(updates), base.permuted(apart)
    places |= {"index_step": indices.strides[-1], "count": count}
    places |= {"indices_step": indices.strides[0], "updates_step": updates.strides[0]}
    wanted = minimum(count // _UPDATES_OF_AN_OWNER, _FULL_DEVICE // target.size)
    owners = power_of_two(wanted, _MOST_OWNERS) if trace.schedule.on_gpu else 1
    for piece, views in pieces_with(Epilogue().into(target), [indices.at(-1, 0).at(0, 0), updates.at(0, 0)], RANK - 1):
        shape = (owners, *piece.shape)
        y, *inputs = (view.restrided(shape, (0, *view.strides)) for view in (*piece.views, *views))
        arguments = dict(zip(("indices", "updates"), inputs)) | places
        options: dict[str, Any] = {"reads": count, "defines": defines, "lanes": 1, "complaint": complaint}
        sweep(trace, "scatter", "scatter.cl", shape, Epilogue().into(y), arguments, **options)
