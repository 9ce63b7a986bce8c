"""Rotary position embedding."""

from opdock.plugin import Value
from opdock_microsoft.body import Body
from opdock_microsoft.declaration import operator
from opdock_microsoft.heads import merge_heads, split_heads
from opdock_microsoft.type_groups import FLOATS_UP_TO_32


@operator(
    "RotaryEmbedding",
    "input: T, position_ids: M, cos_cache: T, sin_cache: T",
    "output: T",
    T=FLOATS_UP_TO_32,
    M=("int64",),
)
def rotary_embedding(
    g: Body,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """A single position is that of the first token. onnxruntime ignores `scale` too."""
    if rotary_embedding_dim and not num_heads:
        raise ValueError("rotary_embedding_dim needs num_heads")

    def consecutive() -> Value:
        return g.Add(positions, g.count(g.size(x, -2)))

    ids = g.by_rank(positions, "position_ids", {2: lambda: positions, 1: consecutive, 0: consecutive})
    ids = g.Expand(ids, g.Concat(g.size(x, 0), g.size(x, -2), axis=0))
    tables = [g.Slice(t, [0], [rotary_embedding_dim // 2], [1]) if rotary_embedding_dim else t for t in (cos, sin)]

    def rotate(heads: Value, count: int | None = None) -> Value:
        return g.RotaryEmbedding(
            heads, *tables, ids, interleaved=interleaved, rotary_embedding_dim=rotary_embedding_dim, num_heads=count
        )

    def rotate_merged() -> Value:
        width, half = g.known_size(x, 2), g.known_size(cos, 1)
        if count := num_heads or (width and half and width // (2 * half)):
            return rotate(x, count)
        size = g.Mul(g.size(cos, 1), [2])
        return merge_heads(g, rotate(split_heads(g, x, g.Div(g.size(x, 2), size), size)), g.size(x, 2))

    return g.by_rank(x, "the input", {3: rotate_merged, 4: lambda: rotate(x)})
