"""The layers of linear-time language models, which hand a state from one call to the next."""

import math

import numpy as np

from opdock.plugin import Array, Node
from opdock_numpy.nn.attention import merge_heads, split_heads
from opdock_numpy.nn.conv import conv
from opdock_numpy.registry import arithmetic
from opdock_numpy.special import sigmoid

# Whether each update rule takes a decay, and a beta.
_RULES = {"linear": (False, False), "gated": (True, False), "delta": (False, True), "gated_delta": (True, True)}


@arithmetic("CausalConvWithState", uses_blas=True)
def causal_conv_with_state(
    x: Array, w: Array, bias: Array | None = None, past: Array | None = None, *, activation: str, dilation: int = 1
) -> tuple[Array, Array]:
    if activation not in ("none", "silu", "swish"):
        raise ValueError(f"unknown activation {activation!r}")
    if x.ndim != 3 or w.ndim != 3:
        raise ValueError("the input and the weights must have rank 3")
    history = (*x.shape[:2], (w.shape[2] - 1) * dilation)
    if past is not None and past.shape != history:
        raise ValueError(f"past_state must have the shape {list(history)}")
    joined = np.concatenate([np.zeros(history, x.dtype) if past is None else past, x], 2)
    y = conv(joined, w, bias, group=x.shape[1] or 1, dilations=[dilation]) if x.size else x
    return y if activation == "none" else y * sigmoid(y), joined[:, :, x.shape[2] :]


@arithmetic("LinearAttention", uses_blas=True)
def linear_attention(
    q: Array,
    k: Array,
    v: Array,
    past: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    node: Node,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    scale: float,
    update_rule: str,
) -> tuple[Array, Array, Array | None]:
    if _RULES.get(update_rule) != (decay is not None, beta is not None):
        raise ValueError(f"the update rule {update_rule!r} is unknown, or does not suit the given decay and beta")
    heads = v_num_heads or kv_num_heads
    q, k, v = split_heads(q, q_num_heads), split_heads(k, kv_num_heads), split_heads(v, heads)
    if heads % kv_num_heads or (q_num_heads != kv_num_heads if v_num_heads else q_num_heads % heads):
        raise ValueError("the numbers of query, key and value heads do not suit each other")
    q, k = (x.repeat(heads // kv_num_heads, 1) for x in (q, k))
    batch, outputs, length, size = q.shape
    shape = batch, heads, size, v.shape[3]
    if (
        k.shape != (batch, heads, length, size)
        or v.shape[:3] != k.shape[:3]
        or (past is not None and past.shape != shape)
    ):
        raise ValueError("the queries, keys, values and state differ in batch, length or head size")
    state = np.zeros(shape, np.float32) if past is None else past.copy()
    queries = (q * (scale or 1 / math.sqrt(size))).reshape(batch, heads, outputs // heads, length, size)
    gates = None if decay is None else np.exp(split_heads(decay, heads))
    y = np.empty((*queries.shape[:4], v.shape[3]), np.float32)
    states = np.empty((batch, length, *shape[1:]), np.float32) if any(node.outputs[2:]) else None
    for time in range(length):
        key, update = k[:, :, time, None], v[:, :, time, None]
        if gates is not None:
            state *= gates[:, :, time, :, None]
        if beta is not None:
            update = beta[:, time, :, None, None] * (update - key @ state)
        state += key.mT * update
        y[:, :, :, time] = queries[:, :, :, time] @ state
        if states is not None:
            states[:, time] = state
    return merge_heads(y.reshape(batch, outputs, length, v.shape[3])), state, states
