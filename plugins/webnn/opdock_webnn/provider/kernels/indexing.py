"""Gathering and scattering. WebNN clamps an index that is out of range, where ONNX makes it an error."""

import math
from collections.abc import Sequence

import numpy as np

from opdock.plugin import Node
from opdock.toolkit import normalize_axis
from opdock_webnn import MLOperand
from opdock_webnn.provider.kernels.registry import kernel
from opdock_webnn.provider.translator import Translator


def _check(b: Translator, indices: MLOperand, sizes: Sequence[int]) -> None:
    """With several sizes, the last axis of the indices has a coordinate for each."""
    lengths = np.array(sizes, indices.data_type)
    if indices in b.known and ((b.known[indices] >= -lengths) & (b.known[indices] < lengths)).all():
        return
    rows = b.shaped(indices, (math.prod(indices.shape) // len(sizes), len(sizes)))
    outside = b.logical_or(b.lesser(rows, b.constant(-lengths)), b.greater_or_equal(rows, b.constant(lengths)))
    axes = f"an axis of size {sizes[0]}" if len(sizes) == 1 else f"axes of sizes {list(sizes)}"
    b.forbid(outside, f"an index is out of bounds for {axes}")


@kernel("Gather")
def gather(b: Translator, x: MLOperand, indices: MLOperand, *, axis: int) -> MLOperand:
    axis = normalize_axis(axis, x.rank)
    _check(b, indices, [x.shape[axis]])
    return b.gather(x, indices, axis=axis)


@kernel("GatherElements")
def gather_elements(b: Translator, x: MLOperand, indices: MLOperand, *, axis: int) -> MLOperand:
    """In ONNX the indices may cover less than the input on the other axes."""
    axis = normalize_axis(axis, x.rank)
    _check(b, indices, [x.shape[axis]])
    covered = b.cut(x, {each: range(size) for each, size in enumerate(indices.shape) if each != axis})
    return b.gather_elements(covered, indices, axis=axis)


@kernel("GatherND", where=lambda node: "WebNN has no batch_dims" if node.attributes.get("batch_dims") else None)
def gather_nd(b: Translator, x: MLOperand, indices: MLOperand) -> MLOperand:
    y = b.gather_nd(x, indices)
    _check(b, indices, x.shape[: indices.shape[-1]])
    return y


def _overwrites(node: Node) -> str | None:
    return None if node.attributes.get("reduction", "none") == "none" else "WebNN's scatters only overwrite"


@kernel("Scatter")
@kernel("ScatterElements", where=_overwrites)
def scatter_elements(b: Translator, x: MLOperand, indices: MLOperand, updates: MLOperand, *, axis: int) -> MLOperand:
    """Where the indices cover less than the input on another axis, the rest of it is set aside."""
    axis = normalize_axis(axis, x.rank)
    for other, (size, length) in enumerate(zip(indices.shape, x.shape)):
        if other != axis and size < length:
            covered, rest = b.split(x, [size, length - size], axis=other)
            return b.concat([scatter_elements(b, covered, indices, updates, axis=axis), rest], other)
    _check(b, indices, [x.shape[axis]])
    return b.scatter_elements(x, b.indices(indices), updates, axis=axis)


@kernel("ScatterND", where=_overwrites)
def scatter_nd(b: Translator, x: MLOperand, indices: MLOperand, updates: MLOperand) -> MLOperand:
    y = b.scatter_nd(x, b.indices(indices), updates)
    _check(b, indices, x.shape[: indices.shape[-1]])
    return y
