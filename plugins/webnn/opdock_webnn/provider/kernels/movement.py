"""Operators that rearrange elements."""

import math
from collections.abc import Sequence

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit import distinct_axes, integers, normalize_axis, reshape_target, slice_ranges, split_ranges
from opdock_webnn import MLOperand
from opdock_webnn.provider.kernels.registry import kernel, lacks
from opdock_webnn.provider.translator import Translator, as_data


@kernel("Identity", until=13)
@kernel("Identity", "V", since=14)
def identity(b: Translator, x: MLOperand) -> MLOperand:
    return x


def _keeps_all(node: Node) -> str | None:
    training = node.constant(2)
    trains = node.input(2) is not None and (training is None or training.any())
    return "WebNN does not train" if trains else None


@kernel("Dropout", since=7, where=_keeps_all, host_inputs=[1, 2])
def dropout(b: Translator, x: MLOperand, *_: Array | None, node: Node) -> list[MLOperand]:
    masks = (b.constant(as_data(np.ones((), mask.dtype))) for mask in node.outputs[1:] if mask)
    return [x, *(b.expand(mask, x.shape) for mask in masks)]


@kernel("Reshape", since=5)
def reshape(b: Translator, x: MLOperand, shape: Array, *, allowzero: int = 0) -> MLOperand:
    return b.shaped(x, reshape_target(x.shape, integers(shape), bool(allowzero)))


@kernel("Flatten")
def flatten(b: Translator, x: MLOperand, *, axis: int) -> MLOperand:
    axis = axis if axis == x.rank else normalize_axis(axis, x.rank)
    return b.shaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@kernel("Squeeze")
def squeeze(b: Translator, x: MLOperand, given: Array | None = None, *, axes: Sequence[int] | None = None) -> MLOperand:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = {normalize_axis(axis, x.rank) for axis in integers(given, ones if axes is None else axes)}
    return b.shaped(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@kernel("Unsqueeze")
def unsqueeze(b: Translator, x: MLOperand, given: Array | None = None, *, axes: Sequence[int] = ()) -> MLOperand:
    added, sizes = integers(given, axes), iter(x.shape)
    rank = x.rank + len(added)
    return b.shaped(x, [1 if axis in distinct_axes(added, rank) else next(sizes) for axis in range(rank)])


@kernel("Transpose")
def transpose(b: Translator, x: MLOperand, *, perm: Sequence[int] | None = None) -> MLOperand:
    return b.transpose(x, permutation=perm)


@kernel("Expand")
def expand(b: Translator, x: MLOperand, shape: Array) -> MLOperand:
    return b.expand(x, np.broadcast_shapes(x.shape, integers(shape)))


@kernel("ConstantOfShape", "T2")
def constant_of_shape(b: Translator, shape: Array, *, value: Array | None = None) -> MLOperand:
    element = np.zeros((), np.float32) if value is None else value.reshape(())
    return b.expand(b.constant(as_data(element)), integers(shape))


@kernel("Tile", since=6)
def tile(b: Translator, x: MLOperand, repeats: Array) -> MLOperand:
    return b.tile(x, integers(repeats))


@kernel("Concat", since=4)
def concat(b: Translator, *parts: MLOperand | Array, axis: int) -> MLOperand:
    """An empty part comes as an array."""
    axis = normalize_axis(axis, len(parts[0].shape))
    if len({(*part.shape[:axis], 0, *part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ValueError(f"the parts may differ in shape only along axis {axis}")
    return b.concat([part for part in parts if isinstance(part, MLOperand)], axis)


@kernel("Split", since=2)
def split_along(
    b: Translator, x: MLOperand, given: Array | None = None, *, axis: int, split: Sequence[int] = (), node: Node
) -> list[MLOperand | Array]:
    axis = normalize_axis(axis, x.rank)
    spans = split_ranges(x.shape[axis], len(node.outputs), integers(given, split), node.attributes.get("num_outputs"))
    sizes = list(map(len, spans))
    parts = iter(b.split(x, [size for size in sizes if size], axis=axis))
    nothing = np.empty((*x.shape[:axis], 0, *x.shape[axis + 1 :]), node.operands[0].dtype)
    return [next(parts) if size else nothing for size in sizes]


@kernel("Slice", since=10)
def slice_by_inputs(
    b: Translator, x: MLOperand, starts: Array, ends: Array, *axes_and_steps: Array | None
) -> MLOperand:
    return b.cut(x, slice_ranges(x.shape, starts, ends, *axes_and_steps))


@kernel("Slice", until=9)
def slice_by_attributes(
    b: Translator, x: MLOperand, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> MLOperand:
    return b.cut(x, slice_ranges(x.shape, starts, ends, axes))


@kernel("Pad", since=2, host_inputs=[2])
def pad(
    b: Translator,
    x: MLOperand,
    given: Array | None = None,
    filling: Array | None = None,
    axes: Array | None = None,
    *,
    mode: str,
    pads: Sequence[int] = (),
    value: float = 0,
) -> MLOperand:
    if mode not in ("constant", "edge", "reflect"):
        raise lacks(f"padding mode {mode!r}")
    chosen, sides = distinct_axes(integers(axes, range(x.rank)), x.rank), np.zeros((2, x.rank), np.int64)
    sides[:, list(chosen)] = np.reshape(integers(given, pads), (2, len(chosen)))
    (before, after), (skipped, dropped) = np.maximum(sides, 0).tolist(), np.maximum(-sides, 0).tolist()

    def cropped(y: MLOperand) -> MLOperand:
        return b.cut(y, {axis: range(skipped[axis], y.shape[axis] - dropped[axis]) for axis in chosen})

    if not any(before + after):
        return cropped(x)
    if mode != "constant":
        x = cropped(x)
        if mode == "edge" or all(max(ends) < size for size, *ends in zip(x.shape, before, after)):
            return b.pad(x, before, after, mode="reflection" if mode == "reflect" else mode)
        for axis in chosen:  # WebNN reflects only once
            positions = np.pad(np.arange(x.shape[axis]), (before[axis], after[axis]), "reflect")
            x = b.gather(x, b.indices(positions), axis=axis)
        return x
    value = value if filling is None or not filling.size else as_data(filling).item()
    return cropped(b.pad(x, before, after, value=value))  # in this order, because cropping may leave nothing


@kernel("Trilu")
def triangular(b: Translator, x: MLOperand, diagonal: Array | None = None, *, upper: int) -> MLOperand:
    offset = 0 if diagonal is None else max(-x.shape[-2], min(diagonal.item(), x.shape[-1]))
    return b.triangular(x, upper=bool(upper), diagonal=offset)


@kernel("DepthToSpace")
def depth_to_space(b: Translator, x: MLOperand, *, blocksize: int, mode: str = "DCR") -> MLOperand:
    images, depth, height, width = x.shape
    channels, block = depth // blocksize**2, (blocksize, blocksize)
    parts, order = (
        ((*block, channels), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((channels, *block), (0, 1, 4, 2, 5, 3))
    )
    blocks = b.transpose(b.reshape(x, (images, *parts, height, width)), permutation=order)
    return b.reshape(blocks, (images, channels, height * blocksize, width * blocksize))


@kernel("SpaceToDepth")
def space_to_depth(b: Translator, x: MLOperand, *, blocksize: int, mode: str = "DCR") -> MLOperand:
    images, channels, height, width = *x.shape[:2], *(size // blocksize for size in x.shape[2:])
    blocks = b.reshape(x, (images, channels, height, blocksize, width, blocksize))
    deep = b.transpose(blocks, permutation=(0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return b.reshape(deep, (images, channels * blocksize**2, height, width))
