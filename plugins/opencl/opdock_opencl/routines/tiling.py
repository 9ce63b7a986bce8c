"""Choosing how a product is cut up."""

from functools import lru_cache
from typing import NamedTuple

from opdock.toolkit.recording import are_known, ceil_div, maximum, minimum, round_up, sample
from opdock_opencl.routines.guards import size_class
from opdock_opencl.routines.sums import block_length
from opdock_opencl.schedules import THIN, Schedule, Tile

_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_LEAST_PART = 64
_THIN_ROWS, _MOST_ITEMS = 4, 2**31 - 1
_LONGEST_UNSPLIT, _SHORTEST_FORCED_PART = 4608, 2048
_WIDE_SUMS = (6, 64, 1.0), (8, 48, 0.97), (8, 32, 0.85), (12, 16, 0.6)
"""Rows, columns, and their speed against the best."""
_UNKNOWN_COLUMNS = 32
# A GPU's time in multiply-adds of one compute unit at full speed. They are estimates: `tune` measures.
_SLAB_LATENCY = 60_000
_TILE_OVERHEAD_DEPTH = 24
_SUMMING_LAUNCH = 500_000
_SUMMING_EACH = 32


class Dimensions(NamedTuple):
    batches: int
    rows: int
    columns: int
    depth: int

    def classified(self) -> str:
        """A name for products of about this size. Asking for it limits the recording to those."""
        sizes = zip(self, _FIRST_CLASSES)
        return "x".join(str(size) if are_known([size]) else f"<={size_class(size, first)}" for size, first in sizes)


_FIRST_CLASSES = Dimensions(batches=16, rows=64, columns=64, depth=64)


class Tiling(NamedTuple):
    tile: Tile
    splits: int = 1
    """The parts of the depth. A small product has too few tiles to fill a GPU."""


def best_tiling(schedule: Schedule, size: Dimensions, tiles: tuple[Tile, ...]) -> Tiling:
    """A GPU's is the best for the run that is being recorded. It is right for any size, and good for a class."""
    if not schedule.on_gpu:
        return Tiling(_shared_among_cores(_in_registers(tiles[0], size.columns, schedule), size, schedule.units))
    if size.rows <= _THIN_ROWS:
        return Tiling(THIN)
    fewest = _fewest_splits(size, schedule)
    recorded = Dimensions(*map(sample, size))
    tile, splits = _fastest(schedule, recorded, tiles, sample(fewest))
    if _groups(Tiling(tile, splits), recorded) * tile.items > _MOST_ITEMS:
        return Tiling(THIN)  # nearly all of those items would be idle
    return Tiling(tile, fewest if splits == sample(fewest) else maximum(splits, fewest))


@lru_cache(4096)
def _fastest(schedule: Schedule, size: Dimensions, tiles: tuple[Tile, ...], fewest: int) -> Tiling:
    splits = [fewest, *(count for count in _SPLITS if count > fewest and size.depth >= count * _LEAST_PART)]
    return min(
        (Tiling(tile, count) for tile in tiles for count in splits), key=lambda each: _time(each, size, schedule)
    )


def _fewest_splits(size: Dimensions, schedule: Schedule) -> int:
    """A GPU has no registers to spare for summing in blocks, so a long sum stays accurate by being split."""
    if size.depth <= _LONGEST_UNSPLIT:
        return 1
    room = schedule.scratch_bytes // (4 * size.batches * size.rows * size.columns)
    return maximum(minimum(ceil_div(size.depth, block_length(size.depth, _SHORTEST_FORCED_PART)), room), 1)


def _in_registers(tile: Tile, columns: int, schedule: Schedule) -> Tile:
    """With 32 registers of 16 values, the sums are the shape that wastes least on these columns."""
    if not schedule.has_wide_vectors:
        return tile
    wanted = columns if are_known([columns]) else _UNKNOWN_COLUMNS
    rows, width, _ = min(_WIDE_SUMS, key=lambda sums: round_up(wanted, sums[1]) / sums[2])
    return tile._replace(item_rows=rows, item_columns=width)


def _shared_among_cores(tile: Tile, size: Dimensions, cores: int) -> Tile:
    rows = round_up(ceil_div(size.rows, ceil_div(size.rows, tile.rows)), tile.item_rows)
    wanted = ceil_div(8 * cores, size.batches * ceil_div(size.rows, rows))
    across = maximum(wanted, ceil_div(size.columns, tile.columns))
    return tile._replace(rows=rows, columns=round_up(ceil_div(size.columns, across), tile.item_columns))


def _groups(tiling: Tiling, size: Dimensions) -> int:
    tile, splits = tiling
    return size.batches * splits * ceil_div(size.rows, tile.rows) * ceil_div(size.columns, tile.columns)


def _time(tiling: Tiling, size: Dimensions, schedule: Schedule) -> float:
    tile, splits = tiling
    slabs = ceil_div(size.depth, splits * tile.depth)
    work = tile.rows * tile.columns * (slabs * tile.depth + _TILE_OVERHEAD_DEPTH) / tile.speed
    time = ceil_div(_groups(tiling, size), schedule.units) * work + slabs * _SLAB_LATENCY
    if splits > 1:
        time += _SUMMING_LAUNCH + _SUMMING_EACH * splits * size.batches * size.rows * size.columns / schedule.units
    return time
