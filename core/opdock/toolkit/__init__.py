"""What several providers need, written once."""

from typing import TYPE_CHECKING

from opdock._lazy import lazy_names

_HOMES = {
    "_cache.disk_cache": "DiskCache",
    "_contract.weights": "WeightCache",
    "_escaping": "printable",
    "_interrupts": "uninterrupted",
    "_ir.choices": "choose",
    "_ir.geometry": (
        "Window average_divisors distinct_axes integers normalize_axis pool_window reshape_target "
        "slice_ranges sliding_window split_ranges transposed_window"
    ),
    "_ir.types": "is_narrow_float type_bits",
    "_writing": "write_files",
    "toolkit._fingerprint": "fingerprint",
    "toolkit._graph_compiler": "GraphCompiler",
    "toolkit._ml.attributes": "class_labels label_mapping linear_terms per_feature typed_list",
    "toolkit._ml.forest": "Forest",
    "toolkit._ml.tree_attributes": "read_forest",
    "toolkit._resampling": "Resampling filter_taps resize_plan to_index",
    "toolkit._static_shapes": "StaticShapeProvider",
    "toolkit._to_onnx": "to_onnx",
}

if TYPE_CHECKING:  # which would take __getattr__ to mean that every name exists
    from opdock._cache.disk_cache import DiskCache as DiskCache
    from opdock._contract.weights import WeightCache as WeightCache
    from opdock._escaping import printable as printable
    from opdock._interrupts import uninterrupted as uninterrupted
    from opdock._ir.choices import choose as choose
    from opdock._ir.geometry import Window as Window
    from opdock._ir.geometry import average_divisors as average_divisors
    from opdock._ir.geometry import distinct_axes as distinct_axes
    from opdock._ir.geometry import integers as integers
    from opdock._ir.geometry import normalize_axis as normalize_axis
    from opdock._ir.geometry import pool_window as pool_window
    from opdock._ir.geometry import reshape_target as reshape_target
    from opdock._ir.geometry import slice_ranges as slice_ranges
    from opdock._ir.geometry import sliding_window as sliding_window
    from opdock._ir.geometry import split_ranges as split_ranges
    from opdock._ir.geometry import transposed_window as transposed_window
    from opdock._ir.types import is_narrow_float as is_narrow_float
    from opdock._ir.types import type_bits as type_bits
    from opdock._writing import write_files as write_files
    from opdock.toolkit._fingerprint import fingerprint as fingerprint
    from opdock.toolkit._graph_compiler import GraphCompiler as GraphCompiler
    from opdock.toolkit._ml.attributes import class_labels as class_labels
    from opdock.toolkit._ml.attributes import label_mapping as label_mapping
    from opdock.toolkit._ml.attributes import linear_terms as linear_terms
    from opdock.toolkit._ml.attributes import per_feature as per_feature
    from opdock.toolkit._ml.attributes import typed_list as typed_list
    from opdock.toolkit._ml.forest import Forest as Forest
    from opdock.toolkit._ml.tree_attributes import read_forest as read_forest
    from opdock.toolkit._resampling import Resampling as Resampling
    from opdock.toolkit._resampling import filter_taps as filter_taps
    from opdock.toolkit._resampling import resize_plan as resize_plan
    from opdock.toolkit._resampling import to_index as to_index
    from opdock.toolkit._static_shapes import StaticShapeProvider as StaticShapeProvider
    from opdock.toolkit._to_onnx import to_onnx as to_onnx
else:
    __all__, __getattr__, __dir__ = lazy_names(globals(), _HOMES)
