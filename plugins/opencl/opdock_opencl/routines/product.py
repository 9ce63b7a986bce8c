"""One kernel for matrix products and convolutions. product.cl describes its operands."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opdock.toolkit.recording import (
    Buffer,
    Epilogue,
    Output,
    Tensor,
    are_known,
    ceil_div,
    coincide,
    maximum,
    minimum,
    round_up,
)
from opdock_opencl.codegen.terms import c_type
from opdock_opencl.routines.guards import none_positive
from opdock_opencl.routines.reduce import sum_first
from opdock_opencl.routines.rows import power_of_two
from opdock_opencl.routines.sums import block_length
from opdock_opencl.routines.tiling import Dimensions, Tiling, best_tiling
from opdock_opencl.runtime.trace import Trace
from opdock_opencl.schedules import PANEL, THIN

_ROW_AXES = 4
_SHORTEST_BLOCK = 512
_DECODED_BLOCK, _FEW_ROWS = 128, 3
"""The depth that a CPU decodes at a time, where it has more than so few rows. Integers need it to be at most 258."""
_TERMS_OF_A_MEMBER, _FULL_DEVICE, _SHORTEST_THIN_BLOCK = 16, 1 << 20, 64


class Coding(NamedTuple):
    """What a kernel needs for weights that are not plain floats."""

    arguments: Mapping[str, Tensor] = {}
    defines: Mapping[str, Any] = {}
    sums: str = "float32"


PLAIN = Coding()


class Patch(NamedTuple):
    """A row of the left operand that lies on four axes."""

    places: Tensor
    """[depth, 4]: the coordinates of each value."""
    strides: Sequence[int]
    between_runs: Sequence[int]
    """The strides of the axes that a run does not cover."""


class Rows(NamedTuple):
    """The left operand."""

    starts: Tensor
    """Each row's first value: two batch axes, and then at most four axes of rows."""
    step: int
    run: int
    """How many values follow each other `step` apart."""
    depth: int
    patch: Patch | None = None
    """Unless a row is one run."""


def as_panels(trace: Trace, b: Tensor) -> Tensor:
    """[..., depth, columns] as [..., panel, depth, column], which is a view if `b` has whole, aligned panels."""
    *batch, depth, columns = b.shape
    if not (coincide(b.strides[-1], 1) and none_positive([columns % PANEL, *_misalignments(b, b.rank - 1)])):
        distinct = b.restrided(
            [size if step else min(size, 1) for size, step in zip(batch, b.strides)] + [depth, columns], b.strides
        )
        padded = trace.empty((*distinct.shape[:-1], round_up(columns, PANEL)))
        trace.copy(distinct, padded.sliced(-1, 0, columns), "relayout")
        b = padded.broadcast_to((*batch, *padded.shape[-2:]))
    return b.restrided((*batch, ceil_div(columns, PANEL), depth, PANEL), (*b.strides[:-2], PANEL, b.strides[-2], 1))


def multiply(
    trace: Trace, a: Tensor, panels: Tensor, output: Output, name: str = "gemm", coding: Coding = PLAIN
) -> None:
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
    left = Rows(a.restrided(a.shape[:-1], a.strides[:-1]), a.strides[-1], a.shape[-1], a.shape[-1])
    output = output.viewed(lambda view: trace.reshaped(view, (*outer, rows, columns)))
    launch_product(trace, name, left, trace.reshaped(panels, (*outer[:2], *panels.shape[-3:])), output, coding)


def launch_product(trace: Trace, name: str, rows: Rows, panels: Tensor, output: Output, coding: Coding) -> None:
    """`panels` has two batch axes. `output` has those, two axes of rows, and the columns."""
    *batch, outer_rows, inner_rows, columns = output.shape
    if 0 in output.shape:
        return
    merged = [view.view((*batch, 1, outer_rows * inner_rows, columns)) for view in output.views]
    if all(merged):
        output = output._replace(views=[view for view in merged if view])
    schedule, choices = trace.schedule, trace.choices
    size = Dimensions(math.prod(batch), outer_rows * inner_rows, columns, rows.depth)
    has_choice = schedule.on_gpu or choices.tiles or choices.every_tile is not None
    label = size.classified() if has_choice else ""
    chosen = choices.tiles.get(label, choices.every_tile)
    tiles = schedule.tiles if chosen is None else (schedule.tiles[chosen],)
    _launch(trace, name, rows, panels, output, coding, size, best_tiling(schedule, size, tiles), label)
    if trace.shapes_vary and schedule.on_gpu:
        _anticipate(trace, rows, panels, output, coding)


def _anticipate(trace: Trace, rows: Rows, panels: Tensor, output: Output, coding: Coding) -> None:
    """Find the routines of every tiling. They depend on no size, so one element stands for each operand."""
    patch = rows.patch and Patch(rows.patch.places, [0] * len(rows.patch.strides), ())
    operands = Rows(_one_element(rows.starts), 1, 1, 1, patch), _one_element(panels), output.viewed(_one_element)
    with trace.anticipating() as others:
        for tiling in Tiling(THIN), *(Tiling(tile, splits) for tile in trace.schedule.tiles for splits in (1, 2)):
            _launch(others, "", *operands, coding, Dimensions(1, 1, 1, 1), tiling, "")


def _one_element(x: Tensor) -> Tensor:
    return Tensor(Buffer(x.item_size), x.dtype, (1,) * x.rank, (1,) * x.rank)


