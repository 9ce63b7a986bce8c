"""8-bit weights, packed for the integer microkernel.

A panel is `TILE_VECTORS` vectors of columns, and holds in this order:

- an int32 for each column: minus the sum of its weights, which the input's zero point multiplies
- if the weights have zero points, an int32 for each column: minus that, which the sum of a row multiplies
- the weights as [step][column][4], with each segment of the depth filled up to a whole step
- the remainders of its first vector and then of its second, and a position for each

Some instructions saturate where two neighbouring weights add up to more than 128. Such a pair is clipped, and what is
cut off is a remainder. Those of one vector within `WINDOW` bytes of depth share an entry, which is two vectors: the two
bytes that each lane picks from the window, and their two factors as int16.
"""

from typing import NamedTuple

import numpy as np

from opdock.plugin import Array
from opdock.toolkit.recording import Tensor, ceil_div, round_up
from opdock_jit.codegen import matrix_registers
from opdock_jit.codegen.byte_dots import TILE_VECTORS, WINDOW, ByteDot, InPairsOnX86, byte_dot_for
from opdock_jit.runtime.arena import ALIGNMENT
from opdock_jit.runtime.weights import WeightStore

STEP = 4
DIRECTORY_WORDS = 1 + TILE_VECTORS
_LARGEST_PAIR = 128
_PICKS_ZERO = 0x8000
"""In each int16 of an entry's first vector, the upper byte is cleared."""


class ByteWeights(NamedTuple):
    panels: Tensor
    directory: Tensor
    """[group, panel, 1, word]: where a panel starts, and how many entries each of its vectors has."""
    segments: int
    segment_depth: int
    has_zero_points: bool
    dot: ByteDot


class _Remainders(NamedTuple):
    starts: Array
    """The first entry of each vector, and then the number of entries."""
    entries: Array
    positions: Array
    """Each entry's segment, and where its window starts in that."""


def pack(store: WeightStore, weights: Array, zero_points: Array) -> ByteWeights:
    """From [group, column, segment, depth], with a zero point for each [group, column]."""
    dot, (groups, columns, segments, depth) = byte_dot_for(store.target), weights.shape
    width = TILE_VECTORS * dot.lanes
    panels, axes = ceil_div(columns, width) or 1, (2, 3)
    signed = np.zeros((groups, panels * width, segments, round_up(depth, STEP)), np.int8)
    heads = np.zeros((2, groups, panels * width), np.int32)
    zero_points = zero_points.astype(np.int32)
    heads[0, :, :columns] = zero_points * (segments * depth) - weights.sum(axes, np.int32)
    # A column is stored around its own zero point if that fits in int8, and else around the middle of its type.
    limits = np.iinfo(weights.dtype)
    low, high = weights.min(axes, initial=limits.max) - zero_points, weights.max(axes, initial=limits.min) - zero_points
    centres = np.where((low >= -128) & (high <= 127), zero_points, 128 * (weights.dtype == np.uint8))
    np.subtract(
        weights.view(np.int8), centres.astype(np.int8)[..., None, None], out=signed[:, :columns, :, :depth]
    )  # it wraps
    heads[1, :, :columns] = centres - zero_points
    heads = heads[: 1 + heads[1].any()].reshape(-1, groups * panels, width)
    signed = signed.reshape(groups * panels * width, *signed.shape[2:])
    starts, entries, positions = _clip_pairs(signed if isinstance(dot, InPairsOnX86) else signed[..., :0], dot.lanes)
    steps = signed.view(np.int32).reshape(groups * panels, width, signed[0].size // STEP).swapaxes(1, 2)
    spans = list(map(slice, starts[:-1:TILE_VECTORS], starts[TILE_VECTORS::TILE_VECTORS]))
    parts = [(heads[:, at], steps[at], entries[span], positions[span]) for at, span in enumerate(spans)]
    ends = np.cumsum([0, *(round_up(sum(each.nbytes for each in part), ALIGNMENT) for part in parts)])
    # A matrix register reads on beyond the last step.
    packed, is_blank = store.room((int(ends[-1]) + matrix_registers.ROW_BYTES * width,), np.dtype(np.uint8))
    for at, part in zip(ends, parts) if is_blank else ():
        for array in part:
            np.ndarray(array.shape, array.dtype, packed, at)[...] = array
            at += array.nbytes
    directory = np.column_stack((ends[:-1], np.diff(starts).reshape(-1, TILE_VECTORS))).astype(np.int64)
    table = store.constant(directory.reshape(groups, panels, 1, DIRECTORY_WORDS))
    return ByteWeights(Tensor.constant(packed), table, segments, depth, len(heads) > 1, dot)


def _clip_pairs(signed: Array, lanes: int) -> _Remainders:
    """Clip [column, segment, depth] in place."""
    sums = np.add(signed[..., ::2], signed[..., 1::2], dtype=np.int16)
    column, segment, pair = place = np.unravel_index(np.flatnonzero(abs(sums) > _LARGEST_PAIR), sums.shape)
    excess, depth = sums[place] - np.sign(sums[place]) * _LARGEST_PAIR, 2 * pair + 1
    signed[column, segment, depth] -= excess.astype(np.int8)
    windows = signed.shape[1], ceil_div(signed.shape[2], WINDOW) or 1
    # They are in order, so a remainder's rank among those of its column and window is its distance from the first.
    cells = np.ravel_multi_index((column, segment, depth // WINDOW), (len(signed), *windows))
    layer, half = np.divmod(np.arange(len(cells)) - np.searchsorted(cells, cells), 2)
    grid = len(signed) // lanes, *windows, WINDOW // 4
    keys, entry = np.unique(
        np.ravel_multi_index((column // lanes, segment, depth // WINDOW, layer), grid), return_inverse=True
    )
    entries = np.zeros((len(keys), 2, lanes, 2), np.int16)
    entries[entry, 0, column % lanes, half], entries[entry, 1, column % lanes, half] = depth % WINDOW, excess
    entries.view(np.uint16)[:, 0] |= _PICKS_ZERO
    vectors, segments, starts, _ = np.unravel_index(keys, grid)
    positions = np.column_stack((segments, starts * WINDOW)).astype(np.int32)
    return _Remainders(np.searchsorted(vectors, np.arange(grid[0] + 1)), entries, positions)
