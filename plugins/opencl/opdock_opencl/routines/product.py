"""One kernel for matrix products and convolutions. product.cl describes its operands."""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np

from opdock.plugin import Array
from opdock.toolkit.recording import Epilogue, Output, Tensor, ceil_div, coalesce, round_up
from opdock_opencl.routines.reduce import sum_first
from opdock_opencl.routines.sums import block_length
from opdock_opencl.routines.tiling import Size, Tiling, best_tiling
from opdock_opencl.runtime.trace import Trace
from opdock_opencl.schedules import PANEL

_ROW_AXES = 4
_SHORTEST_BLOCK = 512


class Rows(NamedTuple):
    """The left operand."""

    starts: Tensor
    """Each row's first value: two batch axes, and then at most four axes of rows."""
    step: int
    run: int
    """How many values follow each other `step` apart."""
    offsets: Array | None = None
    """From a row's first value to each of its values, unless it is one run."""


def as_panels(trace: Trace, b: Tensor) -> Tensor:
    """[..., depth, columns] as [..., panel, depth, column], which is a view if `b` has whole, aligned panels."""
    *batch, depth, columns = b.shape
    if columns % PANEL or not _is_plain(b):
        distinct = b.restrided(
            [size if step else min(size, 1) for size, step in zip(batch, b.strides)] + [depth, columns], b.strides
        )
        padded = trace.empty((*distinct.shape[:-1], round_up(columns, PANEL)))
        trace.copy(distinct, padded.sliced(-1, range(columns)), "relayout")
        b = padded.broadcast_to((*batch, *padded.shape[-2:]))
    return b.restrided((*batch, ceil_div(columns, PANEL), depth, PANEL), (*b.strides[:-2], PANEL, b.strides[-2], 1))


def multiply(trace: Trace, a: Tensor, panels: Tensor, output: Output, name: str = "gemm") -> None:
    """NumPy's matmul of matrices. Batch axes on which the panels repeat become more rows."""
    *batch, rows, columns = output.shape
    if 0 in output.shape:
        return
    a, panels = a.broadcast_to((*batch, rows, a.shape[-1])), panels.broadcast_to((*batch, *panels.shape[-3:]))
    shared = len(batch)
    while shared and (batch[shared - 1] == 1 or not panels.strides[shared - 1]):
        shared -= 1
    for own in range(shared, len(batch) + 1):
        outer = math.prod(batch[: max(own - 1, 0)]), batch[own - 1] if own else 1, math.prod(batch[own:])
        if output.views[0].view((*outer, rows, columns)):
            break
    a = trace.reshaped(a, (*outer, *a.shape[-2:]))
    for _ in batch[own:]:
        panels = panels.at(own, 0)
    left = Rows(a.restrided(a.shape[:-1], a.strides[:-1]), a.strides[-1], a.shape[-1])
    output = output.viewed(lambda view: trace.reshaped(view, (*outer, rows, columns)))
    launch_product(trace, name, left, trace.reshaped(panels, (*outer[:2], *panels.shape[-3:])), output)


def launch_product(trace: Trace, name: str, rows: Rows, panels: Tensor, output: Output) -> None:
    """`panels` has two batch axes. `output` has those, two axes of rows, and the columns."""
    *batch, outer_rows, inner_rows, columns = output.shape
    if 0 in output.shape:
        return
    merged = [view.view((*batch, 1, outer_rows * inner_rows, columns)) for view in output.views]
    if all(merged):
        output = output._replace(views=[view for view in merged if view])
    schedule, size = trace.schedule, Size(math.prod(batch), outer_rows * inner_rows, columns, panels.shape[-2])
    chosen = trace.choices.tiles.get(str(size), trace.choices.every_tile)
    tiles = schedule.tiles if chosen is None else (schedule.tiles[chosen],)
    _launch(trace, name, rows, panels, output, size, best_tiling(schedule, size, tiles))
    if trace.shapes_vary and schedule.on_gpu:
        others = type(trace)(schedule, trace.choices, False)
        for tile in schedule.tiles:
            for splits in 1, 2:
                with contextlib.suppress(MemoryError):  # the parts of a huge product, which is never split
                    _launch(others, name, rows, panels, output, size, Tiling(tile, splits))
        trace.anticipated += (call.routine for call in others.calls)


