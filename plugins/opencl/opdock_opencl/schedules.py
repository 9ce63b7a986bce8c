"""How work is cut up for a kind of device."""

from typing import NamedTuple

PANEL = 16
"""A product's right operand lies in panels of this many columns."""


class Tile(NamedTuple):
    """The part of a product that one work-group computes, and the part of that in one work-item's registers."""

    rows: int
    columns: int
    depth: int
    item_rows: int
    item_columns: int
    speed: float = 1.0
    """An estimate for large products, against the schedule's best."""

    @property
    def items(self) -> int:
        return self.rows // self.item_rows * (self.columns // self.item_columns)

    @property
    def local_bytes(self) -> int:
        return 8 * self.depth * (self.rows + 4 + self.columns)


class Limits(NamedTuple):
    """What a schedule must know of a device."""

    units: int
    group: int
    local_bytes: int
    vector_width: int
    allocation: int


class Schedule(NamedTuple):
    on_gpu: bool
    """If so, work-items are many and small, and share local memory. Otherwise each loops over a block of its own."""
    lanes: int
    group: int
    units: int
    tiles: tuple[Tile, ...]
    scratch_bytes: int
    """The most that one round of Winograd's transformed tiles may take, or the parts of a long product."""
    local_bytes: int = 0
    has_wide_vectors: bool = False
    """Whether a CPU has 32 registers of 16 values."""


_GPU_TILES = (
    Tile(128, 128, 8, 8, 8, 1.0),
    Tile(128, 64, 16, 8, 4, 0.85),
    Tile(64, 64, 16, 4, 4, 0.7),
    Tile(128, 32, 16, 4, 4, 0.55),
    Tile(32, 32, 32, 4, 4, 0.5),
)
_SMALLEST_GPU_TILE = Tile(4, 4, 4, 4, 4)
"""One work-item, which is all that OpenCL promises."""
THIN = Tile(1, PANEL, 0, 1, 4)
"""It stands for the GPU's kernel for few rows, which has no tile in local memory."""
_LOCAL_BYTES_OF_AN_ITEM = 160
"""The most that a kernel takes for each item of the schedule's usual group."""


def gpu_schedule(limits: Limits) -> Schedule:
    group = min(128, 1 << min(limits.group, limits.local_bytes // _LOCAL_BYTES_OF_AN_ITEM).bit_length() - 1)
    tiles = tuple(tile for tile in _GPU_TILES if tile.items <= limits.group and tile.local_bytes <= limits.local_bytes)
    scratch_bytes = min(limits.allocation, 256 << 20)
    return Schedule(True, 4, group, limits.units, tiles or (_SMALLEST_GPU_TILE,), scratch_bytes, limits.local_bytes)


def cpu_schedule(limits: Limits) -> Schedule:
    # These sums fill 12 registers of 8 values.
    tiles = (Tile(72, 256, 0, 6, PANEL), Tile(24, 512, 0, 6, PANEL), Tile(144, 64, 0, 6, PANEL))
    return Schedule(False, PANEL, 1, limits.units, tiles, 4 << 20, has_wide_vectors=limits.vector_width >= 16)
