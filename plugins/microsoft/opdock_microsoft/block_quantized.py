"""Weights of a few bits, with a scale for each block."""

import numpy as np

from opdock.plugin import Value, dtype_to_onnx
from opdock.toolkit import normalize_axis
from opdock.toolkit.recording import ceil_div
from opdock_microsoft.body import INT64, Body
from opdock_microsoft.declaration import operator
from opdock_microsoft.type_groups import FLOATS_UP_TO_32

_UINT8, _INT8 = (dtype_to_onnx(np.dtype(name)) for name in ("uint8", "int8"))
_SMALL_FLOATS = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn")


@operator(
    "MatMulNBits",
    "A: T1, B: T2, scales: T1, zero_points?: T3, g_idx?: T4, bias?: T1",
    "Y: T1",
    T1=FLOATS_UP_TO_32,
    T2=("uint8",),
    T3=("uint8", *FLOATS_UP_TO_32),
    T4=("int32",),
    widen=True,
)
def matmul_n_bits(
    g: Body,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None,
    groups: Value | None,
    bias: Value | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value | None:
    """Constant weights are dequantised once, when the model loads. No `accuracy_level` then loses anything."""
    if weight_prepacked or (zero_points and zero_points.dtype is None):
        return None
    if min(K, N, block_size) < 1:
        raise ValueError("K, N and block_size must be positive")
    if 0 in (g.known_size(b, axis) for axis in range(3)):  # an omitted projection
        return g.plus(g.ConstantOfShape(g.Concat(g.Shape(a, end=-1), [N], axis=0)), bias)
    blocks = ceil_div(K, block_size)

    def by_column(parameter: Value) -> Value:
        """From [N, blocks] to what broadcasts over the weights."""
        parameter = g.Reshape(parameter, [N, blocks])
        return g.Gather(parameter, g.Slice(groups, [0], [K]), axis=1) if groups else g.Unsqueeze(parameter, [2])

    if zero_points and zero_points.dtype == np.uint8:
        zero_points = g.Slice(_unpack(g, g.Reshape(zero_points, [N, -1]), bits), [0], [blocks], [1])
    steps = g.Reshape(_unpack(g, g.Reshape(b, [N, -1]), bits), [N, -1] if groups else [N, blocks, block_size])
    steps = g.real(g.Slice(steps, [0], [K], [1]) if groups else steps)
    centered = g.Sub(steps, by_column(g.real(zero_points)) if zero_points else float(1 << bits - 1))
    weights = g.Slice(g.Reshape(g.Mul(centered, by_column(scales)), [N, -1]), [0], [K], [1])
    return g.plus(g.MatMul(a, g.Transpose(weights, perm=[1, 0])), bias)


@operator(
    "GatherBlockQuantized",
    "data: T1, indices: Tind, scales: T2, zero_points?: T1",
    "output: T2",
    T1=("int4", "uint4", "uint8", *_SMALL_FLOATS),
    T2=FLOATS_UP_TO_32,
    Tind=("int32", "int64"),
)
def gather_block_quantized(
    g: Body,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value | None:
    """Only the gathered rows are dequantised. An index that is out of range gives zeros."""
    dtype, rank = data.dtype, data.rank
    if dtype is None or rank is None:
        return None
    axis, blocked = normalize_axis(gather_axis, rank), normalize_axis(quantize_axis, rank)
    packed = dtype == np.uint8 and bits != 8
    if block_size < 0 or (packed and axis in (blocked, rank - 1)):
        raise ValueError("block_size cannot be negative, nor gather_axis the packed or the quantised axis of bytes")
    block = block_size or g.size(data, blocked)
    flat, length = g.Cast(g.Reshape(indices, [-1]), to=INT64), g.size(data, axis)
    rows = g.Mod(flat, length)

    def gathered(table: Value, positions: Value) -> Value:
        if dtype != np.uint8:  # Gather takes no narrower types
            table = g.real(table) if dtype.name in _SMALL_FLOATS else g.Cast(table, to=_INT8)
        selected = g.Gather(table, positions, axis=axis)
        return g.real(_unpack(g, selected, bits) if packed else selected)

    def spread(parameter: Value) -> Value:
        return parameter if axis == blocked else g.Gather(parameter, block_numbers, axis=blocked)

    steps = gathered(data, rows)
    block_numbers = g.Div(g.count(g.size(steps, blocked)), block)
    block_rows = g.Div(rows, block) if axis == blocked else rows
    if zero_points:
        steps = g.Sub(steps, spread(gathered(zero_points, block_rows)))
    elif dtype == np.uint8:
        steps = g.Sub(steps, float(1 << bits - 1))
    scale_rows = g.Mod(block_rows, g.size(scales, axis)) if dtype.name in _SMALL_FLOATS else block_rows  # may broadcast
    values = g.Mul(steps, spread(g.Gather(scales, scale_rows, axis=axis)))
    inside = g.And(g.Less(flat, length), g.GreaterOrEqual(flat, g.Neg(length)))
    values = g.Where(g.Reshape(inside, [-1, *[1] * (rank - axis - 1)]), values, 0.0)
    shape = g.Concat(g.Shape(values, end=axis), g.Shape(indices), g.Shape(values, start=axis + 1), axis=0)
    return g.Reshape(values, shape, allowzero=1)


def _unpack(g: Body, packed: Value, bits: int) -> Value:
    """A byte for each field along the last axis. The lowest bits come first."""
    if bits not in (2, 4, 8):
        raise ValueError(f"bits is {bits}; expected 2, 4 or 8")
    if bits == 8:
        return packed
    mask = g.Cast((1 << bits) - 1, to=_UINT8)
    shifted = (g.BitShift(packed, g.Cast(shift, to=_UINT8), direction="RIGHT") for shift in range(0, 8, bits))
    fields = g.Concat(*(g.Unsqueeze(g.BitwiseAnd(part, mask), [-1]) for part in shifted), axis=-1)
    shape = g.Concat(g.Shape(packed, end=-1), g.Mul(g.size(packed, -1), [8 // bits]), axis=0)
    return g.Reshape(fields, shape, allowzero=1)
