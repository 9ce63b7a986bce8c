"""Attention in one launch, which never holds all of its scores. attention.cl describes it."""

from typing import Any

from opdock.toolkit.recording import (
    AttentionInputs,
    Epilogue,
    Tensor,
    are_known,
    ceil_div,
    if_less,
    maximum,
    minimum,
)
from opdock_opencl.codegen.terms import Complaint
from opdock_opencl.runtime.trace import WORDS, Trace

_FEW_ON_CPU, _FEW_ON_GPU = 6, 4
"""With no more queries than this, most of a tile would be idle."""
_DEEPEST_CPU_TILE = 256
_ROW_VECTORS = 8
_GPU_TILE_QUERIES, _GPU_TILE_COLUMNS, _GPU_TILE_ITEMS, _GPU_TILE_BYTES = 32, 64, 128, 27 << 10

_Method = tuple[str, str, int, int, dict[str, Any], dict[str, Any]]
"""A launch's name, its file, its groups for each head and their items, and its own arguments and macros."""


def attend(trace: Trace, inputs: AttentionInputs) -> Tensor:
    (batch, heads, queries, depth), (_, groups, keys, value_depth) = inputs.q.shape, inputs.v.shape
    y = trace.empty((batch, heads, queries, value_depth), order=(0, 2, 1, 3))  # the heads are joined next
    if not y.size:
        return y
    arguments: dict[str, Any] = {name: trace.with_dense_rows(x) for name, x in zip("qkv", inputs[:3])}
    arguments |= {"heads": heads, "group": heads // groups, "queries": queries, "keys": keys, "depth": depth}
    arguments |= {"value_depth": value_depth, "scale": float(inputs.scale), "softcap": float(inputs.softcap)}
    arguments |= {"bias": inputs.bias, "biased_keys": minimum(inputs.bias.shape[3], keys)}
    arguments |= {"has_bias": int(inputs.mask != "none"), "hides": int(inputs.mask == "bool")}
    arguments["visible"] = minimum(inputs.visible, keys)
    arguments["hidden"] = WORDS.start if inputs.hidden is None else maximum(inputs.hidden, WORDS.start)
    defines: dict[str, Any] = {"HALVED": int(inputs.k.dtype == "float16")} | ({"CAPS": 1} if inputs.softcap else {})
    complaint = None
    if inputs.lengths is not None:
        arguments["lengths"] = inputs.lengths.broadcast_to((batch,))
        arguments["shifts"], defines["RAGGED"] = (inputs.shifts or Tensor.scalar(0, "int64")).broadcast_to((batch,)), 1
        complaint = Complaint("", "a sequence's length is not between 0 and the number of keys, {}", (keys,))
    if inputs.sinks is not None:
        arguments["sinks"], defines["SINKS"] = inputs.sinks.broadcast_to((heads,)), 1

    def launch(into: Trace, method: _Method) -> None:
        name, file, count, group, own_arguments, own_defines = method
        output, items = Epilogue().into(y.with_axis(0)), batch * heads * count * group
        options: dict[str, Any] = {"group": group, "complaint": complaint, "stays_inside": ("k", "v")}
        into.launch(name, file, items, output, arguments | own_arguments, defines=defines | own_defines, **options)

    schedule = trace.schedule
    if not schedule.on_gpu:
        launch(trace, _on_cpu(trace, queries, depth, value_depth))
    elif schedule.group < _GPU_TILE_ITEMS or schedule.local_bytes < _GPU_TILE_BYTES:
        launch(trace, _in_rows(trace, queries, value_depth))
    else:
        is_few = queries <= _FEW_ON_GPU
        launch(trace, _in_rows(trace, queries, value_depth) if is_few else _in_tiles(queries, value_depth))
        if trace.shapes_vary:
            with trace.anticipating() as others:
                launch(others, _in_tiles(1, value_depth) if is_few else _in_rows(trace, 1, 1))
    return y


def _on_cpu(trace: Trace, queries: int, depth: int, value_depth: int) -> _Method:
    rows, vectors = (8, 3) if trace.schedule.has_wide_vectors else (4, 1)
    tile = if_less(_DEEPEST_CPU_TILE, maximum(depth, value_depth), 1, vectors * trace.schedule.lanes)
    each = if_less(_FEW_ON_CPU, queries, tile, 1)
    tiles = ceil_div(queries, each)
    defines = {"ITEM_ROWS": rows, "VECTORS": vectors, "MOST_DEPTH": _DEEPEST_CPU_TILE, "ROW_VECTORS": _ROW_VECTORS}
    return "attention", "attention_cpu.cl", tiles, 1, {"each": each, "tiles": tiles}, defines


def _in_rows(trace: Trace, queries: int, value_depth: int) -> _Method:
    parts, group = ceil_div(value_depth, _ROW_VECTORS * trace.schedule.lanes), trace.schedule.group
    return (
        "attention.rows",
        "attention_rows.cl",
        queries * parts,
        group,
        {"parts": parts},
        {"ROW_VECTORS": _ROW_VECTORS},
    )


def _in_tiles(queries: int, value_depth: int) -> _Method:
    chunks = 1 if are_known([value_depth]) and value_depth <= _GPU_TILE_COLUMNS else 2
    grid = {"tiles": ceil_div(queries, _GPU_TILE_QUERIES), "parts": ceil_div(value_depth, chunks * _GPU_TILE_COLUMNS)}
    defines = {"CHUNKS": chunks, "ROW_VECTORS": 1}
    return "attention.tiles", "attention_gpu.cl", grid["tiles"] * grid["parts"], _GPU_TILE_ITEMS, grid, defines
