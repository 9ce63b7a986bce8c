"""Attention, in float32. The standard's own body adds -inf to hide a key, which lets a NaN in that key through."""

import math
from functools import reduce
from typing import overload

import numpy as np

from opdock.plugin import Array, Node, dtype_from_onnx
from opdock_webnn import MLOperand
from opdock_webnn.provider.kernels.movement import concat
from opdock_webnn.provider.kernels.registry import kernel, lacks
from opdock_webnn.provider.translator import Translator


@kernel("Attention", "T1 T2 U")
def attention(
    b: Translator,
    q: MLOperand | Array,
    k: MLOperand | Array,
    v: MLOperand | Array,
    mask: MLOperand | None = None,
    past_key: MLOperand | Array | None = None,
    past_value: MLOperand | Array | None = None,
    key_counts: MLOperand | None = None,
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
) -> list[MLOperand | Array]:
    """An empty input comes as an array: a step may have no past, no new keys or no queries."""
    if dtype_from_onnx(softmax_precision) == np.float64:
        raise lacks("float64")
    is_packed, past = len(q.shape) == 3, 0 if past_key is None else past_key.shape[2]
    q, k, v = (split_heads(b, x, heads) for x, heads in ((q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads)))
    if past_key is not None and past_value is not None:
        k, v = concat(b, past_key, k, axis=2), concat(b, past_value, v, axis=2)
    elif past_key is not None or past_value is not None:
        raise ValueError("past_key and past_value must be given together")
    if not isinstance(k, MLOperand) or not isinstance(v, MLOperand):
        raise lacks("empty tensors")
    if q.shape[3] != k.shape[3] or k.shape[1:3] != v.shape[1:3] or q.shape[1] % k.shape[1]:
        raise ValueError("the heads, lengths or sizes of the queries, keys and values do not suit each other")
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    if not isinstance(q, MLOperand):
        if queries:
            raise lacks("empty tensors")
        shape = (batch, 0, heads * v.shape[3]) if is_packed else (batch, heads, 0, v.shape[3])
        return [np.empty(shape, q.dtype), k, v, np.empty((batch, heads, 0, keys), q.dtype)]

    bias, conditions = _read_mask(b, node, mask, keys)
    offset = b.constant("int32", past)
    if key_counts is not None:
        counts = b.shaped(key_counts, (math.prod(key_counts.shape), 1, 1, 1))
        conditions.append(b.lesser(b.constant(np.arange(keys, dtype=np.int64)), counts))
        offset = b.sub(counts, b.scalar(queries, counts)) if past_key is None else offset
    conditions += key_window(b, queries, keys, offset, left_window_size, 0 if is_causal else right_window_size)
    y, stages = attend(b, q, k, v, bias, conditions, scale, softcap)
    return [merge_heads(b, y) if is_packed else y, k, v, stages[qk_matmul_output_mode]]


def attend(
    b: Translator,
    q: MLOperand,
    k: MLOperand,
    v: MLOperand,
    bias: MLOperand | None,
    conditions: list[MLOperand],
    scale: float | None,
    softcap: float,
) -> tuple[MLOperand, list[MLOperand]]:
    """The result for each head, and the scores at each stage. A key takes part where all the conditions hold."""
    visible = _of_rank_4(b, reduce(b.logical_and, conditions)) if conditions else None
    scaled = b.linear(b.widened(q), alpha=1 / math.sqrt(q.shape[3]) if scale is None else scale)
    raw = _per_head(b, scaled, b.transpose(b.widened(k), permutation=(0, 1, 3, 2)))
    capped = b.linear(b.tanh(b.linear(raw, alpha=1 / softcap)), alpha=softcap) if softcap else raw
    masked = _hidden(b, capped if bias is None else b.add(capped, bias), visible)
    weights = b.softmax(masked, 3)
    if bias is not None or visible is not None:  # a query with no key gives zeros
        largest = b.reduce_max(_hidden(b, bias or b.scalar(0, raw), visible), axes=[3], keep_dimensions=True)
        weights = b.where(b.equal(largest, b.scalar(-math.inf, raw)), b.scalar(0, raw), weights)
    y = _per_head(b, weights, b.widened(v)) if visible is None else _mix_visible(b, weights, b.widened(v), visible)
    return y, [raw, capped, masked, weights]


def merge_heads(b: Translator, y: MLOperand) -> MLOperand:
    return b.reshape(b.transpose(y, permutation=(0, 2, 1, 3)), (y.shape[0], y.shape[2], y.shape[1] * y.shape[3]))


