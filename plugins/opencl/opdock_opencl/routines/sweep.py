"""Launching a kernel once for each vector of a shape: SWEEP in common.cl."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opdock.toolkit.recording import Output, Tensor, are_known, ceil_div, if_less, maximum, minimum, round_up, sample
from opdock_opencl.routines.guards import none_positive
from opdock_opencl.runtime.trace import Trace

RANK = 5

_BLOCK_VALUES = 8192
"""About what a work-item on a CPU reads. It repays finding its place, and leaves work for every core."""
_CROSSING_COLUMNS = 64


def sweep(
    trace: Trace,
    name: str,
    file: str,
    shape: Sequence[int],
    output: Output,
    arguments: Mapping[str, Any],
    *,
    reads: int = 1,
    **options: Any,
) -> None:
    """`shape` and `output` have RANK axes, and each result takes about `reads` loads. The options are `launch`'s."""
    *outer, rows, columns = shape
    if not math.prod(shape):
        return
    lanes = options.get("lanes") or trace.schedule.lanes
    block = 1, lanes
    if not trace.schedule.on_gpu:
        values = maximum(_BLOCK_VALUES // maximum(reads, 1), lanes)
        width = round_up(minimum(columns, values), lanes)
        tensors = (each for each in (*output.views, *arguments.values()) if type(each) is Tensor)
        if any([*map(sample, each.shape)] == [*map(sample, shape)] and _crosses(each) for each in tensors):
            narrow = minimum(_CROSSING_COLUMNS, round_up(columns, lanes))
            width = if_less(1, rows, narrow, width)  # the next rows use the rest of its cache lines
        block = maximum(values // width, 1), width
    blocks = ceil_div(rows, block[0]), ceil_div(columns, block[1])
    grid = {"shape": tuple(shape), "block": block, "blocks": blocks}
    trace.launch(name, file, math.prod((*outer, *blocks)), output, {**arguments, **grid}, **options)


def sweep_alike(
    trace: Trace,
    name: str,
    file: str,
    output: Output,
    inputs: Mapping[str, Tensor],
    arguments: Mapping[str, Any] = {},
    **options: Any,
) -> None:
    """Sweep an output of any rank, with `inputs` that broadcast to it, in the order that suits their memory."""
    lanes = options.get("lanes") or trace.schedule.lanes
    for piece, views in pieces_with(output, list(inputs.values()), RANK, 1 if trace.schedule.on_gpu else lanes // 2):
        sweep(trace, name, file, piece.shape, piece, {**dict(zip(inputs, views)), **arguments}, **options)


def pieces_with(
    output: Output, inputs: Sequence[Tensor], rank: int, fewest_columns: int = 1
) -> Iterator[tuple[Output, list[Tensor]]]:
    """The output in parts of `rank` axes, each with the matching views of the inputs."""
    if 0 in output.shape:
        return
    own = len(output.views)
    joint = output._replace(views=[*output.views, *(x.broadcast_to(output.shape) for x in inputs)]).coalesced()
    axes = _walking_order(joint, fewest_columns)
    for piece in joint.viewed(lambda view: view.permuted(axes)).pieces(rank):
        yield piece._replace(views=piece.views[:own]), piece.views[own:]


def _walking_order(output: Output, fewest_columns: int) -> list[int]:
    """Any order is right. Only that for few columns has a guard, since it would be slow for many."""
    axes = list(range(len(output.shape)))
    if len(axes) < 2:
        return axes
    rows, columns = output.shape[-2:]
    is_tall = sample(rows) >= fewest_columns or not are_known([rows])
    if is_tall and none_positive([columns + 1 - fewest_columns]):  # full vectors gain more than dense ones
        return [*axes[:-2], axes[-1], axes[-2]]
    crossing = next((view.strides for view in output.views if _crosses(view)), None)
    if crossing is not None:
        axes.insert(-1, axes.pop(min(axes[:-1], key=lambda axis: abs(sample(crossing[axis])) or math.inf)))
    return axes


def _crosses(x: Tensor) -> bool:
    """Whether its last axis goes across its memory, in the run that is being recorded."""
    return abs(sample(x.strides[-1])) > 1
