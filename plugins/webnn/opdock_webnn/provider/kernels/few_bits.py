"""com.microsoft's operators on constant weights of a few bits. Other forms run through the operators' bodies."""

import math

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit import normalize_axis
from opdock.toolkit.recording import ceil_div
from opdock_webnn import MLOperand
from opdock_webnn.provider.kernels.registry import MICROSOFT, kernel, lacks
from opdock_webnn.provider.kernels.weights import dequantized, fits_nibbles, packed_nibbles, signed
from opdock_webnn.provider.translator import Translator


def _has_constants(node: Node, *positions: int) -> str | None:
    is_fed = any(node.input(at) and node.constant(at) is None for at in positions)
    return "its kernel needs constant weights" if is_fed else None


def _is_plain_product(node: Node) -> str | None:
    if node.input(4) or node.attributes.get("weight_prepacked"):
        return "its kernel takes neither g_idx nor prepacked weights"
    return _has_constants(node, 1, 2, 3)


@kernel("MatMulNBits", "", domain=MICROSOFT, where=_is_plain_product)
def matmul_n_bits(
    b: Translator,
    x: MLOperand,
    packed: MLOperand,
    scales: MLOperand,
    zero_points: MLOperand | None = None,
    _: None = None,
    bias: MLOperand | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int,
) -> MLOperand:
    """WebNN multiplies only floats, so every `accuracy_level` gets float32."""
    if min(K, N, block_size) < 1:
        raise ValueError("K, N and block_size must be positive")
    blocks, zeros = ceil_div(K, block_size), None
    values = _fields(b.known[packed], bits).reshape(N, blocks * block_size)[:, :K]
    if zero_points is not None and zero_points.data_type == "uint8":
        zeros = _fields(b.known[zero_points].reshape(N, -1), bits)[:, :blocks].reshape(N, blocks)
    elif zero_points is not None:
        zeros = b.known[zero_points].reshape(N, blocks).astype(np.float32) - (1 << bits - 1)
    weights = dequantized(b, values, b.known[scales].reshape(N, blocks), zeros, 1, block_size)
    rows = b.shaped(b.widened(x), (math.prod(x.shape[:-1]), x.shape[-1]))
    return b.shaped(b.gemm(rows, weights, c=b.widened(bias), b_transpose=True), (*x.shape[:-1], N))


@kernel("GatherBlockQuantized", "", domain=MICROSOFT, where=lambda node: _has_constants(node, 0, 2, 3))
def gather_block_quantized(
    b: Translator,
    data: MLOperand,
    indices: MLOperand,
    scales: MLOperand,
    zero_points: MLOperand | None = None,
    *,
    bits: int,
    block_size: int,
    gather_axis: int,
    quantize_axis: int,
) -> MLOperand:
    """Only the gathered rows are dequantised. An index that is out of range gives zeros."""
    axis, last = normalize_axis(gather_axis, data.rank), data.rank - 1
    if normalize_axis(quantize_axis, data.rank) != last or axis == last or block_size < 1:
        raise lacks("gather of blocks that are not along the last axis")
    values, zeros = b.known[data], None if zero_points is None else b.known[zero_points]
    if values.dtype == np.uint8:
        values, zeros = _fields(values, bits), None if zeros is None else _fields(zeros, bits)
    values, zeros = signed(values, zeros)
    length, depth = values.shape[axis], values.shape[-1]
    if scales.shape != (*values.shape[:-1], ceil_div(depth, block_size)):
        raise ValueError(f"scales of shape {list(scales.shape)} do not suit the data in blocks of {block_size}")

    flat = b.shaped(indices, [math.prod(indices.shape)])
    inside = b.logical_and(b.lesser(flat, b.scalar(length, flat)), b.greater_or_equal(flat, b.scalar(-length, flat)))
    rows, block_numbers = b.indices(flat), b.indices(np.arange(depth) // block_size)

    def spread(parameter: MLOperand) -> MLOperand:
        return b.gather(parameter, block_numbers, axis=last)

    steps = _gathered(b, values, rows, axis)
    if zeros is not None:
        steps = b.sub(steps, spread(_gathered(b, zeros, rows, axis)) if zeros.ndim else b.scalar(zeros.item(), steps))
    y = b.mul(steps, spread(b.widened(b.gather(scales, rows, axis=axis))))
    y = b.where(b.along(inside, axis, y.rank), y, b.scalar(0, y))
    return b.shaped(y, (*y.shape[:axis], *indices.shape, *y.shape[axis + 1 :]))


def _fields(packed: Array, bits: int) -> Array:
    """An int8 for each field along the last axis, less the default zero point. The lowest bits come first."""
    if bits not in (2, 4, 8):
        raise ValueError(f"bits is {bits}; expected 2, 4 or 8")
    fields = np.stack([packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], axis=-1)
    return (fields - (1 << bits - 1)).view(np.int8).reshape(*packed.shape[:-1], -1)


def _gathered(b: Translator, table: Array, rows: MLOperand, axis: int) -> MLOperand:
    """As float32. No browser gathers int4, so a table of such numbers is gathered as bytes, which are then split."""
    if not fits_nibbles(table):
        return b.cast(b.gather(b.known_constant(table), rows, axis=axis), "float32")
    pairs = b.cast(b.gather(b.known_constant(packed_nibbles(table)), rows, axis=axis), "float32")
    pairs = b.reshape(pairs, (*pairs.shape, 1))
    high = b.floor(b.linear(pairs, alpha=1 / 16))
    nibbles = b.concat([b.sub(pairs, b.linear(high, alpha=16)), high], table.ndim)
    nibbles = b.reshape(nibbles, (*pairs.shape[:-2], 2 * pairs.shape[-2]))
    numbers = b.where(b.greater(nibbles, b.scalar(7, nibbles)), b.linear(nibbles, beta=-16), nibbles)
    return b.cut(numbers, {table.ndim - 1: range(table.shape[-1])})
