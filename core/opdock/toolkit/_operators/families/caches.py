"""The standard operators that a decoder has around its Attention."""

from collections.abc import Callable
from typing import Any

from opdock._ir.geometry import normalize_axis
from opdock._ir.graph import Node
from opdock.toolkit._operators.attention import by_head, joined_heads
from opdock.toolkit._operators.families.binding import using
from opdock.toolkit._recording.operator_set import OperatorSet
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.type_groups import ELEMENTS

_Scatter = Callable[[Any, Tensor, Tensor, Tensor, int, bool], None]
_Rotate = Callable[[Any, Tensor, Tensor, Tensor, Tensor, bool], Tensor]


def add_tensor_scatter(operators: OperatorSet, scatter: _Scatter) -> None:
    """`scatter(trace, cache, update, starts, axis, wraps)` writes into a contiguous cache of the update's type.

    Unless it wraps, a start that leaves no room for the update must fail the run, and write nothing.
    """
    operators.operator("TensorScatter", ELEMENTS, where=_known_mode, as_stored=[0])(using(scatter, tensor_scatter))


def add_rotary_embedding(operators: OperatorSet, rotate: _Rotate) -> None:
    """`rotate(trace, x, cos, sin, positions, interleaved)` turns [batch, head, token, depth].

    The tables broadcast to [batch, token, position, angle]. A position that they lack must fail the run.
    """
    operators.operator("RotaryEmbedding")(using(rotate, rotary_embedding))


def _known_mode(node: Node) -> str | None:
    return None if node.attributes["mode"] in ("linear", "circular") else "its mode is unknown"


def tensor_scatter(
    scatter: _Scatter,
    trace: Trace,
    past: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    node: Node,
    axis: int,
    mode: str,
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
    scatter(trace, present, update, starts, axis, mode == "circular")
    return present


def rotary_embedding(
    rotate: _Rotate,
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
    y = rotate(trace, heads, cos, sin, positions, bool(interleaved))
    return joined_heads(trace, y) if x.rank == 3 else y
