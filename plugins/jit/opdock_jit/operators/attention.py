"""Attention, with grouped heads, masks and a cache."""

import math
from typing import Any

from opdock.plugin import Node, dtype_name
from opdock_jit.codegen.values import Expr
from opdock_jit.operators.movement import concat
from opdock_jit.operators.registry import SINGLE, operator, scalar
from opdock_jit.routines.attention import attend
from opdock_jit.routines.elementwise import mapped, reshaped
from opdock_jit.runtime.tensor import Tensor, broadcast_shapes
from opdock_jit.runtime.trace import Trace


def _is_plain(node: Node) -> str | None:
    get, mask = node.attributes.get, node.input(3)
    windowed = get("left_window_size", -1) >= 0 or get("right_window_size", -1) >= 0
    if windowed or get("softcap") or get("softmax_precision", 1) != 1 or len(node.inputs) > 6 or len(node.outputs) > 3:
        return "its kernel has no window, softcap, softmax_precision, nonpad_kv_seqlen or qk_matmul_output"
    if mask is not None and (mask.dtype is None or dtype_name(mask.dtype) not in (*SINGLE, "bool")):
        return "its kernel takes a mask of bool or float32"
    return None


@operator("Attention", {"T1": SINGLE, "T2": SINGLE}, since=24, where=_is_plain)
def attention(
    trace: Trace,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_k: Tensor | None = None,
    past_v: Tensor | None = None,
    *,
    is_causal: int,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    pads_mask: bool = True,
    **_: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    joined = q.rank == 3
    q, k, v = (_by_head(trace, x, heads) for x, heads in ((q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads)))
    if (past_k is None) != (past_v is None):
        raise ValueError("past_key and past_value must come together")
    if past_k is not None and past_v is not None:
        k, v = concat(trace, past_k, k, axis=2), concat(trace, past_v, v, axis=2)
    (batch, heads, queries, depth), keys = q.shape, k.shape[2]
    if k.shape[:3] != v.shape[:3] or (k.shape[0], k.shape[3]) != (batch, depth) or not k.shape[1] or heads % k.shape[1]:
        raise ValueError("the shapes of Q, K and V do not agree")

    bias = scalar(0) if mask is None else _additive(trace, mask, keys if pads_mask else 0)
    shape = broadcast_shapes(bias.shape, (batch, heads, queries, keys))
    spread_k, spread_v = (x.broadcast_to((shape[0], *x.shape[1:])) for x in (k, v))
    visible = 1 + (0 if past_k is None else past_k.shape[2]) if is_causal else keys
    factor = 1 / math.sqrt(depth or 1) if scale is None else scale
    y = attend(
        trace,
        q.broadcast_to((*shape[:3], depth)),
        spread_k,
        spread_v,
        bias.broadcast_to((*shape[:3], keys)),
        factor,
        visible,
    )
    if joined:
        y = reshaped(trace, y.permuted((0, 2, 1, 3)), (y.shape[0], y.shape[2], y.shape[1] * y.shape[3]))
    return y, k, v


@operator("Attention", {"T1": SINGLE, "T2": SINGLE}, since=23, until=23, where=_is_plain)
def attention_with_whole_mask(trace: Trace, *inputs: Any, **attributes: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Before version 24 a mask that is short of keys is an error."""
    return attention(trace, *inputs, pads_mask=False, **attributes)


def _by_head(trace: Trace, x: Tensor, heads: int) -> Tensor:
    if x.rank == 4:
        return x
    if x.rank != 3 or heads < 1 or x.shape[2] % heads:
        raise ValueError("Q, K and V must be 4-D, or 3-D with a number of heads that divides their last axis")
    return reshaped(trace, x, (*x.shape[:2], heads, x.shape[2] // heads)).permuted((0, 2, 1, 3))


def _additive(trace: Trace, mask: Tensor, keys: int) -> Tensor:
    """The mask as floats to add. Keys beyond the end of a short one are masked."""
    if mask.dtype == "bool":
        mask = mapped(trace, _zero_if_kept, mask)
    if mask.shape and 1 != mask.shape[-1] < keys:
        return concat(trace, mask, scalar(-math.inf).broadcast_to((*mask.shape[:-1], keys - mask.shape[-1])), axis=-1)
    return mask


def _zero_if_kept(kept: Expr) -> Expr:
    return kept.select(0.0, -math.inf)
