"""The native functions that onnxruntime's weight quantisers call, in NumPy. Each fills the arrays that it is given."""

from functools import partial

import numpy as np

from opdock._ir.types import Array, DType

_FP4_MAGNITUDES = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3], np.float32) / 12
"""bitsandbytes' FP4, by code. The fourth bit is the sign."""
_NF4 = np.array(
    [
        *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.09105004, 0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
    ],
    np.float32,
)


def _quantize_matmul(
    bits: int,
    packed: Array,
    weights: Array,
    scales: Array,
    zero_points: Array,
    block_size: int,
    columns: int,
    rows: int,
    is_symmetric: bool,
) -> None:
    """For MatMulNBits: each column's blocks lie together. A symmetric zero point is implied."""
    codes, scale, zero = _quantized(weights[:rows], block_size, bits, is_symmetric, scales.dtype)
    codes.reshape(-1, columns)[rows:] = 0
    _fill(packed, _packed(codes.transpose(2, 0, 1), bits))
    _fill(scales, scale.T)
    if not is_symmetric:
        _fill(zero_points, _packed(zero.T, bits, padding=1 << bits - 1))


def _quantize_qdq_matmul(
    bits: int,
    packed: Array,
    weights: Array,
    scales: Array,
    zero_points: Array,
    block_size: int,
    columns: int,
    rows: int,
    is_symmetric: bool,
) -> None:
    """For DequantizeLinear: the matrix keeps its layout, and symmetric codes are signed."""
    codes, scale, zero = _quantized(weights[:rows], block_size, bits, is_symmetric, scales.dtype, is_symmetric)
    _fill(packed, _packed(codes.reshape(-1)[: rows * columns], bits))
    _fill(scales, scale)
    if not is_symmetric:
        _fill(zero_points, _packed(zero.reshape(-1), bits))


quantize_matmul_2bits, quantize_matmul_4bits, quantize_matmul_8bits = (partial(_quantize_matmul, n) for n in (2, 4, 8))
quantize_qdq_matmul_2bits, quantize_qdq_matmul_4bits = (partial(_quantize_qdq_matmul, n) for n in (2, 4))


def quantize_matmul_bnb4(
    packed: Array, weights: Array, absmax: Array, block_size: int, quant_type: int, columns: int, rows: int
) -> None:
    """For MatMulBnb4. The first of two codes is in the high half of their byte."""
    blocks = _blocks(weights.reshape(-1, 1), block_size)[..., 0]
    largest = abs(blocks).max(1, keepdims=True)
    x = (blocks * _reciprocal(largest)).reshape(-1)[: 2 * packed.size]
    codes = _nearest(x, _NF4) if quant_type else _nearest(abs(x), _FP4_MAGNITUDES) | (x < 0) << 3
    _fill(packed, codes[::2] << 4 | codes[1::2])
    _fill(absmax, largest)


def _quantized(
    weights: Array, block_size: int, bits: int, is_symmetric: bool, dtype: DType, is_signed: bool = False
) -> tuple[Array, ...]:
    """Codes [block, row, column], and each block's scales and zero points [block, column]."""
    blocks, top, middle = _blocks(weights, block_size), (1 << bits) - 1, 1 << bits - 1
    low, high = blocks.min(1, initial=0), blocks.max(1, initial=0)
    if is_symmetric:  # the larger side gets the negative codes, of which there is one more
        scale, zero = np.where(high > -low, high, low) / -middle, np.full_like(low, middle)
    else:
        scale = (high - low) / top
        zero = _rounded(np.divide(-low, scale, out=np.zeros_like(low), where=scale != 0)).clip(0, top)
    scale = scale.astype(dtype)
    lowest = -middle * is_signed
    codes = _rounded(blocks * _reciprocal(scale.astype(np.float32))[:, None] + (zero + lowest)[:, None])
    return (codes.clip(lowest, lowest + top) % (top + 1)).astype(np.uint8), scale, zero.astype(np.uint8)


def _blocks(matrix: Array, size: int) -> Array:
    padded = np.pad(matrix.astype(np.float32), ((0, -len(matrix) % size), (0, 0)))
    return padded.reshape(-1, size, matrix.shape[1])


def _reciprocal(x: Array) -> Array:
    return np.divide(1, x, out=np.zeros_like(x), where=x != 0)


def _rounded(x: Array) -> Array:
    """Halves go away from zero."""
    whole = np.trunc(x)
    return whole + np.trunc(2 * (x - whole))


def _nearest(x: Array, table: Array) -> Array:
    order = table.argsort()
    return order[np.searchsorted((table[order][1:] + table[order][:-1]) / 2, x)]


def _packed(codes: Array, bits: int, padding: int = 0) -> Array:
    """Along the last axis, from the low bits up."""
    count = 8 // bits
    padded = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % count)], constant_values=padding)
    return np.bitwise_or.reduce([padded[..., at::count] << at * bits for at in range(count)])


def _fill(target: Array, values: Array) -> None:
    target[...] = values.reshape(target.shape)
