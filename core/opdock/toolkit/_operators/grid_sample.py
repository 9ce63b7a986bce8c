"""GridSample: formulas make each point's neighbours and their weights, and `interpolate` blends the pixels."""

import math
from collections.abc import Callable

import numpy as np

from opdock._ir.graph import Node
from opdock.toolkit._operators.declare import operator
from opdock.toolkit._operators.resize_formulas import cubic_weight
from opdock.toolkit._recording.epilogues import Epilogue
from opdock.toolkit._recording.expressions import Element
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.type_groups import AS_FLOAT32

_TAPS = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}


def _known_modes(node: Node) -> str | None:
    known = node.attributes["mode"] in _TAPS and node.attributes["padding_mode"] in _PADDINGS
    return None if known else "its mode is unknown"


@operator("GridSample", {"T1": AS_FLOAT32, "T2": AS_FLOAT32}, where=_known_modes)
def grid_sample(trace: Trace, x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str) -> Tensor:
    if x.rank < 3 or grid.rank != x.rank or grid.shape[-1] != x.rank - 2 or grid.shape[0] != x.shape[0]:
        raise ValueError("the grid must have the input's batch and rank, and one coordinate for each spatial axis")
    (images, channels, *space), points = x.shape, grid.shape[1:-1]
    if not x.size or not grid.size:
        return Tensor.scalar(0).broadcast_to((images, channels, *points))
    grid = trace.reshaped(grid, (images, math.prod(points), len(space)))
    pixels, weights = trace.ramp(images).with_axis(1), Tensor.scalar(1)
    for axis, length in enumerate(space):  # each adds an axis of taps in front
        coordinates = grid.at(2, len(space) - 1 - axis).broadcast_to((*[1] * axis, *grid.shape[:2]))
        sizes = trace.integer(length), Tensor.scalar(0 if align_corners else -0.5)
        taps, shares = _taps(trace, coordinates, *sizes, _TAPS[mode], padding_mode)
        pixels = trace.mapped(_flat_index, pixels, taps, sizes[0], dtype="int64")
        weights = trace.mapped(np.multiply, weights, shares) if axis else shares
    rows = trace.reshaped(x.permuted((0, *range(2, x.rank), 1)), (images * math.prod(space), channels))
    table = _TAPS[mode] ** len(space), images * math.prod(points)
    y = trace.interpolate(rows, 0, trace.reshaped(pixels, table), trace.reshaped(weights, table))
    return trace.reshaped(y, (images, *points, channels)).permuted((0, x.rank - 1, *range(1, x.rank - 1)))


def _taps(
    trace: Trace, coordinates: Tensor, length: Tensor, low: Tensor, count: int, padding: str
) -> tuple[Tensor, Tensor]:
    """Indices that are in range, and their weights. `low` is the position of the coordinate -1."""
    placing = Epilogue().after(_PADDINGS[padding], length, low)
    positions = trace.evaluate(placing.after(_position, coordinates, length, low, incoming=False))
    offsets = trace.table(np.arange(count, dtype=np.float32).reshape(-1, *[1] * positions.rank) - (count - 1) // 2)
    neighbours = trace.mapped(_nearest if count == 1 else _neighbour, positions, offsets)
    indexing = Epilogue().after(_index, length, dtype="int64")
    indexing = indexing.after(_reflected, length, low) if padding == "reflection" else indexing
    weighing = Epilogue().after(_if_inside, neighbours, length) if padding == "zeros" else Epilogue()
    weights = trace.evaluate(weighing.after(_WEIGHTS[count], positions, offsets, incoming=False))
    return trace.apply_epilogue(indexing, neighbours), weights


def _span(length: Element, low: Element) -> Element:
    return (length - 1).astype("float32") - 2 * low


def _position(coordinate: Element, length: Element, low: Element) -> Element:
    return (coordinate + 1) / 2 * _span(length, low) + low


def _unchanged(position: Element, length: Element, low: Element) -> Element:
    return position


def _near_border(position: Element, length: Element, low: Element) -> Element:
    """From here on, every tap is on the border."""
    return np.minimum(np.maximum(position, -2), length.astype("float32") + 1)


def _reflected(position: Element, length: Element, low: Element) -> Element:
    period, distance = 2 * _span(length, low), abs(position - low)
    folded = distance - np.floor(distance / period) * period
    return np.where(np.equal(period, 0), 0, low + np.minimum(folded, period - folded))


def _nearest(position: Element, offset: Element) -> Element:
    return np.rint(position + offset)


def _neighbour(position: Element, offset: Element) -> Element:
    return np.floor(position) + offset


def _index(neighbour: Element, length: Element) -> Element:
    """It is in range whatever the neighbour is, even NaN."""
    bounded = np.minimum(np.where(neighbour > 0, neighbour, 0), length.astype("float32"))
    return np.minimum(bounded.astype("int64"), length - 1)


def _if_inside(weight: Element, neighbour: Element, length: Element) -> Element:
    return np.where((neighbour >= 0) & (neighbour < length.astype("float32")), weight, 0)


def _whole_weight(position: Element, offset: Element) -> Element:
    return offset + 1


def _linear_weight(position: Element, offset: Element) -> Element:
    return 1 - abs(offset - (position - np.floor(position)))


def _cubic_weight(position: Element, offset: Element) -> Element:
    return cubic_weight(abs(offset - (position - np.floor(position))), -0.75)


def _flat_index(outer: Element, index: Element, length: Element) -> Element:
    return outer * length + index


_PADDINGS = {"zeros": _unchanged, "border": _near_border, "reflection": _reflected}
_WEIGHTS: dict[int, Callable[..., Element]] = {1: _whole_weight, 2: _linear_weight, 4: _cubic_weight}
