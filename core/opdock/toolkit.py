"""What several providers need, written once."""

from opdock._contract.weights import WeightCache
from opdock._ir.geometry import (
    Window,
    average_divisors,
    distinct_axes,
    normalize_axis,
    reshape_target,
    slice_range,
    sliding_window,
    transposed_window,
)
from opdock._ir.resampling import Resampling, filter_taps, resize_plan
from opdock._ir.types import is_narrow_float
from opdock._session.compiler import GraphCompiler

__all__ = [
    "GraphCompiler",
    "Resampling",
    "WeightCache",
    "Window",
    "average_divisors",
    "distinct_axes",
    "filter_taps",
    "is_narrow_float",
    "normalize_axis",
    "reshape_target",
    "resize_plan",
    "slice_range",
    "sliding_window",
    "transposed_window",
]
