"""The body of the standard Attention, in place of onnx's.

onnx's hides a key by adding -inf to its score and weighing its value by 0, so NaN in the unused part of a cache spoils
the result. It also fails when there are no keys.
"""

from functools import partial, reduce
from typing import Any

import numpy as np

from opdock._ir.graph import Node, Value
from opdock._ir.types import DType, dtype_from_onnx, dtype_to_onnx

_INPUTS = "q", "k", "v", "mask", "past_k", "past_v", "key_counts"


def attention_body(node: Node) -> str | None:
    """A function in ONNX's text syntax, or None while the inputs' types are unknown."""
    return None if any(value.dtype is None for value in node.operands) else _Body(node).text()


class _Body:
    def __init__(self, node: Node) -> None:
        self._node, self._get, self._lines = node, node.attributes.get, list[str]()
        self._given = {name: value for name, value in zip(_INPUTS, node.inputs) if value is not None}
        self._dtype = np.dtype(self._given["q"].dtype)

    def text(self) -> str:
        if ("past_k" in self._given) != ("past_v" in self._given):
            raise ValueError("past_key and past_value must be given together")
        q = self._by_head("q", "q_num_heads")
        k, v = (self._after_past(name) for name in "kv")
        visible, bias = self._masks(q, k)
        is_plain = not (self._get("softcap") or any(self._node.outputs[3:]) or self._softmax_type() != self._dtype)
        if is_plain and bias is None and self._has_key_limits():  # with only a mask, it may suit a provider's kernel
            scale = {"scale": self._get("scale")} if "scale" in self._node.attributes else {}
            y, scores = self._add("Attention", q, k, v, visible, **scale), []
        else:
            y, stages = self._spelled_out(q, k, v, visible, bias)
            if self._get("qk_matmul_output_mode") not in range(len(stages)):
                raise ValueError("qk_matmul_output_mode must be from 0 to 3")
            scores = [stages[self._node.attributes["qk_matmul_output_mode"]]]
        if self._is_joined("q", "q_num_heads"):
            y = self._add("Reshape", self._add("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])
        results = [self._add("Identity", name) for name in (y, k, v, *scores)[: len(self._node.outputs)]]
        signature = f"body ({', '.join(_INPUTS)}) => ({', '.join(results)})"
        return "\n".join(['<domain: "opdock", opset_import: ["": 23]>', signature, "{", *self._lines, "}"])

    def _spelled_out(self, q: str, k: str, v: str, visible: str | None, bias: str | None) -> tuple[str, list[str]]:
        """The result, and the scores at each stage that `qk_matmul_output_mode` can ask for."""
        add, zero, hidden = self._add, self._real(0.0), self._real(-np.inf)
        if self._heads("q", "q_num_heads") != (self._heads("k", "kv_num_heads") or -1):
            served_by = add("Div", self._count(q, 1), add("Div", self._size(q, 1), self._size(k, 1)))
            k, v = add("Gather", k, served_by, axis=1), add("Gather", v, served_by, axis=1)
        v = self._like_q(v)
        if "scale" in self._node.attributes:
            scale = self._real(self._node.attributes["scale"])
        else:
            depth = add("Cast", add("Max", self._size(q, 3), [1]), to=dtype_to_onnx(np.dtype(np.float32)))
            scale = self._like_q(add("Reciprocal", add("Sqrt", depth)))
        raw = capped = add("MatMul", add("Mul", q, scale), add("Transpose", k, perm=[0, 1, 3, 2]))
        if self._get("softcap"):
            cap = self._real(self._node.attributes["softcap"])
            capped = add("Mul", add("Tanh", add("Div", raw, cap)), cap)
        masked = add("Add", capped, bias) if bias else capped
        if visible:
            masked = add("Where", visible, masked, hidden)
            readers = add("ReduceMax", add("Expand", self._like_q(visible), [1, 1, 1, 1]), [2])
            v = add("Where", add("Greater", add("Transpose", readers, perm=[0, 1, 3, 2]), zero), v, zero)
        if self._softmax_type() == self._dtype:
            weights = add("Softmax", masked)
        else:
            weights = self._like_q(add("Softmax", add("Cast", masked, to=dtype_to_onnx(self._softmax_type()))))
        if visible or bias:
            terms = add("Where", visible, bias or zero, hidden) if visible else bias
            best = add("ReduceMax", add("Expand", terms, [1, 1, 1, 1]), [3])
            weights = add("Where", add("Equal", best, hidden), zero, weights)  # a query with no key
        return add("MatMul", weights, v), [raw, capped, masked, weights]

    def _masks(self, q: str, k: str) -> tuple[str | None, str | None]:
        """Booleans that say which keys each query sees, and numbers to add to the scores."""
        add, keys, conditions, bias = self._add, self._count(k, 2), [], None
        offset = self._size("past_k", 2) if "past_k" in self._given else None
        if "mask" in self._given:
            is_bool = self._given["mask"].dtype == np.bool_
            mask = "mask" if is_bool else self._like_q("mask")
            if self._may_be_short(
                self._given["mask"]
            ):  # the keys beyond it are hidden, but a last axis of 1 broadcasts
                width = add("Shape", "mask", start=-1)
                lacking = add(
                    "Where", add("Equal", width, [1]), [0], add("Max", add("Sub", self._size(k, 2), width), [0])
                )
                mask = add("Pad", mask, add("Concat", [0], lacking, axis=0), None, [-1])
                conditions += [] if is_bool else [add("Less", keys, add("Sub", self._size(k, 2), lacking))]
            conditions, bias = ([mask], None) if is_bool else (conditions, mask)
        if "key_counts" in self._given:
            counts = add("Reshape", "key_counts", [-1, 1, 1, 1])
            conditions.append(add("Less", keys, counts))
            offset = offset or add("Sub", counts, self._size(q, 2))
        left, right = (
            self._get("left_window_size", -1),
            0 if self._get("is_causal") else self._get("right_window_size", -1),
        )
        if max(left, right) >= 0:
            positions = add("Unsqueeze", self._count(q, 2), [1])
            ahead = add("Sub", keys, add("Add", positions, offset) if offset else positions)
            conditions += [add("GreaterOrEqual", ahead, [-left])] if left >= 0 else []
            conditions += [add("LessOrEqual", ahead, [right])] if right >= 0 else []
        return reduce(partial(add, "And"), conditions) if conditions else None, bias

    def _has_key_limits(self) -> bool:
        windows = (self._get(f"{side}_window_size", -1) for side in ("left", "right"))
        return "key_counts" in self._given or max(windows) >= 0

    def _may_be_short(self, mask: Value) -> bool:
        shape = self._given["k"].shape
        is_whole = mask.shape and shape and "past_k" not in self._given and mask.shape[-1] == shape[-2] is not None
        return self._node.version >= 24 and mask.rank != 0 and not is_whole

    def _softmax_type(self) -> DType:
        """`softmax_precision` can raise the precision. It never lowers it."""
        wanted = dtype_from_onnx(self._get("softmax_precision") or dtype_to_onnx(self._dtype))
        return wanted if wanted.itemsize > self._dtype.itemsize else self._dtype

    def _is_joined(self, name: str, heads: str) -> bool:
        rank = self._given[name].rank
        if rank not in (3, 4, None) or (rank == 3 and self._get(heads, 0) < 1):
            raise ValueError("Q, K and V must be 4-D, or 3-D with a number of heads")
        return heads in self._node.attributes if rank is None else rank == 3

    def _heads(self, name: str, heads: str) -> int | None:
        count = self._get(heads) if self._is_joined(name, heads) else (self._given[name].shape or (None, None))[1]
        return count if isinstance(count, int) else None

    def _by_head(self, name: str, heads: str) -> str:
        if not self._is_joined(name, heads):
            return name
        return self._add("Transpose", self._add("Reshape", name, [0, 0, self._get(heads), -1]), perm=[0, 2, 1, 3])

    def _after_past(self, name: str) -> str:
        new = self._by_head(name, "kv_num_heads")
        return self._add("Concat", f"past_{name}", new, axis=2) if "past_k" in self._given else new

    def _size(self, name: str, axis: int) -> str:
        return self._add("Shape", name, start=axis, end=axis + 1)

    def _count(self, name: str, axis: int) -> str:
        """The positions along an axis."""
        zero, one = (self._add("Constant", value_int=number) for number in (0, 1))
        return self._add("Range", zero, self._add("Squeeze", self._size(name, axis)), one)

    def _real(self, number: float) -> str:
        return self._like_q(self._add("Constant", value_float=number))

    def _like_q(self, name: str) -> str:
        is_same = name in self._given and self._given[name].dtype == self._dtype
        return name if is_same else self._add("Cast", name, to=dtype_to_onnx(self._dtype))

    def _add(self, op_type: str, *operands: str | list[Any] | None, **attributes: Any) -> str:
        """Add a node and return the name of its result. A list among the operands is a constant."""
        names = [self._add("Constant", value_ints=x) if isinstance(x, list) else x or '""' for x in operands]
        listed = ", ".join(f"{key} = {f'{x:.9e}' if isinstance(x, float) else x}" for key, x in attributes.items())
        self._lines.append(f"t{len(self._lines)} = {op_type} {listed and f'<{listed}>'} ({', '.join(names)})")
        return f"t{len(self._lines) - 1}"