@overload
def split_heads(b: Translator, x: MLOperand, heads: int) -> MLOperand: ...
@overload
def split_heads(b: Translator, x: Array, heads: int) -> Array: ...
def split_heads(b: Translator, x: MLOperand | Array, heads: int) -> MLOperand | Array:
    """As [batch, heads, length, size], which a tensor of rank 4 is already."""
    if len(x.shape) == 4:
        return x
    if len(x.shape) != 3 or heads < 1 or x.shape[2] % heads:
        raise ValueError(f"a tensor of shape {list(x.shape)} cannot be split into {heads} heads")
    shape, order = (*x.shape[:2], heads, x.shape[2] // heads), (0, 2, 1, 3)
    if isinstance(x, MLOperand):
        return b.transpose(b.reshape(x, shape), permutation=order)
    return x.reshape(shape).transpose(order)


def _read_mask(
    b: Translator, node: Node, mask: MLOperand | None, keys: int
) -> tuple[MLOperand | None, list[MLOperand]]:
    """What is added to the scores, and the conditions under which a key takes part."""
    if mask is None:
        return None, []
    mask, conditions = _of_rank_4(b, mask), []
    if node.version >= 24 and 1 < mask.shape[3] < keys:
        conditions.append(b.constant((np.arange(keys) < mask.shape[3]).astype(np.uint8)))
        mask = b.pad(mask, [0] * 4, [0, 0, 0, keys - mask.shape[3]])
    if mask.shape[3] not in (1, keys):
        raise ValueError(f"a mask for {mask.shape[3]} keys does not suit {keys}")
    if node.inputs[3] is not None and node.inputs[3].dtype == np.bool_:
        return None, [*conditions, mask]
    return b.typed(mask, "float32"), conditions


def _of_rank_4(b: Translator, mask: MLOperand) -> MLOperand:
    if mask.rank > 4:
        raise ValueError("a mask cannot have more than four axes")
    return b.shaped(mask, (1,) * (4 - mask.rank) + mask.shape)


def key_window(b: Translator, queries: int, keys: int, offset: MLOperand, left: int, right: int) -> list[MLOperand]:
    """Whether a key is at most `left` before and `right` after the query, for each of those that is not -1."""
    positions = np.arange(queries, dtype=offset.data_type)[:, None]
    every_key = b.constant(np.arange(keys, dtype=offset.data_type))
    return [
        compare(every_key, b.add(b.constant(positions + direction * min(size, queries + keys)), offset))
        for compare, direction, size in ((b.greater_or_equal, -1, left), (b.lesser_or_equal, 1, right))
        if size >= 0
    ]


def _hidden(b: Translator, scores: MLOperand, visible: MLOperand | None) -> MLOperand:
    return scores if visible is None else b.where(visible, scores, b.scalar(-math.inf, scores))


def _mix_visible(b: Translator, weights: MLOperand, v: MLOperand, visible: MLOperand) -> MLOperand:
    """`_per_head`, where a NaN or an infinity in `v` does not reach a query that sees none. A weight of 0 lets it."""
    (batch, heads, queries, keys), zero = visible.shape, b.scalar(0, v)
    shared = min(heads, v.shape[1])
    seen = b.shaped(b.cast(visible, "float32"), (batch, shared, heads // shared * queries, keys))
    is_read = b.reshape(b.greater(b.reduce_max(seen, axes=[2]), zero), (batch, shared, keys, 1))
    y = _per_head(b, weights, b.where(is_read, v, zero))
    if seen.shape[2] == 1:
        return y
    is_finite = b.lesser(b.abs(v), b.scalar(math.inf, v))
    is_spoiled = b.reduce_max(b.cast(b.logical_not(is_finite), "float32"), axes=[3], keep_dimensions=True)
    spoiled_seen = _per_head(b, b.expand(b.cast(visible, "float32"), weights.shape), is_spoiled)
    return b.where(b.greater(spoiled_seen, zero), y, _per_head(b, weights, b.where(is_finite, v, zero)))


def _per_head(b: Translator, x: MLOperand, y: MLOperand) -> MLOperand:
    """The product of each head of `x` with the head of `y` that serves it."""
    (batch, heads, rows, depth), shared = x.shape, y.shape[1]
    product = b.matmul(b.shaped(x, (batch, shared, heads // shared * rows, depth)), y)
    return b.shaped(product, (product.shape[0], heads, rows, y.shape[3]))
