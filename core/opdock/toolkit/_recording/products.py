"""The shapes of MatMul and of Attention."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opdock._ir.graph import Node
from opdock.toolkit._operators.movement import concat
from opdock.toolkit._recording.epilogues import Epilogue, Output
from opdock.toolkit._recording.tensors import Tensor, broadcast_shapes
from opdock.toolkit._recording.trace import Trace


def begin_matmul(
    trace: Trace, epilogue: Epilogue, a: Tensor, b_shape: Sequence[int], depth: int | None = None
) -> tuple[Tensor, Tensor, Output]:
    """A new result for NumPy's matmul, and `a` and the way to that result with matrices in place of vectors.

    `depth` is the length of `a`'s rows, where its last axis packs several values in each element.
    """
    if not a.shape or not b_shape or (a.shape[-1] if depth is None else depth) != b_shape[max(-2, -len(b_shape))]:
        raise ValueError("the inner dimensions of the matrices differ")
    batch, columns = broadcast_shapes(a.shape[:-2], b_shape[:-2]), b_shape[1:][-1:]
    y = trace.empty((*batch, *a.shape[-2:-1], *columns), epilogue.dtype(a.dtype))
    output = epilogue.into(y)
    if not columns:
        output = output.viewed(lambda view: view.with_axis(view.rank))
    if a.rank == 1:
        a, output = a.with_axis(0), output.viewed(lambda view: view.with_axis(view.rank - 1))
    return y, a, output


class AttentionInputs(NamedTuple):
    """Attention's operands. `q`, `k` and `v` are [batch, head, position, depth], with the past in front."""

    q: Tensor
    k: Tensor
    v: Tensor
    bias: Tensor
    """[batch, head, query, key], to add to the scaled scores."""
    scale: float
    visible: int
    """How many keys the first query sees. Each later one sees one more."""
    presents: tuple[Tensor, Tensor]
    joined: bool
    hides: bool = False
    """Whether the bias stands for a bool mask. A key where it is -inf must then not be read, as it may hold NaN."""

    @staticmethod
    def refusal(node: Node) -> str | None:
        """The `where` for a kernel that takes what `of` does."""
        get, mask = node.attributes.get, node.input(3)
        windowed = get("left_window_size", -1) >= 0 or get("right_window_size", -1) >= 0
        if (
            windowed
            or get("softcap")
            or get("softmax_precision", 1) != 1
            or len(node.inputs) > 6
            or len(node.outputs) > 3
        ):
            return "its kernel has no window, softcap, softmax_precision, nonpad_kv_seqlen or qk_matmul_output"
        if mask is not None and mask.dtype not in (np.float32, np.float16, np.bool_):
            return "its kernel takes a mask of bool or float32"
        return None

    @classmethod
    def of(cls, trace: Trace, node: Node, inputs: Sequence[Any], zero_if_kept: Callable[..., Any]) -> "AttentionInputs":
        """`zero_if_kept` is a pointwise function from bool to 0 or -inf."""
        attributes = node.attributes
        (q, k, v), (mask, past_k, past_v) = inputs[:3], (*inputs[3:], None, None, None)[:3]
        joined, shared_heads = q.rank == 3, attributes.get("kv_num_heads", 0)
        q = _by_head(trace, q, attributes.get("q_num_heads", 0))
        k, v = _by_head(trace, k, shared_heads), _by_head(trace, v, shared_heads)
        if (past_k is None) != (past_v is None):
            raise ValueError("past_key and past_value must come together")
        if past_k is not None and past_v is not None:
            k, v = concat(trace, past_k, k, axis=2), concat(trace, past_v, v, axis=2)
        (_, heads, queries, depth), (_, groups, keys, _) = q.shape, k.shape
        (batch,) = broadcast_shapes(*(x.shape[:1] for x in (q, k, v)))
        if k.shape[1:3] != v.shape[1:3] or k.shape[3] != depth or not groups or heads % groups:
            raise ValueError("the shapes of Q, K and V do not agree")

        presents, hides = (k, v), mask is not None and mask.dtype == "bool"
        bias = Tensor.scalar(0) if mask is None else trace.mapped(zero_if_kept, mask) if hides else mask
        if node.version >= 24 and bias.shape and 1 != bias.shape[-1] < keys:  # the keys beyond a short mask are hidden
            keys = bias.shape[-1]
            k, v = k.sliced(2, range(keys)), v.sliced(2, range(keys))
        shape = broadcast_shapes(bias.shape, (batch, heads, queries, keys))[:3]
        spread_k, spread_v = (x.broadcast_to((shape[0], *x.shape[1:])) for x in (k, v))
        visible = 1 + (0 if past_k is None else past_k.shape[2]) if attributes["is_causal"] else keys
        scale = attributes.get("scale", 1 / math.sqrt(depth or 1))
        spread_q, bias = q.broadcast_to((*shape, depth)), bias.broadcast_to((*shape, keys))
        return cls(spread_q, spread_k, spread_v, bias, scale, visible, presents, joined, hides)

    def outputs(self, trace: Trace, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The operator's first three, from a result of the shape [batch, head, query, depth]."""
        if self.joined:
            y = trace.reshaped(y.permuted((0, 2, 1, 3)), (y.shape[0], y.shape[2], y.shape[1] * y.shape[3]))
        return y, *self.presents


def _by_head(trace: Trace, x: Tensor, heads: int) -> Tensor:
    if x.rank == 4:
        return x
    if x.rank != 3 or heads < 1 or x.shape[2] % heads:
        raise ValueError("Q, K and V must be 4-D, or 3-D with a number of heads that divides their last axis")
    return trace.reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads)).permuted((0, 2, 1, 3))
