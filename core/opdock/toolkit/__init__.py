"""What several providers need, written once."""

from opdock._contract.weights import WeightCache
from opdock._escaping import printable
from opdock._interrupts import uninterrupted
from opdock._ir.attributes import choose
from opdock._ir.geometry import (
    Window,
    average_divisors,
    distinct_axes,
    integers,
    normalize_axis,
    pool_window,
    reshape_target,
    slice_ranges,
    sliding_window,
    split_ranges,
    transposed_window,
)
from opdock._ir.types import is_narrow_float, type_bits
from opdock._writing import write_files
from opdock.toolkit._disk_cache import DiskCache
from opdock.toolkit._graph_compiler import GraphCompiler
from opdock.toolkit._options import parse_options
from opdock.toolkit._resampling import Resampling, filter_taps, resize_plan, to_index

__all__ = [
    "DiskCache",
    "GraphCompiler",
    "Resampling",
    "WeightCache",
    "Window",
    "average_divisors",
    "choose",
    "distinct_axes",
    "filter_taps",
    "integers",
    "is_narrow_float",
    "normalize_axis",
    "parse_options",
    "pool_window",
    "printable",
    "reshape_target",
    "resize_plan",
    "slice_ranges",
    "sliding_window",
    "split_ranges",
    "to_index",
    "transposed_window",
    "type_bits",
    "uninterrupted",
    "write_files",
]
