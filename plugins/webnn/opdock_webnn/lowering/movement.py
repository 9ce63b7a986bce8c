"""Operators that rearrange, gather or scatter elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock.plugin import Value
from opdock_webnn.api.operands import MLOperand, Number, Sizes
from opdock_webnn.lowering.emitter import Emitter, lowers

_BY_AXIS = {"gather": "Gather", "gather_elements": "GatherElements", "scatter_elements": "ScatterElements"}


@lowers("reshape", "expand", exact=True)
def to_shape(g: Emitter, input: MLOperand, new_shape: Sizes) -> Value:
    return g(g.name.title(), input, new_shape)


@lowers("transpose", exact=True)
def transpose(g: Emitter, input: MLOperand, permutation: Sizes | None) -> Value:
    return g.permuted(input, range(input.rank), permutation or range(input.rank)[::-1])


@lowers("reverse", exact=True)
def reverse(g: Emitter, input: MLOperand, axes: Sizes | None) -> Value:
    chosen = range(input.rank) if axes is None else axes
    if not chosen:
        return g("Identity", input)
    last = [-1] * len(chosen)
    return g("Slice", input, last, [-input.shape[axis] - 1 for axis in chosen], chosen, last)


@lowers("concat", exact=True)
def concat(g: Emitter, inputs: Sequence[MLOperand], axis: int) -> Value:
    return g("Concat", *inputs, axis=axis)


@lowers("split", exact=True)
def split(g: Emitter, input: MLOperand, axis: int, **sized_by_results: Any) -> list[Value]:
    return g.several(len(g.results), "Split", input, [part.shape[axis] for part in g.results], axis=axis)


@lowers("slice", exact=True)
def slice_(g: Emitter, input: MLOperand, starts: Sizes, sizes: Sizes, strides: Sizes | None) -> Value:
    ends = [start + size for start, size in zip(starts, sizes)]
    return g("Slice", input, starts, ends, range(input.rank), strides) if input.rank else g("Identity", input)


@lowers("tile", exact=True)
def tile(g: Emitter, input: MLOperand, repetitions: Sizes) -> Value:
    return g("Tile", input, repetitions) if input.rank else g("Identity", input)


@lowers("pad", exact=True)
def pad(
    g: Emitter, input: MLOperand, beginning_padding: Sizes, ending_padding: Sizes, mode: str, value: Number
) -> Value:
    if not input.rank:
        return g("Identity", input)
    return g("Pad", input, beginning_padding + ending_padding, value, mode=mode.removesuffix("ion"))


@lowers("triangular", exact=True)
def triangular(g: Emitter, input: MLOperand, upper: bool, diagonal: int) -> Value:
    return g("Trilu", input, np.array(diagonal, np.int64), upper=int(bool(upper)))


@lowers(*_BY_AXIS, exact=True)
def by_axis(g: Emitter, input: MLOperand, indices: MLOperand, axis: int, updates: MLOperand | None = None) -> Value:
    return g(_BY_AXIS[g.name], input, _clamped(g, indices, input.shape[axis]), updates, axis=axis)


@lowers("gather_nd", "scatter_nd", exact=True)
def by_position(g: Emitter, input: MLOperand, indices: MLOperand, updates: MLOperand | None = None) -> Value:
    positions = _clamped(g, indices, input.shape[: indices.shape[-1]])
    return g("ScatterND" if updates else "GatherND", input, positions, updates)


def _clamped(g: Emitter, indices: MLOperand, sizes: int | Sizes) -> Value:
    """An index that is out of range is an error in ONNX."""
    lengths = np.array(sizes, np.int64)
    return g("Min", g("Max", g.cast(indices, "int64"), np.asarray(-lengths)), np.asarray(lengths - 1))
