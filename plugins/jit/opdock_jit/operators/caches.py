"""The standard operators that a decoder has around its Attention."""

from opdock.plugin import Node
from opdock.toolkit import normalize_axis
from opdock.toolkit.recording import ELEMENTS, Tensor, by_head, joined_heads
from opdock_jit.operators.registry import operator
from opdock_jit.routines import caches, rotary
from opdock_jit.runtime.trace import Trace


def _known_mode(node: Node) -> str | None:
    return None if node.attributes["mode"] in ("linear", "circular") else "its mode is unknown"


@operator("TensorScatter", ELEMENTS, where=_known_mode, as_stored=[0])
def tensor_scatter(
    trace: Trace, past: Tensor, update: Tensor, starts: Tensor | None = None, *, node: Node, axis: int, mode: str
) -> Tensor:
    axis = normalize_axis(axis, past.rank)
    others = [(*x.shape[:axis], *x.shape[axis + 1 :]) for x in (past, update)]
    if axis == 0 or past.rank != update.rank or others[0] != others[1] or update.shape[axis] > past.shape[axis]:
        raise ValueError("the update must match the cache, but for a shorter sequence on an axis other than 0")
    if starts is not None and starts.shape != past.shape[:1]:
        raise ValueError(f"write_indices must have the shape [{past.shape[0]}]")
    in_place = trace.may_overwrite(past, node.outputs[0])
    present = past if in_place else trace.copy(past, trace.empty(past.shape, past.dtype))
    if update.dtype != past.dtype:
        update = trace.copy(update, trace.empty(update.shape, past.dtype), "narrow")
    starts = starts or Tensor.scalar(0, "int64").broadcast_to(past.shape[:1])
    caches.scatter(trace, present, update, starts, axis, mode == "circular")
    return present


@operator("RotaryEmbedding")
def rotary_embedding(
    trace: Trace,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = by_head(trace, x, num_heads)
    width, rank = rotary_embedding_dim or heads.shape[3], 3 if positions is None else 2
    if width > heads.shape[3] or cos.rank != rank or 2 * cos.shape[-1] != width or sin.shape != cos.shape:
        raise ValueError(f"the caches must give {width / 2:g} angles a token, for heads of at least {width} values")
    if positions is None:
        cos, sin, positions = cos.with_axis(2), sin.with_axis(2), Tensor.scalar(0, "int64")
    elif positions.rank != 2:
        raise ValueError("position_ids must have an axis for the batch, and one for the tokens")
    y = rotary.rotate(trace, heads, cos, sin, positions, bool(interleaved))
    return joined_heads(trace, y) if x.rank == 3 else y
