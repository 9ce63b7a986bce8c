"""Weights of 2, 4 or 8 bits, which stay packed on the device. few_bits.cl describes their layout."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit.recording import Epilogue, Output, Tensor, round_up
from opdock_opencl.codegen.terms import c_type
from opdock_opencl.routines.product import Coding, multiply
from opdock_opencl.routines.sweep import sweep
from opdock_opencl.runtime.trace import Trace
from opdock_opencl.runtime.weights import DeviceWeights

_STEP = 16


@dataclass(frozen=True, eq=False)
class Packed:
    words: Tensor
    coding: Coding


def pack(store: DeviceWeights, fields: Array, scales: Array, zero_points: Array | None, bits: int, size: int) -> Packed:
    if lacking := -fields.shape[1] % (_STEP * bits // 8):
        fields = np.pad(fields, [(0, 0), (0, lacking)])
    arguments = {"scales": store.panels(scales.T, "float32")}
    defines: dict[str, Any] = {"BITS": bits, "BLOCK": size}
    if zero_points is not None and (zero_points != 1 << bits - 1).any():
        dtype = "uint8" if zero_points.dtype == np.uint8 else "float32"
        arguments["zero_points"], defines["ZERO_POINTS"] = store.panels(zero_points.T, dtype), c_type(dtype)
    return Packed(store.panels(np.ascontiguousarray(fields).view("<u4").T, "uint32"), Coding(arguments, defines))


def multiply_packed(trace: Trace, x: Tensor, weights: Packed, output: Output, allows_int8: bool) -> None:
    """The arithmetic is float32, whatever the node allows."""
    rows, depth = x.shape
    if depth % _STEP:
        padded = trace.copy(Tensor.scalar(0), trace.empty((rows, round_up(depth, _STEP))))
        trace.copy(x, padded.sliced(1, 0, depth))
        x = padded
    multiply(trace, trace.with_dense_rows(x), weights.words, output, "gemm.few_bits", weights.coding)


def look_up(trace: Trace, table: Packed, columns: int, depth: int, indices: Tensor) -> Tensor:
    y = trace.empty((1, 1, 1, indices.size, depth))
    arguments = {"w": table.words.with_axis(0).with_axis(0), **table.coding.arguments, "columns": columns}
    arguments["indices"] = trace.reshaped(indices, (indices.size,))
    sweep(trace, "gather", "look_up.cl", y.shape, Epilogue().into(y), arguments, defines=table.coding.defines, lanes=1)
    return trace.reshaped(y, (*indices.shape, depth))
