"""What a decoder's attention needs: rotary positions, and a cache that is written in the middle."""

import math

import numpy as np

from opdock.toolkit import choose, normalize_axis
from opdock_webnn import MLOperand
from opdock_webnn.api.operators.checks import replaced
from opdock_webnn.provider.kernels.indexing import gather
from opdock_webnn.provider.kernels.integers import modulo
from opdock_webnn.provider.kernels.registry import kernel
from opdock_webnn.provider.translator import Translator


@kernel("TensorScatter")
def tensor_scatter(
    b: Translator, cache: MLOperand, update: MLOperand, starts: MLOperand | None = None, *, axis: int, mode: str
) -> MLOperand:
    axis = normalize_axis(axis, cache.rank)
    batch, capacity, count = cache.shape[0], cache.shape[axis], update.shape[axis]
    if axis == 0 or replaced(update.shape, axis, capacity) != cache.shape or count > capacity:
        raise ValueError("the update must match the cache, but for a shorter sequence on an axis other than 0")
    if starts is not None and starts.shape != (batch,):
        raise ValueError(f"write_indices must have the shape [{batch}]")
    first = b.constant(np.zeros((batch, 1, 1), np.int64)) if starts is None else b.reshape(starts, (batch, 1, 1))
    positions = b.add(first, b.constant(np.arange(count, dtype=np.int64)))
    if choose({"linear": False, "circular": True}, mode, "mode"):
        positions = modulo(b, positions, b.known_constant(np.array(capacity, np.int64)), fmod=0)
    elif starts is not None:
        outside = b.logical_or(b.lesser(first, b.scalar(0, first)), b.greater(first, b.scalar(capacity - count, first)))
        b.forbid(outside, f"the update is written outside the cache's {capacity} positions")
    sequences, width = math.prod(cache.shape[:axis]), math.prod(cache.shape[axis + 1 :])
    rows = b.add(b.indices(np.arange(sequences).reshape(batch, -1, 1) * capacity), b.indices(positions))
    written = b.scatter_nd(
        b.shaped(cache, (sequences * capacity, width)),
        b.shaped(rows, (sequences * count, 1)),
        b.shaped(update, (sequences * count, width)),
    )
    return b.shaped(written, cache.shape)


@kernel("RotaryEmbedding")
def rotary_embedding(
    b: Translator,
    x: MLOperand,
    cos: MLOperand,
    sin: MLOperand,
    positions: MLOperand | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> MLOperand:
    if x.rank != 4 and (x.rank != 3 or num_heads < 1):
        raise ValueError("the input must have four axes, or three and num_heads")
    heads = b.widened(x if x.rank == 4 else b.reshape(x, (*x.shape[:2], num_heads, x.shape[2] // num_heads)))
    size = heads.shape[3]
    half, is_odd = divmod(rotary_embedding_dim or size, 2)
    if is_odd or 2 * half > size or min(cos.shape[-1], sin.shape[-1]) < half:
        raise ValueError("an even part of each head must turn, and the tables must have an angle for each pair")

    def for_all_heads(table: MLOperand) -> MLOperand:
        table = b.cut(table if positions is None else gather(b, table, positions, axis=0), {2: range(half)})
        batch, length, _ = table.shape
        return b.reshape(b.widened(table), (batch, 1, length, half) if x.rank == 4 else (batch, length, 1, half))

    cos, sin = for_all_heads(cos), for_all_heads(sin)
    spans = (range(0, 2 * half, 2), range(1, 2 * half, 2)) if interleaved else (range(half), range(half, 2 * half))
    real, imaginary = (b.cut(heads, {3: span}) for span in spans)
    parts = [b.sub(b.mul(real, cos), b.mul(imaginary, sin)), b.add(b.mul(real, sin), b.mul(imaginary, cos))]
    if interleaved:
        pairs = b.concat([b.reshape(part, (*part.shape, 1)) for part in parts], 4)
        parts = [b.reshape(pairs, (*pairs.shape[:3], 2 * half))]
    if 2 * half < size:
        parts.append(b.cut(heads, {3: range(2 * half, size)}))
    return b.shaped(b.concat(parts, 3), x.shape)
