"""The 4-bit weights of the bitsandbytes library: each indexes a table of 16 values, with a scale for each block."""

import math

import numpy as np

from opdock.plugin import Array, Value
from opdock.toolkit.recording import ceil_div
from opdock_microsoft.body import INT32, Body
from opdock_microsoft.declaration import operator
from opdock_microsoft.type_groups import FLOATS_UP_TO_32

_FP4 = np.outer([1, -1], [0, 1 / 16, 8, 12, 4, 6, 2, 3]).ravel() / 12
_NF4 = np.ravel(
    [
        [-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453],
        [-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0],
        [0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224],
        [0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0],
    ]
)
_MOST_DEQUANTIZED = 1 << 22
"""A constant matrix of up to this many weights is dequantised once, when the model loads."""
_SLAB = 1 << 20
"""A larger one stays packed, and each run dequantises about this many weights at a time."""


@operator("MatMulBnb4", "A: T1, B: T2, absmax: T1", "Y: T1", T1=FLOATS_UP_TO_32, T2=("uint8",), widen=True)
def matmul_bnb4(
    g: Body,
    a: Value,
    b: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    """The blocks run through the whole matrix of N rows, and so need not end where a row does."""
    if min(K, N, block_size) < 1 or block_size % 2 or quant_type not in (0, 1):
        raise ValueError("K, N and block_size must be positive, block_size even, and quant_type 0 or 1")
    table = _pairs(_NF4 if quant_type else _FP4)
    sliced = transB and N * K > _MOST_DEQUANTIZED
    aligned_rows = block_size // math.gcd(K, block_size)
    rows = aligned_rows * ceil_div(_SLAB, aligned_rows * K) if sliced else N
    slabs, blocks = ceil_div(N, rows), ceil_div(rows * K, block_size)

    def in_slabs(x: Value, size: int, *slab: int) -> Value:
        missing = slabs * math.prod(slab) - size
        x = g.Reshape(x, [size])
        return g.Reshape(g.Pad(x, [0, missing]) if missing else x, [slabs, *slab] if sliced else slab)

    def product(packed: Value, scales: Value) -> list[Value]:
        values = g.Reshape(g.Gather(table, g.Cast(packed, to=INT32)), [blocks, block_size])
        weights = g.Reshape(g.Slice(g.Reshape(g.Mul(values, scales), [-1]), [0], [rows * K]), [rows, K])
        return [g.MatMul(a, g.Transpose(weights, perm=[1, 0]) if transB else weights)]

    parts = (
        in_slabs(b, ceil_div(N * K, 2), blocks, block_size // 2),
        in_slabs(scales, ceil_div(N * K, block_size), blocks, 1),
    )
    if not sliced:
        return product(*parts)[0]
    y = g.Scan(*parts, body=g.subgraph(product, 2), num_scan_inputs=2, scan_output_axes=[-2])
    return g.Slice(g.shaped(y, g.Shape(a, end=-1), [slabs * rows]), [0], [N], [-1])


def _pairs(values: Array) -> Array:
    """The two values of each byte. Its high bits come first."""
    return np.stack([values.repeat(16), np.tile(values, 16)], axis=1).astype(np.float32)
