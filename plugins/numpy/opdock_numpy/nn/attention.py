"""Scaled dot-product attention."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from opdock.plugin import Array, Node, dtype_from_onnx
from opdock_numpy.blocking import blocks
from opdock_numpy.registry import arithmetic
from opdock_numpy.sums import product

RAW, CAPPED, MASKED, PROBABILITIES = range(4)
"""The stages at which `attend` can keep the scores."""


@arithmetic("Attention", since=24, uses_blas=True)
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    key_counts: Array | None = None,
    *,
    node: Node,
    is_causal: int,
    qk_matmul_output_mode: int,
    softcap: float,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softmax_precision: int = 1,
    left_window_size: int = -1,
    right_window_size: int = -1,
    pads_mask: bool = True,
) -> tuple[Array, Array, Array, Array | None]:
    packed = q.ndim == 3
    q, k, v = (split_heads(x, heads) for x, heads in ((q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads)))
    offset: int | Array = 0
    if past_key is not None and past_value is not None:
        offset, k, v = past_key.shape[2], np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
    elif past_key is not None or past_value is not None:
        raise ValueError("past_key and past_value must be given together")
    elif key_counts is not None:
        offset = key_counts - q.shape[2]
    masks = [] if mask is None else _widened(mask, k.shape[2]) if pads_mask else [mask]
    if key_counts is not None:
        if ((key_counts < 0) | (key_counts > k.shape[2])).any():
            raise ValueError(f"a sequence's length is not between 0 and the number of keys, {k.shape[2]}")
        masks.append(np.arange(k.shape[2]) < key_counts.reshape(-1, 1, 1, 1))
    right = 0 if is_causal else right_window_size
    if max(left_window_size, right) >= 0:
        masks.append(window_mask(q.shape[2], k.shape[2], offset, left=left_window_size, right=right))
    if dtype_from_onnx(softmax_precision) == np.float64:
        q = q.astype(np.float64)
    keep = qk_matmul_output_mode if any(node.outputs[3:]) else None
    y, scores = attend(q, k, v, masks, scale=scale, softcap=softcap, keep=keep)
    return merge_heads(y) if packed else y, k, v, scores


@arithmetic("Attention", until=23, uses_blas=True)
def attention_with_whole_mask(*inputs: Any, node: Node, **attributes: Any) -> tuple[Array, Array, Array, Array | None]:
    """Before version 24 a mask that is short of keys is an error."""
    return attention(*inputs, node=node, pads_mask=False, **attributes)


def attend(
    q: Array,
    k: Array,
    v: Array,
    masks: Sequence[Array] = (),
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    keep: int | None = None,
) -> tuple[Array, Array | None]:
    """Attention over [batch, heads, length, size], where neighbouring query heads may share a head of `k` and `v`.

    Each mask broadcasts to [batch, heads, queries, keys]. A boolean one is True where a key takes part, and what a
    hidden key holds has no effect. Any other mask is added. A query with no key gives zeros. Returns the result, and
    the scores at the stage `keep`.
    """
    if q.shape[3] != k.shape[3] or k.shape[1:3] != v.shape[1:3] or not k.shape[1] or q.shape[1] % k.shape[1]:
        raise ValueError("the heads, lengths or sizes of the queries, keys and values do not suit each other")
    if any(mask.ndim > 4 for mask in masks):
        raise ValueError("a mask cannot have more than four axes")
    front = np.broadcast_shapes(q.shape[:3], (len(k), 1, 1), (len(v), 1, 1), *(mask.shape[:-1] for mask in masks))
    batch, heads, queries, keys = shape = (*front, k.shape[2])
    q = q * (1 / math.sqrt(q.shape[3] or 1) if scale is None else scale)
    q = q if q.shape[:3] == front else np.broadcast_to(q, (*front, q.shape[3]))
    k, v = (x if len(x) == batch else np.broadcast_to(x, (batch, *x.shape[1:])) for x in (k, v))
    biases = [np.broadcast_to(_additive(mask, q), shape) for mask in masks]
    hiding = [np.broadcast_to(mask, shape) for mask in masks if mask.dtype == bool]
    # Stored by position and then head, so that merging the heads copies nothing.
    y = np.empty((batch, queries, heads, v.shape[3]), q.dtype).transpose(0, 2, 1, 3)
    kept = None if keep is None else np.empty(shape, q.dtype)

    def fill(items: slice, rows: slice, visible: Array | None = None) -> None:
        part = items, slice(None), rows
        scores = _per_head(q[part], k[items].mT)
        for stage in _to_numerators(scores, [bias[part] for bias in biases], softcap, visible):
            if kept is not None and stage == keep:
                kept[part] = scores
        totals = product(scores, np.ones((keys, 1), q.dtype))
        if not totals.all():  # unless the masks are the cause, the weights are NaN, as Softmax's are
            bias = sum((each[part] for each in biases), np.zeros(keys, q.dtype))
            np.copyto(totals, 1, where=(bias == -np.inf).all(-1, keepdims=True))
        mixed = _per_head(scores, v[items]) if visible is None else _mix_visible(scores, v[items], visible)
        np.divide(mixed, totals, out=y[part])
        if kept is not None and keep == PROBABILITIES:
            np.divide(scores, totals, out=kept[part])

    for items in blocks(batch, 2 * heads * queries * keys):
        for rows in blocks(queries, heads * keys, least=128):
            fill(items, rows)
            # Adding -inf and weighing by 0 is the fast way to hide a key, but neither stops a NaN.
            if hiding and np.isnan(y[items, :, rows]).any():
                fill(items, rows, reduce(np.logical_and, (mask[items, :, rows] for mask in hiding)))
    return y, kept


def split_heads(x: Array, heads: int) -> Array:
    """[batch, length, heads * size] as [batch, heads, length, size]. A tensor of rank 4 is that already."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise ValueError(f"a tensor of shape {list(x.shape)} cannot be split into {heads} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def merge_heads(x: Array) -> Array:
    batch, heads, length, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * size)