def _launch(trace: Trace, name: str, rows: Rows, panels: Tensor, output: Output, size: Size, tiling: Tiling) -> None:
    (tile, splits), final = tiling, output
    if splits > 1:
        parts = trace.empty((output.shape[0], splits, *output.shape[1:]))
        output = Epilogue().into(trace.reshaped(parts, (output.shape[0] * splits, output.shape[1], 1, *size[1:3])))
    counts = ceil_div(size.rows, tile.rows), ceil_div(size.columns, tile.columns)
    x = _with_row_axes(rows.starts)
    arguments: dict[str, Any] = {"x": x, "w": panels, "row_shape": x.shape[2:], "step": rows.step, "run": rows.run}
    arguments |= {"rows": size.rows, "columns": size.columns, "depth": size.depth, "inner_rows": output.shape[3]}
    arguments |= {"batches": output.shape[1], "tiles": counts, "splits": splits}
    arguments["part"] = round_up(ceil_div(size.depth, splits), max(tile.depth, 1))
    defines: dict[str, Any] = {"ITEM_ROWS": tile.item_rows}
    if rows.offsets is not None:
        arguments["offsets"], defines["GATHERS"] = Tensor.constant(rows.offsets.astype(np.int32)), 1
    if trace.schedule.on_gpu:
        file, group, name = "product_gpu.cl", tile.items, f"{name}.{tile.rows}x{tile.columns}"
        defines |= {"TILE_ROWS": tile.rows, "TILE_COLUMNS": tile.columns, "TILE_DEPTH": tile.depth}
        defines |= {"ITEM_COLUMNS": tile.item_columns} | ({"HALVED": 1} if panels.dtype == "float16" else {})
        arguments["x_is_dense"] = int(_has_whole_vectors(rows))
        arguments["is_plain"] = int(output.shape[2] == 1 and all(map(_is_plain, output.views)))
    else:
        file, group, name = "product_cpu.cl", 1, f"{name}.{tile.item_rows}x{PANEL}"
        arguments["tile"], arguments["block"] = (tile.rows, tile.columns), block_length(size.depth, _SHORTEST_BLOCK)
    items = size.batches * splits * math.prod(counts) * group
    trace.launch(name, file, items, output, arguments, defines=defines, group=group, product=str(size))
    if splits > 1:
        sum_first(trace, parts.permuted((1, 0, *range(2, parts.rank))), final, str(size))


def _with_row_axes(starts: Tensor) -> Tensor:
    sizes, (strides,) = coalesce(starts.shape[2:], [starts.strides[2:]])
    missing = [1] * (_ROW_AXES - len(sizes))
    return starts.restrided((*starts.shape[:2], *missing, *sizes), (*starts.strides[:2], *missing, *strides))


def _is_aligned(x: Tensor, axes: int) -> bool:
    """Whether every position of the first `axes` axes is at the start of a vector of four."""
    steps = (step for size, step in zip(x.shape[:axes], x.strides) if size > 1)
    return x.start % (4 * x.item_size) == 0 and all(step % 4 == 0 for step in steps)


def _is_plain(x: Tensor) -> bool:
    return x.strides[-1] == 1 and _is_aligned(x, x.rank - 1)


def _has_whole_vectors(rows: Rows) -> bool:
    aligned_runs = rows.offsets is None or not (rows.offsets[:: rows.run] % 4).any()
    return rows.step == 1 and rows.run % 4 == 0 and aligned_runs and _is_aligned(rows.starts, rows.starts.rank)
