"""What several providers need, written once."""

from opdock._ir.geometry import Window, normalize_axis, reshape_target, slice_range, sliding_window, transposed_window
from opdock._ir.types import is_narrow_float

__all__ = [
    "Window",
    "is_narrow_float",
    "normalize_axis",
    "reshape_target",
    "slice_range",
    "sliding_window",
    "transposed_window",
]
