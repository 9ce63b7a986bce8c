"""Quantised constants. They stay quantised in the graph, which works out their floats as it runs."""

import math

import numpy as np

from opdock.plugin import Array
from opdock.toolkit.recording import ceil_div
from opdock_webnn import MLOperand
from opdock_webnn.provider.translator import FEW_BITS, QuantizedWeight, Translator


def dequantized(
    b: Translator, values: Array, scale: Array | None, zero_point: Array | None, axis: int = 0, block: int = 0
) -> MLOperand:
    """As float32. A parameter is one number, or has one for each position along `axis`, or for each `block` there.

    Chromium fails to build a dequantizeLinear of a constant with a scale for each channel if a reshape, a transpose or
    a depthwise conv2d follows, and is six times as slow with blocks. So the blocks get an axis, and broadcast.
    """
    values, zero_point = signed(values, zero_point)
    shape = values.shape or (1,)
    outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    block = min(block, length)
    blocks, padded = ceil_div(length, block or 1), values.reshape(outer, length, inner)
    if block and length % block:
        padded = np.pad(padded, [(0, 0), (0, blocks * block - length), (0, 0)])
    layout = (outer * blocks, block, inner) if block else padded.shape

    def broadcasting(parameter: Array | None) -> Array | None:
        if parameter is None:
            return None
        return parameter.reshape((-1, 1, inner) if block and parameter.size > 1 else (1, -1, 1))

    weight = b.dequantized(QuantizedWeight(padded.reshape(layout), broadcasting(scale), broadcasting(zero_point)))
    if padded.shape[1] > length:
        weight = b.cut(b.shaped(weight, padded.shape), {1: range(length)})
    return b.shaped(weight, values.shape)


def signed(values: Array, zero_point: Array | None) -> tuple[Array, Array | None]:
    """Types of under 8 bits as int8 from -8 to 7, which an export stores as int4. A zero point of 0 is left out."""
    if values.dtype.name in FEW_BITS:
        shift = np.int8(8 if values.dtype.name == "uint4" else 0)
        zero_point = np.asarray((np.int8(0) if zero_point is None else zero_point.astype(np.int8)) - shift)
        values = np.asarray(values.astype(np.int8) - shift)
    return values, zero_point if zero_point is not None and zero_point.any() else None


def packed_nibbles(values: Array) -> Array:
    """Pairs of int8 from -8 to 7 along the last axis as bytes, with the first of each in the low bits."""
    nibbles = values.view(np.uint8) & 15
    packed, high = nibbles[..., 0::2].copy(), nibbles[..., 1::2]
    packed[..., : high.shape[-1]] |= high << 4
    return packed


def fits_nibbles(values: Array) -> bool:
    return values.dtype == np.int8 and bool(values.min() >= -8 and values.max() <= 7)
