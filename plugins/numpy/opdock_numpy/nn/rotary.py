"""Rotary position embeddings."""

from opdock.plugin import Array
from opdock_numpy.nn.attention import merge_heads, split_heads
from opdock_numpy.registry import arithmetic


@arithmetic("RotaryEmbedding")
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = split_heads(x, num_heads)
    width = rotary_embedding_dim or heads.shape[3]
    if positions is not None:
        if ((positions < 0) | (positions >= len(cos))).any():
            raise IndexError(f"a position is out of range for a cache of {len(cos)}")
        cos, sin = cos[positions], sin[positions]
    if width > heads.shape[3] or cos.ndim != 3 or 2 * cos.shape[2] != width or sin.shape != cos.shape:
        raise ValueError(f"the caches must give {width / 2:g} angles a token, for heads of at least {width} values")
    half = width // 2
    first, second = (slice(0, width, 2), slice(1, width, 2)) if interleaved else (slice(half), slice(half, width))
    y, cos, sin = heads.copy("K"), cos[:, None], sin[:, None]
    y[..., first] = heads[..., first] * cos - heads[..., second] * sin
    y[..., second] = heads[..., first] * sin + heads[..., second] * cos
    return merge_heads(y) if x.ndim == 3 else y
