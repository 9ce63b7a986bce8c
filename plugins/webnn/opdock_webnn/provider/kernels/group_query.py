"""GroupQueryAttention in float16. Its body, which serves float32, would round after every step."""

from typing import Any

import numpy as np

from opdock.plugin import Array, Node
from opdock_webnn import MLOperand
from opdock_webnn.provider.kernels.attention import attend, key_window, merge_heads, split_heads
from opdock_webnn.provider.kernels.decoding import rotary_embedding, tensor_scatter
from opdock_webnn.provider.kernels.layers import rms_normalization
from opdock_webnn.provider.kernels.registry import MICROSOFT, kernel
from opdock_webnn.provider.translator import Translator

_PLAIN = {"sliding_window_cache": 0, "k_quant_type": "NONE", "v_quant_type": "NONE"}


def _is_plain(node: Node) -> str | None:
    has_sink = node.input(11) or node.attributes["smooth_softmax"] == 1
    if has_sink or node.input(16) or any(node.outputs[3:]):
        return "its kernel has no sinks, query_seqlens or output_qk"
    is_plain = all(node.attributes[name] == value for name, value in _PLAIN.items())
    return None if is_plain else "its kernel has no quantised or windowed cache"


@kernel("GroupQueryAttention", types=["float16"], domain=MICROSOFT, where=_is_plain, host_inputs=[6])
def group_query_attention(
    b: Translator, *inputs: Any, num_heads: int, kv_num_heads: int, **options: Any
) -> list[MLOperand]:
    query, key, value, past_key, past_value, last_positions, total_length, *optional = inputs
    cos, sin, ids, bias, _, _, _, q_norm, k_norm = (optional + [None] * 9)[:9]
    counts = num_heads, kv_num_heads, kv_num_heads
    if key is None:
        q, k, v = b.split(split_heads(b, query, sum(counts)), counts, axis=1)
    else:
        q, k, v = (split_heads(b, x, count) for x, count in zip((query, key, value), counts))
    q, k = _normalized(b, q, q_norm, "q_norm_epsilon", options), _normalized(b, k, k_norm, "k_norm_epsilon", options)

    # Each sequence has `lengths` tokens after this step, and had `starts` before it.
    (batch, _, queries, _), total = q.shape, total_length.item()
    last = b.shaped(last_positions, (batch, 1))
    is_outside = b.logical_or(b.lesser(last, b.scalar(-1, last)), b.greater_or_equal(last, b.scalar(total, last)))
    b.forbid(is_outside, f"each sequence needs a seqlens_k below the total length, {total}")
    lengths = b.add(last, b.scalar(1, last))
    starts = b.sub(lengths, b.min(lengths, b.scalar(queries, last)))
    if options["do_rotary"]:
        if ids is None or total == queries:  # a first prompt counts on from the first id
            first = starts if ids is None else b.cut(ids, {0: range(1), 1: range(1)})
            ids = b.add(first, b.constant(np.arange(queries, dtype=first.data_type)))
        turn = {"interleaved": options["rotary_interleaved"], "rotary_embedding_dim": 2 * cos.shape[-1]}
        q, k = (rotary_embedding(b, x, cos, sin, b.cut(ids, {1: range(queries)}), **turn) for x in (q, k))
    present = [_appended(b, past, new, starts, total) for past, new in ((past_key, k), (past_value, v))]

    k, v = (b.cut(cache, {2: range(total)}) for cache in present)
    starts, lengths = (b.reshape(each, (batch, 1, 1, 1)) for each in (starts, lengths))
    conditions = [b.lesser(b.indices(np.arange(total)), lengths)]
    conditions += key_window(
        b, queries, total, starts, options["local_window_size"] - 1, 0 if options["causal"] else -1
    )
    bias = bias and b.widened(b.cut(bias, {3: range(total)}))
    y, _ = attend(b, q, k, v, bias, conditions, options["scale"] or None, options["softcap"])
    return [merge_heads(b, y), *present]


def _normalized(
    b: Translator, x: MLOperand, weights: MLOperand | None, epsilon: str, options: dict[str, Any]
) -> MLOperand:
    if weights is None:
        return x
    return rms_normalization(b, x, weights, axis=-1, epsilon=options.get(epsilon) or options["qk_norm_epsilon"])


def _appended(
    b: Translator, past: MLOperand | Array | None, new: MLOperand, starts: MLOperand, total: int
) -> MLOperand:
    """The cache grows to `total` rows, unless it is a buffer that has them already. An empty one comes as an array."""
    if not isinstance(past, MLOperand):
        past = b.expand(b.constant("float16", 0), (*new.shape[:2], total, new.shape[3]))
    elif past.shape[2] < total:
        is_beyond = b.greater(starts, b.scalar(past.shape[2], starts))
        b.forbid(is_beyond, "seqlens_k counts more tokens than the past holds")
        past = b.pad(past, [0] * 4, [0, 0, total - past.shape[2], 0])
    positions = b.cast(b.reshape(starts, starts.shape[:1]), "int64")
    return tensor_scatter(b, past, b.typed(new, "float16"), positions, axis=2, mode="linear")
