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


def _is_plain(node: Node) -> str | None:
    get, mask = node.attributes.get, node.input(3)
    windowed = get("left_window_size", -1) >= 0 or get("right_window_size", -1) >= 0
    if windowed or get("softcap") or get("softmax_precision", 1) != 1 or node.inputs[6:] or node.outputs[3:]:
        return "its kernel has no window, softcap, softmax_precision, nonpad_kv_seqlen or qk_matmul_output"
    if mask is not None and mask.dtype not in (np.float32, np.float16, np.bool_):
        return "its kernel takes a mask of bool or float32"
    return None


@operator("Attention", {"T1": AS_FLOAT32, "T2": AS_FLOAT32}, needs=["attention"], since=23, where=_is_plain)
def attention(
    trace: Trace,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_k: Tensor | None = None,
    past_v: Tensor | None = None,
    *,
    node: Node,
    is_causal: int,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    is_joined = q.rank == 3
    q, k, v = _by_head(trace, q, q_num_heads), _by_head(trace, k, kv_num_heads), _by_head(trace, v, kv_num_heads)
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
        k, v = k.sliced(2, 0, keys), v.sliced(2, 0, keys)
    shape = broadcast_shapes(bias.shape, (batch, heads, queries, keys))[:3]
    inputs = AttentionInputs(
        q=q.broadcast_to((*shape, depth)),
        k=k.broadcast_to((shape[0], *k.shape[1:])),
        v=v.broadcast_to((shape[0], *v.shape[1:])),
        bias=bias.broadcast_to((*shape, keys)),
        scale=1 / math.sqrt(depth or 1) if scale is None else scale,
        visible=1 + (0 if past_k is None else past_k.shape[2]) if is_causal else keys,
        mask="none" if mask is None else "bool" if mask.dtype == "bool" else "float",
    )
    y = trace.attend(inputs)
    if is_joined:
        y = trace.reshaped(y.permuted((0, 2, 1, 3)), (y.shape[0], y.shape[2], y.shape[1] * y.shape[3]))
    return y, *presents


def _zero_if_kept(kept: Element) -> Element:
    return np.where(kept, 0.0, -math.inf)


def _by_head(trace: Trace, x: Tensor, heads: int) -> Tensor:
    if x.rank == 4:
        return x
    if x.rank != 3 or heads < 1 or x.shape[2] % heads:
        raise ValueError("Q, K and V must be 4-D, or 3-D with a number of heads that divides their last axis")
    return trace.reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads)).permuted((0, 2, 1, 3))
