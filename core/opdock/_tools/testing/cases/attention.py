"""Cases of attention and its position encodings."""

import numpy as np

from opdock._tools.testing.cases.draw import Case, Draw, builds, case


@builds("Attention", sums=True)
def _(draw: Draw) -> Case:
    batch, queries, keys, shared = draw.count(2), draw.size(4), draw.width(5), draw.integer(1, 3)
    heads, packed, past = shared * draw.integer(1, 2), draw.integer(0, 1), draw.pick(0, draw.width())
    depth, value_depth = draw.width(4), draw.width(4)
    shapes = [heads, queries, depth], [shared, keys, depth], [shared, keys, value_depth]
    q, k, v = (
        draw.tensor([batch, length, n * size] if packed else [batch, n, length, size]) for n, length, size in shapes
    )
    mask_shape = [*draw.broadcastable([batch, heads]), queries, past + keys]
    if draw.ragged:  # one row may serve all queries, and from version 24 keys beyond the mask are hidden
        masked = draw.pick(
            past + keys, past + keys, draw.integer(1, past + keys) if draw.version >= 24 else past + keys
        )
        mask_shape = [*draw.broadcastable([batch, heads, queries]), masked]
    mask = draw.tensor(mask_shape)
    cache = [draw.tensor([batch, shared, past, size]) if past else None for size in (depth, value_depth)]
    lengths = [draw.pick(None, None, draw.rng.integers(1, keys + 1, batch))] if draw.version >= 24 and not past else []
    return case(
        *(q, k, v, draw.pick(None, mask, mask > -1), *cache, *lengths),
        outputs=draw.rare(3, 4) if past else 1,
        q_num_heads=heads if packed else None,
        kv_num_heads=shared if packed else None,
        is_causal=draw.flag("is_causal"),
        scale=draw.maybe(0.25),
        softcap=draw.pick(None, None, None, 2.0),
        qk_matmul_output_mode=draw.rare(0, 1, 3),
        left_window_size=draw.option("left_window_size", -1, -1, -1, 0, 2, 20),
        right_window_size=draw.option("right_window_size", -1, -1, -1, 0, 3),
    )


@builds("com.microsoft.GroupQueryAttention", sums=True)
def _(draw: Draw) -> Case:
    batch, queries, shared, earlier = draw.integer(1, 2), draw.pick(1, draw.width(4)), draw.integer(1, 3), draw.size()
    heads, half, rotates = shared * draw.integer(1, 5), draw.width(), draw.integer(0, 1)
    depth, total = 2 * half + draw.pick(0, 0, 3), earlier + queries
    qkv = [draw.tensor([batch, queries, count * depth]) for count in (heads, shared, shared)]
    capacity = draw.pick(earlier, total + draw.integer(0, 5))
    return case(
        *draw.pick(qkv, [np.concatenate(qkv, axis=2), None, None]),
        *(draw.tensor([batch, shared, capacity, depth]) if capacity else None for _ in range(2)),
        np.array([total - 1, *draw.integers(batch - 1, 0, total - 1)], np.int32),
        np.array(total, np.int32),
        *(draw.uniform([2 * total, half], -1, 1) if rotates else None for _ in range(2)),
        draw.maybe(draw.rng.integers(0, total, [batch, queries])) if rotates else None,
        draw.pick(None, None, draw.tensor([draw.pick(1, batch), draw.pick(1, heads), queries, total])),
        draw.pick(None, None, draw.tensor([heads])),
        outputs=3,
        num_heads=heads,
        kv_num_heads=shared,
        do_rotary=rotates,
        rotary_interleaved=draw.integer(0, 1),
        local_window_size=draw.pick(None, None, 1, 3, 20),
        smooth_softmax=draw.pick(None, None, 1),
        softcap=draw.pick(None, None, 2.0),
        scale=draw.maybe(0.25),
    )


@builds("LinearAttention")
def _(draw: Draw) -> Case:
    front, shared, rule = (
        [draw.count(), draw.count(5)],
        draw.integer(1, 2),
        draw.pick("linear", "gated", "delta", "gated_delta"),
    )
    value_heads = draw.option("v_num_heads", 0, 2 * shared)
    heads, query_heads = value_heads or shared, shared if value_heads else shared * draw.integer(1, 2)
    return case(
        *(draw.uniform([*front, width], -1, 1) for width in (query_heads * 2, shared * 2, heads * 3)),
        draw.maybe(draw.tensor([front[0], heads, 2, 3])),
        draw.uniform([*front, heads * draw.integer(1, 2)], -1, 0) if "gated" in rule else None,
        draw.uniform([*front, draw.pick(1, heads)], 0, 1) if "delta" in rule else None,
        outputs=len(draw.schema.outputs),
        q_num_heads=query_heads,
        kv_num_heads=shared,
        v_num_heads=value_heads,
        update_rule=rule,
        scale=draw.maybe(0.25),
    )


@builds("RotaryEmbedding")
def _(draw: Draw) -> Case:
    batch, length, heads, width = draw.count(), draw.count(), draw.integer(1, 3), draw.pick(0, 2, 4)
    depth = 6 if width else 2 * draw.width()
    packed, positions = draw.integer(0, 1), draw.maybe(draw.rng.integers(0, 5, [batch, length]))
    cache = [*([batch, length] if positions is None else [5]), (width or depth) // 2]
    return case(
        *map(draw.tensor, ([batch, length, heads * depth] if packed else [batch, heads, length, depth], cache, cache)),
        positions,
        num_heads=heads if packed else None,
        rotary_embedding_dim=width,
        interleaved=draw.flag("interleaved"),
    )
