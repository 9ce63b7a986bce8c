"""Fixed patterns of moving or masking elements."""

from collections.abc import Iterator

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import choose
from opdock_numpy.arguments import scalar
from opdock_numpy.registry import kernel
from opdock_numpy.tensor.creation import zeros


@kernel("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    if x.ndim != 4 or blocksize < 1 or x.shape[1] % blocksize**2:
        raise ValueError(f"the input must be [N, C, H, W], with C a multiple of the square of blocksize {blocksize}")
    batch, channels, height, width = x.shape
    result = np.empty((batch, channels // blocksize**2, height * blocksize, width * blocksize), x.dtype)
    for deep, spread in _block_cells(x, result, blocksize, mode):
        spread[...] = deep
    return result


@kernel("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    if x.ndim != 4 or blocksize < 1 or x.shape[2] % blocksize or x.shape[3] % blocksize:
        raise ValueError(f"the input must be [N, C, H, W], with H and W multiples of blocksize {blocksize}")
    batch, channels, height, width = x.shape
    result = np.empty((batch, channels * blocksize**2, height // blocksize, width // blocksize), x.dtype)
    for deep, spread in _block_cells(result, x, blocksize, mode):
        deep[...] = spread
    return result


def _block_cells(deep: Array, spread: Array, size: int, mode: str) -> Iterator[tuple[Array, Array]]:
    """Matching views of both layouts, for each cell of a block. One transpose would copy in runs of only `size`."""
    channels_last, channels = choose({"DCR": True, "CRD": False}, mode, "mode"), spread.shape[1]
    for cell in range(size * size if deep.size else 0):
        planes = slice(cell * channels, (cell + 1) * channels) if channels_last else slice(cell, None, size * size)
        yield deep[:, planes], spread[:, :, cell // size :: size, cell % size :: size]


@kernel("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int, time_axis: int) -> Array:
    if x.ndim < 2 or {batch_axis, time_axis} != {0, 1}:
        raise ValueError("the batch and time axes must be the first two")
    batch, steps = x.shape[batch_axis], x.shape[time_axis]
    if lengths.shape != (batch,) or ((lengths < 0) | (lengths > steps)).any():
        raise ValueError(f"sequence_lens must be {batch} lengths from 0 to {steps}")
    times, ends = np.arange(steps), lengths[:, None]
    sources = np.where(times < ends, ends - 1 - times, times)
    return x.swapaxes(0, batch_axis)[np.arange(batch)[:, None], sources].swapaxes(0, batch_axis)


@kernel("Trilu")
def triangle(x: Array, k: Array | None = None, *, upper: int) -> Array:
    if x.ndim < 2:
        raise ValueError("the input must have at least two axes")
    diagonal = 0 if k is None else scalar(k, "k")
    offsets = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    return np.where(offsets >= diagonal if upper else offsets <= diagonal, x, zeros((), x.dtype))