def window_mask(queries: int, keys: int, offset: int | Array, *, left: int = -1, right: int = -1) -> Array:
    """True where a key is at most `left` before and `right` after the query, and -1 is no limit.

    The first query is at the position `offset`, which may differ over the batch.
    """
    ahead = np.arange(keys) - np.arange(queries)[:, None] - np.reshape(offset, (-1, 1, 1, 1))
    return ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))


def _widened(mask: Array, keys: int) -> list[Array]:
    """Masks for all keys. Those beyond a short mask are hidden, but a last axis of 1 broadcasts."""
    if not mask.ndim or mask.shape[-1] == 1 or mask.shape[-1] >= keys:
        return [mask]
    return [np.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, keys - mask.shape[-1])]), np.arange(keys) < mask.shape[-1]]


def _additive(mask: Array, like: Array) -> Array:
    if mask.dtype == bool:
        return np.where(mask, like.dtype.type(0), like.dtype.type(-np.inf))
    return mask.astype(like.dtype, copy=False)


def _per_head(a: Array, b: Array) -> Array:
    """The product of each head of `a` with the head of `b` that serves it."""
    (batch, heads, rows, depth), shared = a.shape, b.shape[1]
    grouped = a.reshape(batch, shared, heads // shared * rows, depth)
    return product(grouped, b).reshape(batch, heads, rows, b.shape[3])


def _mix_visible(weights: Array, v: Array, visible: Array) -> Array:
    """`_per_head`, with each NaN or infinity in `v` reaching only the queries that see it."""

    def meets(chosen: Array, values: Array) -> Array:
        return _per_head(chosen.astype(v.dtype), values.astype(v.dtype)) > 0

    is_finite = np.isfinite(v)
    y = _per_head(weights, np.where(is_finite, v, 0))
    if meets(visible, np.logical_not(is_finite.all(-1, keepdims=True))).any():
        y[meets(visible, v == np.inf)] += np.inf
        y[meets(visible, v == -np.inf)] -= np.inf
        y[meets(visible, np.isnan(v))] = np.nan
    return y


def _to_numerators(scores: Array, biases: Sequence[Array], softcap: float, visible: Array | None) -> Iterator[int]:
    """Turn scores into the numerators of their softmax, in place, pausing at each stage on the way."""
    yield RAW
    if softcap:
        scores[:] = softcap * np.tanh(scores / softcap)
    yield CAPPED
    for bias in biases:
        scores += bias
    if visible is not None:
        np.copyto(scores, -np.inf, where=~visible)
    yield MASKED
    scores -= scores.max(-1, keepdims=True, initial=np.finfo(scores.dtype).min)
    np.exp(scores, out=scores)
