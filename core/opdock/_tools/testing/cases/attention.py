"""Cases of attention and its position encodings."""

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
    lengths = [draw.rare(None, draw.rng.integers(1, keys + 1, batch))] if draw.version >= 24 and not past else []
    return case(
        *(q, k, v, draw.pick(None, mask, mask > -1), *cache, *lengths),
        outputs=draw.rare(3, 4) if past else 1,
        q_num_heads=heads if packed else None,
        kv_num_heads=shared if packed else None,
        is_causal=draw.flag("is_causal"),
        scale=draw.maybe(0.25),
        softcap=draw.rare(None, 2.0),
        qk_matmul_output_mode=draw.rare(0, 1, 3),
        left_window_size=draw.rare(-1, 0, 2) if "left_window_size" in draw.schema.attributes else None,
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
    packed, positions = draw.integer(0, 1), draw.maybe(draw.rng.integers(0, 5, [batch, length]))
    cache = [*([batch, length] if positions is None else [5]), (width or 6) // 2]
    return case(
        *map(draw.tensor, ([batch, length, heads * 6] if packed else [batch, heads, length, 6], cache, cache)),
        positions,
        num_heads=heads if packed else None,
        rotary_embedding_dim=width,
        interleaved=draw.flag("interleaved"),
    )
