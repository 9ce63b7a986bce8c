"""GroupQueryAttention in one call. Its body has fifty nodes, whose overhead shows when decoding one token."""

from typing import Any

import numpy as np

from opdock.plugin import Array, Node
from opdock_numpy.microsoft import DOMAIN
from opdock_numpy.nn.attention import attend, merge_heads, split_heads, window_mask
from opdock_numpy.nn.normalization import rms_normalization
from opdock_numpy.nn.rotary import rotary_embedding
from opdock_numpy.registry import arithmetic

_SCORE_STAGES = {1: 0, 2: 3}
"""The standard's `qk_matmul_output_mode` for each `qk_output`."""


def _has_float_cache(node: Node) -> str | None:
    is_plain = node.attributes["k_quant_type"] == node.attributes["v_quant_type"] == "NONE"
    return None if is_plain else "a quantised cache is not supported"


@arithmetic("GroupQueryAttention", domain=DOMAIN, where=_has_float_cache, uses_blas=True)
def grouped_attention(*inputs: Any, node: Node, **options: Any) -> tuple[Array | None, ...]:
    query, key, value, past_key, past_value, last_positions, total_length, *optional = inputs
    cos, sin, ids, bias, sinks, _, _, q_norm, k_norm, added = optional + [None] * (10 - len(optional))
    q, k, v = _heads(query, key, value, options["num_heads"], options["kv_num_heads"])
    q, k = _normalized(q, q_norm, "q_norm_epsilon", options), _normalized(k, k_norm, "k_norm_epsilon", options)
    queries, total, lengths = q.shape[2], total_length.item(), last_positions.reshape(-1).astype(np.int64) + 1
    starts = lengths - (np.minimum(lengths, queries) if added is None else added)
    if len(lengths) != len(q) or not ((starts >= 0) & (starts <= lengths) & (lengths <= total)).all():
        raise ValueError(f"each sequence needs a seqlens_k below the total length, {total}, that counts its queries")
    if options["do_rotary"]:
        if ids is None or total == queries:  # a first prompt counts on from the first id
            ids = np.arange(queries) + (starts[:, None] if ids is None else ids[:1, :1])
        turn = {"interleaved": options["rotary_interleaved"], "rotary_embedding_dim": 2 * cos.shape[-1]}
        q, k = (rotary_embedding(x, cos, sin, ids[:, : x.shape[2]], **turn) for x in (q, k))

    window, pasts = options["local_window_size"], (past_key, past_value)
    capacity = 0 if past_key is None else past_key.shape[2]
    if options["sliding_window_cache"]:
        first, first_kept = (_first_resident(counts, capacity, window) for counts in (starts, lengths))
        k, v = (_appended(past, new, starts - first, capacity + queries) for past, new in zip(pasts, (k, v)))
        kept = ((first_kept - first)[:, None] + np.arange(capacity)).clip(max=k.shape[2] - 1)
        present = [np.take_along_axis(x, kept[:, None, :, None], axis=2) for x in (k, v)]
        starts, lengths = starts - first, lengths - first
        if bias is not None:  # its columns are absolute positions
            bias = np.take_along_axis(bias, (first.reshape(-1, 1, 1, 1) + np.arange(k.shape[2])).clip(max=total - 1), 3)
    else:
        present = [_appended(past, new, starts, max(total, capacity)) for past, new in zip(pasts, (k, v))]
        k, v = (x[:, :, :total] for x in present)

    keys = k.shape[2]
    visible = window_mask(queries, keys, starts, left=window - 1, right=0 if options["causal"] else -1)
    visible &= np.arange(keys) < lengths.reshape(-1, 1, 1, 1)
    masks = ([] if visible.all() else [visible]) + ([] if bias is None else [bias[..., :keys]])
    if sinks is not None or options["smooth_softmax"] == 1:  # one more key, of zeros, with the sink as its bias
        k, v = (np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 0)]) for x in (k, v))
        masks = [np.pad(mask, [(0, 0)] * 3 + [(0, 1)], constant_values=mask is visible) for mask in masks]
        masks += [] if sinks is None else [np.where(np.arange(keys + 1) == keys, sinks[:, None, None], 0)]
    stage = _SCORE_STAGES.get(options["qk_output"]) if any(node.outputs[3:]) else None
    y, scores = attend(q, k, v, masks, scale=options["scale"] or None, softcap=options["softcap"], keep=stage)
    return merge_heads(y), *present, None if scores is None else scores[..., :keys]


def _heads(query: Array, key: Array | None, value: Array | None, heads: int, kv_heads: int) -> list[Array]:
    if key is None or value is None:
        return np.split(split_heads(query, heads + 2 * kv_heads), [heads, heads + kv_heads], axis=1)
    return [split_heads(query, heads), split_heads(key, kv_heads), split_heads(value, kv_heads)]


def _normalized(x: Array, weights: Array | None, epsilon: str, options: dict[str, Any]) -> Array:
    if weights is None:
        return x
    return rms_normalization(x, weights, epsilon=options.get(epsilon) or options["qk_norm_epsilon"])


def _appended(past: Array | None, new: Array, starts: Array, rows: int) -> Array:
    """A cache of that many rows, with each sequence's new ones from its start on."""
    past = new[:, :, :0] if past is None else past
    if past.ndim != 4 or past.shape[:2] != new.shape[:2] or past.shape[3] != new.shape[3]:
        raise ValueError("the past's batch, heads or head size differ from those of the new keys and values")
    if starts.max(initial=0) > min(past.shape[2], rows - new.shape[2]):
        raise ValueError("seqlens_k counts more tokens than the past holds, or than the total length has room for")
    cache = np.empty((*new.shape[:2], rows, new.shape[3]), new.dtype)
    cache[:, :, : past.shape[2]], cache[:, :, past.shape[2] :] = past, 0
    cache[np.arange(len(new))[:, None], :, starts[:, None] + np.arange(new.shape[2])] = new.swapaxes(1, 2)
    return cache


def _first_resident(lengths: Array, capacity: int, window: int) -> Array:
    """The position in row 0 of a windowed cache. When it overflows, it drops all that the window no longer needs."""
    if not 0 < window <= capacity:
        raise ValueError(f"a windowed cache of {capacity} rows does not suit a local_window_size of {window}")
    dropped = capacity - window + 1
    return -(np.minimum(capacity - lengths, 0) // dropped) * dropped
