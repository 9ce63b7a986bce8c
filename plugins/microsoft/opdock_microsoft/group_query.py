"""The attention of current decoders, which keeps its own cache and positions."""

from opdock.plugin import Operand, Value
from opdock_microsoft.body import INT64, Body
from opdock_microsoft.declaration import operator
from opdock_microsoft.heads import check_heads, merge_heads, split_heads
from opdock_microsoft.type_groups import FLOATS_UP_TO_32

_SCORE_STAGES = {1: 0, 2: 3}
"""The standard's `qk_matmul_output_mode` for each `qk_output`."""


@operator(
    "GroupQueryAttention",
    "query: T, key?: T, value?: T, past_key?: T_CACHE, past_value?: T_CACHE, seqlens_k: M, total_sequence_length: M, "
    "cos_cache?: T, sin_cache?: T, position_ids?: int64, attention_bias?: T, head_sink?: T, "
    "k_scale?: T_KV_SCALE, v_scale?: T_KV_SCALE, q_norm_weight?: T, k_norm_weight?: T, query_seqlens?: M",
    "output: T, present_key?: T_CACHE, present_value?: T_CACHE, output_qk?: T",
    T=FLOATS_UP_TO_32,
    T_CACHE=(*FLOATS_UP_TO_32, "int8", "uint8", "float8_e4m3fn"),
    T_KV_SCALE=("float32",),
    M=("int32",),
)
def group_query_attention(
    g: Body,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None,
    sin: Value | None,
    position_ids: Value | None,
    bias: Value | None,
    sinks: Value | None,
    k_scale: Value | None,
    v_scale: Value | None,
    q_norm: Value | None,
    k_norm: Value | None,
    query_lengths: Value | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int | None = None,
) -> tuple[Value | None, ...] | None:
    check_heads(num_heads=num_heads, kv_num_heads=kv_num_heads)
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise ValueError("key and value must be given together, and so must past_key and past_value")
    if do_rotary and not (cos and sin):
        raise ValueError("do_rotary needs cos_cache and sin_cache")
    if local_window_size == 0 or (g.wants(3) and qk_output not in _SCORE_STAGES):
        raise ValueError("local_window_size cannot be 0, and output_qk needs a qk_output of 1 or 2")
    if sliding_window_cache or {k_quant_type, v_quant_type} != {"NONE"}:
        return None
    q, k, v = _heads(g, query, key, value, num_heads, kv_num_heads)
    q = g.RMSNormalization(q, q_norm, epsilon=q_norm_epsilon or qk_norm_epsilon) if q_norm else q
    k = g.RMSNormalization(k, k_norm, epsilon=k_norm_epsilon or qk_norm_epsilon) if k_norm else k

    # Each sequence has `lengths` tokens after this step, and had `starts` before it.
    queries, total = g.size(query, 1), g.Reshape(g.Cast(total_length, to=INT64), [1])
    lengths = g.Add(g.Reshape(g.Cast(last_positions, to=INT64), [-1]), 1)
    added = g.Cast(query_lengths, to=INT64) if query_lengths else g.Min(g.Max(lengths, 0), queries)
    starts = g.Sub(lengths, added)
    positions = g.Add(g.Unsqueeze(starts, [1]), g.count(queries))
    if do_rotary and cos and sin:
        ids = _given_positions(g, position_ids, queries, total) if position_ids else positions
        q, k = (_rotated(g, x, cos, sin, ids, rotary_interleaved) for x in (q, k))
    present = [_appended(g, past, new, starts, total) for past, new in ((past_key, k), (past_value, v))]

    mask = _visible(g, positions, lengths, total, causal, local_window_size)
    k, v = (g.Slice(cache, [0], total, [2]) for cache in present)
    if bias or sinks or smooth_softmax == 1:
        mask = g.Where(mask, g.Slice(bias, [0], total, [3]) if bias else 0.0, float("-inf"))
        k, v = _without_unused(g, k, v, starts, lengths, total, local_window_size)
    if sinks or smooth_softmax == 1:
        k, v, mask = _with_sink(g, k, v, mask, sinks, num_heads)
    stage = _SCORE_STAGES.get(qk_output) if g.wants(3) else None
    options = {"scale": scale or None, "softcap": softcap, "qk_matmul_output_mode": stage}
    y, *others = g.several("Attention", 1 if stage is None else 4, q, k, v, mask, **options)
    scores = g.Slice(others[-1], [0], total, [3]) if others else None
    return merge_heads(g, y, g.size(query, 2) if key else None), *present, scores


