"""The body of the standard Attention, in place of onnx's.

onnx's hides a key by adding -inf to its score and weighing its value by 0, so NaN in the unused part of a cache spoils
the result. It also fails when there are no keys.
"""

from functools import reduce

import numpy as np

from opdock._ir.body_builder import BodyBuilder
from opdock._ir.graph import Graph, Node, Value
from opdock._ir.types import DType, dtype_from_onnx, dtype_to_onnx


def attention_body(node: Node) -> Graph | None:
    """None while the inputs' types are unknown."""
    return None if any(value.dtype is None for value in node.operands) else _Attention(node).body()


class _Attention:
    def __init__(self, node: Node) -> None:
        self._g, self._node, self._get = BodyBuilder(node, {"": 23}), node, node.attributes.get
        self._q, self._k, self._v = node.operands[:3]
        self._mask, self._past_k, self._past_v, self._key_counts = map(node.input, range(3, 7))

    def body(self) -> Graph:
        g = self._g
        if (self._past_k is None) != (self._past_v is None):
            raise ValueError("past_key and past_value must be given together")
        q = self._by_head(self._q, "q_num_heads")
        k, v = self._after_past(self._past_k, self._k), self._after_past(self._past_v, self._v)
        visible, bias = self._masks(q, k)
        is_plain = not (self._get("softcap") or g.wants(3) or self._softmax_type() != g.float_type)
        if is_plain and bias is None and self._has_key_limits():  # with only a mask, it may suit a provider's kernel
            y, scores = g.Attention(q, k, v, visible, scale=self._get("scale")), None
        else:
            y, stages = self._spelled_out(q, k, v, visible, bias)
            if self._get("qk_matmul_output_mode") not in range(len(stages)):
                raise ValueError("qk_matmul_output_mode must be from 0 to 3")
            scores = stages[self._node.attributes["qk_matmul_output_mode"]]
        if self._is_joined(self._q, "q_num_heads"):
            y = g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1])
        return g.graph(y, k, v, scores)

    def _spelled_out(
        self, q: Value, k: Value, v: Value, visible: Value | None, bias: Value | None
    ) -> tuple[Value, list[Value]]:
        """The result, and the scores at each stage that `qk_matmul_output_mode` can ask for."""
        g, hidden, scale = self._g, -np.inf, self._get("scale")
        if self._heads(self._q, "q_num_heads") != (self._heads(self._k, "kv_num_heads") or -1):
            served_by = g.Div(g.count(g.size(q, 1)), g.Div(g.size(q, 1), g.size(k, 1)))
            k, v = g.Gather(k, served_by, axis=1), g.Gather(v, served_by, axis=1)
        v = g.real(v)
        if scale is None:
            depth = g.Cast(g.Max(g.size(q, 3), [1]), to=dtype_to_onnx(np.dtype(np.float32)))
            scale = g.real(g.Reciprocal(g.Sqrt(depth)))
        raw = capped = g.MatMul(g.Mul(q, scale), g.Transpose(k, perm=[0, 1, 3, 2]))
        if cap := self._get("softcap"):
            capped = g.Mul(g.Tanh(g.Div(raw, cap)), cap)
        masked = g.Add(capped, bias) if bias else capped
        if visible:
            masked = g.Where(visible, masked, hidden)
        if self._softmax_type() == g.float_type:
            weights = g.Softmax(masked)
        else:
            weights = g.real(g.Softmax(g.Cast(masked, to=dtype_to_onnx(self._softmax_type()))))
        if visible or bias:
            terms = g.Where(visible, bias or 0.0, hidden) if visible else bias
            best = g.ReduceMax(g.Expand(terms, [1, 1, 1, 1]), [3])
            weights = g.Where(g.Equal(best, hidden), 0.0, weights)  # a query with no key
        return self._mixed(weights, v, visible) if visible else g.MatMul(weights, v), [raw, capped, masked, weights]

    def _mixed(self, weights: Value, v: Value, visible: Value) -> Value:
        """A weight of 0 does not stop a NaN. So finite values are mixed, and the others counted where they are seen."""
        g, seen = self._g, self._g.Expand(self._g.real(visible), self._g.Shape(weights))
        is_finite = g.Less(g.Abs(v), np.inf)
        y = g.MatMul(weights, g.Where(is_finite, v, 0.0))
        for other, infinity in (g.Less(v, np.inf), np.inf), (g.Greater(v, -np.inf), -np.inf):  # NaN counts as both
            y = g.Add(y, g.Where(g.Greater(g.MatMul(seen, g.real(g.Not(other))), 0.0), infinity, 0.0))
        return y

    def _masks(self, q: Value, k: Value) -> tuple[Value | None, Value | None]:
        """Booleans that say which keys each query sees, and numbers to add to the scores."""
        g, conditions, bias = self._g, [], None
        keys = g.count(g.size(k, 2))
        offset = g.size(self._past_k, 2) if self._past_k else None
        if self._mask:
            is_bool = self._mask.dtype == np.bool_
            mask = self._mask if is_bool else g.real(self._mask)
            if self._may_be_short(self._mask):  # the keys beyond it are hidden, but a last axis of 1 broadcasts
                width = g.size(self._mask, -1)
                lacking = g.Where(g.Equal(width, [1]), [0], g.Max(g.Sub(g.size(k, 2), width), [0]))
                mask = g.Pad(mask, g.Concat([0], lacking, axis=0), None, [-1])
                conditions += [] if is_bool else [g.Less(keys, g.Sub(g.size(k, 2), lacking))]
            conditions, bias = ([mask], None) if is_bool else (conditions, mask)
        if self._key_counts:
            counts = g.Reshape(self._key_counts, [-1, 1, 1, 1])
            conditions.append(g.Less(keys, counts))
            offset = offset or g.Sub(counts, g.size(q, 2))
        left = self._get("left_window_size", -1)
        right = 0 if self._get("is_causal") else self._get("right_window_size", -1)
        if max(left, right) >= 0:
            positions = g.Unsqueeze(g.count(g.size(q, 2)), [1])
            ahead = g.Sub(keys, g.Add(positions, offset) if offset else positions)
            conditions += [g.GreaterOrEqual(ahead, [-left])] if left >= 0 else []
            conditions += [g.LessOrEqual(ahead, [right])] if right >= 0 else []
        return reduce(g.And, conditions) if conditions else None, bias

    def _has_key_limits(self) -> bool:
        windows = (self._get(f"{side}_window_size", -1) for side in ("left", "right"))
        return self._key_counts is not None or max(windows) >= 0

    def _may_be_short(self, mask: Value) -> bool:
        shape = self._k.shape
        is_whole = mask.shape and shape and self._past_k is None and mask.shape[-1] == shape[-2] is not None
        return self._node.version >= 24 and mask.rank != 0 and not is_whole

    def _softmax_type(self) -> DType:
        """`softmax_precision` can raise the precision. It never lowers it."""
        own = self._g.float_type
        wanted = dtype_from_onnx(self._get("softmax_precision") or dtype_to_onnx(own))
        return wanted if wanted.itemsize > own.itemsize else own

    def _is_joined(self, x: Value, heads: str) -> bool:
        if x.rank not in (3, 4, None) or (x.rank == 3 and self._get(heads, 0) < 1):
            raise ValueError("Q, K and V must be 4-D, or 3-D with a number of heads")
        return heads in self._node.attributes if x.rank is None else x.rank == 3

    def _heads(self, x: Value, heads: str) -> int | None:
        return self._get(heads) if self._is_joined(x, heads) else self._g.known_size(x, 1)

    def _by_head(self, x: Value, heads: str) -> Value:
        if not self._is_joined(x, heads):
            return x
        return self._g.Transpose(self._g.Reshape(x, [0, 0, self._node.attributes[heads], -1]), perm=[0, 2, 1, 3])

    def _after_past(self, past: Value | None, x: Value) -> Value:
        new = self._by_head(x, "kv_num_heads")
        return self._g.Concat(past, new, axis=2) if past else new