def _launch(
    trace: Trace,
    name: str,
    rows: Rows,
    panels: Tensor,
    output: Output,
    coding: Coding,
    size: Dimensions,
    tiling: Tiling,
    label: str,
) -> None:
    (tile, splits), final = tiling, output
    if splits > 1:
        parts = trace.empty((output.shape[0], splits, *output.shape[1:]), coding.sums)
        output = Epilogue().into(trace.reshaped(parts, (output.shape[0] * splits, output.shape[1], 1, *size[1:3])))
    counts = ceil_div(size.rows, tile.rows), ceil_div(size.columns, tile.columns)
    x = _with_row_axes(rows.starts)
    arguments: dict[str, Any] = {"x": x, "w": panels, "row_shape": x.shape[2:], "step": rows.step, "run": rows.run}
    arguments |= {"rows": size.rows, "columns": size.columns, "depth": size.depth, "inner_rows": output.shape[3]}
    arguments |= {"batches": output.shape[1], "tiles": counts, "splits": splits}
    arguments["part"] = round_up(ceil_div(size.depth, splits), max(tile.depth, 1))
    arguments |= coding.arguments
    defines: dict[str, Any] = {
        "ITEM_ROWS": tile.item_rows,
        "NUMBER": c_type(coding.sums),
        "WEIGHT": c_type(panels.dtype),
    }
    defines |= coding.defines
    if rows.patch:
        arguments["places"], arguments["patch_strides"], defines["GATHERS"] = rows.patch.places, rows.patch.strides, 1
    items = size.batches * splits * math.prod(counts)
    if tile is THIN:
        file, group, name = "product_thin.cl", trace.schedule.group, f"{name}.thin"
        across = power_of_two(ceil_div(size.columns, 4), min(4, group))
        arguments["tiles"] = size.rows, (panels_across := ceil_div(size.columns, 4 * across))
        items = size.batches * size.rows * panels_across * across
        team = power_of_two(minimum(size.depth // _TERMS_OF_A_MEMBER, _FULL_DEVICE // items), max(group // 4, 1))
        arguments |= {"across": across, "team": team, "block": block_length(size.depth // team, _SHORTEST_THIN_BLOCK)}
        items *= team
    elif trace.schedule.on_gpu:
        file, group, name = "product_gpu.cl", tile.items, f"{name}.{tile.rows}x{tile.columns}"
        defines |= {"TILE_ROWS": tile.rows, "TILE_COLUMNS": tile.columns, "TILE_DEPTH": tile.depth}
        defines["ITEM_COLUMNS"], items = tile.item_columns, items * group
        arguments["x_is_dense"] = _has_whole_vectors(rows)
        arguments["is_plain"] = _is_plain(output)
    else:
        file, group, name = "product_cpu.cl", 1, f"{name}.{tile.item_rows}x{tile.item_columns}"
        arguments["tile"], defines["VECTORS"] = (tile.rows, tile.columns), tile.item_columns // PANEL
        if coding is PLAIN:
            arguments["block"] = block_length(size.depth, _SHORTEST_BLOCK)
        else:
            arguments["block"], defines["DECODES"], defines["FEW_ROWS"] = _DECODED_BLOCK, _DECODED_BLOCK, _FEW_ROWS
    trace.launch(
        name, file, items, output, arguments, defines=defines, incoming=coding.sums, group=group, product=label
    )
    if splits > 1:
        sum_first(trace, parts.permuted((1, 0, *range(2, parts.rank))), final, label)


def _with_row_axes(starts: Tensor) -> Tensor:
    """Merging axes saves the kernel a division, which is not worth a guard."""
    axes = [(1, 1)] * _ROW_AXES
    for size, stride in zip(starts.shape[2:], starts.strides[2:]):
        if are_known([gap := axes[-1][1] - size * stride]) and not gap:
            axes[-1] = axes[-1][0] * size, stride
        elif not are_known([size]) or size > 1:
            axes.append((size, stride))
    sizes, strides = zip(*axes[-_ROW_AXES:])
    return starts.restrided((*starts.shape[:2], *sizes), (*starts.strides[:2], *strides))


def _misalignments(x: Tensor, axes: int) -> list[int]:
    """All are 0 if every position of the first `axes` axes is at the start of a vector of four."""
    steps = (step for size, step in zip(x.shape[:axes], x.strides) if not are_known([size]) or size > 1)
    return [x.start % (4 * x.item_size), *(step % 4 for step in steps)]


def _is_plain(output: Output) -> int:
    strides = [view.strides[-1] for view in output.views]
    misalignments = [each for view in output.views for each in _misalignments(view, view.rank - 1)]
    return _all_zero([output.shape[2] - 1, *(stride - 1 for stride in strides), *misalignments])


def _has_whole_vectors(rows: Rows) -> int:
    lengths = [rows.run, *(rows.patch.between_runs if rows.patch else ())]
    return _all_zero([rows.step - 1, *(each % 4 for each in lengths), *_misalignments(rows.starts, rows.starts.rank)])


def _all_zero(numbers: Sequence[int]) -> int:
    """1 or 0, as an argument of a kernel, and so with no guard."""
    if any(are_known([number]) and number for number in numbers):
        return 0
    return 1 - minimum(sum(maximum(number, -number) for number in numbers), 1)