def _heads(g: Body, query: Value, key: Value | None, value: Value | None, heads: int, kv_heads: int) -> list[Value]:
    if key is None or value is None:
        all_heads = heads + 2 * kv_heads
        packed = split_heads(g, query, [all_heads], g.size(query, 2, all_heads))
        return g.several("Split", 3, packed, [heads, kv_heads, kv_heads], axis=1)
    parts = (query, heads), (key, kv_heads), (value, kv_heads)
    return [split_heads(g, x, [count], g.size(x, 2, count)) for x, count in parts]


def _given_positions(g: Body, ids: Value, queries: Operand, total: Value) -> Value:
    """A first prompt counts on from the first id, whatever the others are."""
    counted = g.Add(g.Slice(ids, [0, 0], [1, 1]), g.count(queries))
    return g.Where(g.Equal(total, queries), counted, g.Slice(ids, [0], queries, [1]))


def _rotated(g: Body, x: Value, cos: Value, sin: Value, ids: Value, interleaved: int) -> Value:
    """The tables' width decides how much of each head turns."""
    ids = g.Slice(ids, [0], g.size(x, 2), [1])  # a layer that shares another's cache has no new keys
    half = g.known_size(cos, 1)
    if half is not None:
        return g.RotaryEmbedding(x, cos, sin, ids, interleaved=interleaved, rotary_embedding_dim=2 * half)
    width = g.Mul(g.size(cos, 1), [2])
    turned = g.RotaryEmbedding(g.Slice(x, [0], width, [3]), cos, sin, ids, interleaved=interleaved)
    return g.Concat(turned, g.Slice(x, width, g.size(x, 3), [3]), axis=3)


def _appended(g: Body, past: Value | None, new: Value, starts: Value, total: Value) -> Value:
    """The cache grows to `total` rows, unless it is a buffer that has them already."""
    cache = past or g.Slice(new, [0], [0], [2])
    growth = g.Max(g.Sub(total, g.size(cache, 2)), 0)
    return g.TensorScatter(g.Pad(cache, g.Concat([0], growth, axis=0), None, [2]), new, starts)


def _visible(g: Body, positions: Value, lengths: Value, total: Value, causal: int, window: int) -> Value:
    """Which keys each query sees, as [batch, 1, queries or 1, keys]."""
    keys, here = g.count(total), g.Unsqueeze(positions, [1, 3])
    mask = g.Less(keys, g.Unsqueeze(lengths, [1, 2, 3]))
    if causal:
        mask = g.And(mask, g.LessOrEqual(keys, here))
    return g.And(mask, g.Greater(keys, g.Sub(here, window))) if window >= 0 else mask


def _without_unused(
    g: Body, k: Value, v: Value, starts: Value, lengths: Value, total: Value, window: int
) -> tuple[Value, Value]:
    """Zeros in the rows of the cache that no query sees. A mask of floats would not stop a NaN that they hold."""
    rows = g.Unsqueeze(g.count(total), [1])
    used = g.Less(rows, g.Unsqueeze(lengths, [1, 2, 3]))
    if window >= 0:
        used = g.And(used, g.Greater(rows, g.Unsqueeze(g.Sub(starts, window), [1, 2, 3])))
    return g.Where(used, k, 0.0), g.Where(used, v, 0.0)


def _with_sink(g: Body, k: Value, v: Value, bias: Value, sinks: Value | None, heads: int) -> tuple[Value, Value, Value]:
    """One more key, all zeros like its value, whose only effect is its bias in the softmax's denominator."""
    bias = g.Expand(bias, [heads, 1, 1])
    column = g.Expand(g.Reshape(sinks, [heads, 1, 1]) if sinks else 0.0, g.Concat(g.Shape(bias, end=3), [1], axis=0))
    return g.Pad(k, [0, 1], None, [2]), g.Pad(v, [0, 1], None, [2]), g.Concat(bias, column, axis=3)
