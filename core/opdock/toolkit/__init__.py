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
from opdock.toolkit._ml.attributes import class_labels, label_mapping, linear_terms, per_feature, typed_list
from opdock.toolkit._ml.forest import Forest
from opdock.toolkit._ml.tree_attributes import read_forest
from opdock.toolkit._options import parse_options
from opdock.toolkit._resampling import Resampling, filter_taps, resize_plan, to_index

__all__ = [
    "DiskCache",
    "Forest",
    "GraphCompiler",
    "Resampling",
    "WeightCache",
    "Window",
    "average_divisors",
    "choose",
    "class_labels",
    "distinct_axes",
    "filter_taps",
    "integers",
    "is_narrow_float",
    "label_mapping",
    "linear_terms",
    "normalize_axis",
    "parse_options",
    "per_feature",
    "pool_window",
    "printable",
    "read_forest",
    "reshape_target",
    "resize_plan",
    "slice_ranges",
    "sliding_window",
    "split_ranges",
    "to_index",
    "transposed_window",
    "type_bits",
    "typed_list",
    "uninterrupted",
    "write_files",
]
