"""Attention, with grouped heads, masks and a cache. Without the primitive, a provider gets the operator's body."""

import math

import numpy as np

from opdock._ir.graph import Node
from opdock.toolkit._operators.declare import operator
from opdock.toolkit._operators.movement import concat
from opdock.toolkit._recording.expressions import Element
from opdock.toolkit._recording.primitives import AttentionInputs
from opdock.toolkit._recording.tensors import Tensor, broadcast_shapes
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.type_groups import AS_FLOAT32

_TYPES = {"T1": AS_FLOAT32, "T2": AS_FLOAT32}
_WIDEST_WINDOW = 1 << 40


def _is_usual(node: Node) -> str | None:
    if node.attributes.get("softmax_precision", 1) != 1 or any(node.outputs[3:]):
        return "its kernel has no softmax_precision or qk_matmul_output"
    if (mask := node.input(3)) is not None and mask.dtype not in (np.float32, np.float16, np.bool_):
        return "its kernel takes a mask of bool or float32"
    return None


def _is_plain(node: Node) -> str | None:
    get = node.attributes.get
    if get("left_window_size", -1) >= 0 or get("right_window_size", -1) >= 0 or get("softcap") or node.input(6):
        return "its kernel has no window, softcap or nonpad_kv_seqlen"
    return _is_usual(node)


@operator("Attention", _TYPES, needs=["attention"], unless="decoding", since=23, where=_is_plain)
@operator("Attention", _TYPES, needs=["attention", "decoding"], since=23, where=_is_usual, as_stored=[1, 2])
def attention(
    trace: Trace,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_k: Tensor | None = None,
    past_v: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    node: Node,
    is_causal: int,
    softcap: float,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Tensor, Tensor, Tensor]:
    is_joined = q.rank == 3
    if past_k is not None or k.dtype != v.dtype:
        k, v = (x if x.dtype == "float32" else trace.copy(x, trace.empty(x.shape), "widen") for x in (k, v))
    q, k, v = by_head(trace, q, q_num_heads), by_head(trace, k, kv_num_heads), by_head(trace, v, kv_num_heads)
    if (past_k is None) != (past_v is None):
        raise ValueError("past_key and past_value must come together")
    if past_k is not None and past_v is not None:
        k, v = concat(trace, past_k, k, axis=2), concat(trace, past_v, v, axis=2)
    (_, heads, queries, depth), (_, groups, keys, _), presents = q.shape, k.shape, (k, v)
    (batch,) = broadcast_shapes(*(x.shape[:1] for x in (q, k, v)))
    if k.shape[1:3] != v.shape[1:3] or k.shape[3] != depth or not groups or heads % groups:
        raise ValueError("the shapes of Q, K and V do not agree")

    bias = Tensor.scalar(0) if mask is None else trace.mapped(_zero_if_kept, mask) if mask.dtype == "bool" else mask
    if node.version >= 24 and bias.shape and 1 != bias.shape[-1] < keys:  # the keys beyond a short mask are hidden
        keys = bias.shape[-1]
        if lengths is None:
            k, v = k.sliced(2, 0, keys), v.sliced(2, 0, keys)
    lengths = lengths and trace.reshaped(lengths, (lengths.size,))
    shape = broadcast_shapes(bias.shape, (batch, heads, queries, keys), (lengths.size if lengths else 1, 1, 1, 1))[:3]
    # The queries follow the past. With none, they are the last of each sequence whose length is given.
    shifts = lengths if past_k is None else None
    first = past_k.shape[2] if past_k else -queries if shifts else 0
    right = 0 if is_causal else min(right_window_size, _WIDEST_WINDOW)
    inputs = AttentionInputs(
        q=q.broadcast_to((*shape, depth)),
        k=k.broadcast_to((shape[0], *k.shape[1:])),
        v=v.broadcast_to((shape[0], *v.shape[1:])),
        bias=bias.broadcast_to((*shape, keys)),
        scale=1 / math.sqrt(depth or 1) if scale is None else scale,
        visible=first + 1 + right if right >= 0 else keys,
        mask="none" if mask is None else "bool" if mask.dtype == "bool" else "float",
        hidden=first - min(left_window_size, _WIDEST_WINDOW) if left_window_size >= 0 else None,
        lengths=lengths,
        shifts=shifts,
        softcap=softcap,
    )
    y = trace.attend(inputs)
    return joined_heads(trace, y) if is_joined else y, *presents


def _zero_if_kept(kept: Element) -> Element:
    return np.where(kept, 0.0, -math.inf)


def by_head(trace: Trace, x: Tensor, heads: int) -> Tensor:
    """[batch, position, head * depth] as [batch, head, position, depth]. A tensor of rank 4 is that already."""
    if x.rank == 4:
        return x
    if x.rank != 3 or heads < 1 or x.shape[2] % heads:
        raise ValueError("an input must be 4-D, or 3-D with a number of heads that divides its last axis")
    return trace.reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads)).permuted((0, 2, 1, 3))


def joined_heads(trace: Trace, x: Tensor) -> Tensor:
    """The opposite of `by_head`."""
    return trace.reshaped(x.permuted((0, 2, 1, 3)), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))
