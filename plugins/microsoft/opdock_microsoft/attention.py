"""The attention operators of encoders and of older decoders."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opdock.plugin import Operand, Value
from opdock_microsoft.body import INT64, Body
from opdock_microsoft.declaration import operator
from opdock_microsoft.heads import check_heads, merge_heads, split_heads
from opdock_microsoft.integer_products import matmul_integer_to_float
from opdock_microsoft.type_groups import BYTES, FLOAT16_OR_32, FLOATS_UP_TO_32

_MASKED_SCORES = 2


@dataclass(frozen=True)
class _Attend:
    """What these operators share once their inputs are queries, keys and values."""

    g: Body
    heads: int
    scale: float
    causal: int
    mask: Value | None
    mask_value: float
    bias: Value | None = None
    past_length: Value | None = None
    """If given, the past is a buffer with this many rows in use, and the present is that buffer updated."""
    key_for_each_query: bool = True
    """Whether there are known to be as many new keys as queries."""

    def __call__(
        self, q: Value, k: Value, v: Value, past: Sequence[Value], outputs: int, *, split: bool = False
    ) -> list[Value]:
        """The first `outputs` of the standard operator. The inputs have rank 4 if they are `split`, or else 3."""
        g, axis, buffers = self.g, 2 if split else 1, past if self.past_length else ()
        if buffers:
            earlier: Operand = g.Reshape(g.Cast(self.past_length, to=INT64), [1])
        else:
            earlier = g.size(past[0], 2) if past else [0]
        keys = g.Add(earlier, g.size(k, axis)) if past else g.size(k, axis)
        bias = self.bias
        if self.mask:
            bias = g.plus(g.Where(self._visible(self.mask, q, axis, keys), 0.0, self.mask_value), bias)
        if self.causal and not self.key_for_each_query:  # they may be a whole cache, all of which the last query sees
            rows = g.Unsqueeze(g.count(g.size(q, axis)), [1])
            is_last = g.Equal(g.Add(rows, 1), g.size(q, axis))
            seen = g.Or(g.LessOrEqual(g.count(keys), g.Add(rows, earlier)), is_last)
            bias = g.plus(g.Where(seen, 0.0, float("-inf")), bias)
        options: dict[str, Any] = {} if split else {"q_num_heads": self.heads, "kv_num_heads": self.heads}
        options.update(scale=self.scale or None, is_causal=int(bool(self.causal and self.key_for_each_query)))
        if outputs == 4:
            options.update(qk_matmul_output_mode=_MASKED_SCORES)
        if not buffers:
            return g.several("Attention", outputs, q, k, v, bias, *past, **options)
        if not split:
            q, k, v = (split_heads(g, x, [self.heads], g.size(x, 2, self.heads)) for x in (q, k, v))
            del options["q_num_heads"], options["kv_num_heads"]
        # Only TensorScatter reads a buffer, so that a provider may update it in place.
        batch = g.size(k, 0)
        present = [g.TensorScatter(buffer, new, g.Expand(earlier, batch)) for buffer, new in zip(buffers, (k, v))]
        k, v = (g.Slice(x, [0], keys, [2]) for x in present)
        lengths = [None, None, g.Expand(keys, batch)] if options["is_causal"] else []
        y, *others = g.several("Attention", 4 if outputs == 4 else 1, q, k, v, bias, *lengths, **options)
        return [y if split else merge_heads(g, y), *present, *others[2:]]

    def _visible(self, mask: Value, q: Value, axis: int, keys: Operand) -> Value:
        """Booleans of rank 4 from any form of padding mask."""
        g = self.g
        numbers, batch = g.Cast(mask, to=INT64), g.size(q, 0)

        def from_lengths() -> Value:
            """The end of each sequence, followed by its start if there are exactly two numbers for each."""
            ends, positions = g.Slice(numbers, [0], batch), g.count(keys)
            last = g.Slice(numbers, g.Neg(batch), g.size(mask, 0))
            starts = g.Where(g.Equal(g.size(mask, 0), g.Mul(batch, [2])), last, 0)
            ends, starts = (g.Unsqueeze(x, [1, 2, 3]) for x in (ends, starts))
            return g.And(g.Less(positions, ends), g.GreaterOrEqual(positions, starts))

        def from_table() -> Value:
            """A mask for the longest sequence that the model takes."""
            corner = g.Concat(g.Sub(keys, g.size(q, axis)), [0], axis=0)
            return g.Greater(g.Slice(numbers, corner, g.Concat(keys, keys, axis=0), [2, 3]), 0)

        forms = {
            2: lambda: g.Unsqueeze(g.Expand(g.Greater(numbers, 0), keys), [1, 2]),
            3: lambda: g.Unsqueeze(g.Greater(numbers, 0), [1]),
            1: from_lengths,
            4: from_table,
        }
        return g.by_rank(mask, "the mask", forms)


@operator(
    "MultiHeadAttention",
    "query: T, key?: T, value?: T, bias?: T, key_padding_mask?: M, attention_bias?: T, past_key?: T, past_value?: T, "
    "past_sequence_length?: M, cache_indirection?: M",
    "output: T, present_key?: T, present_value?: T, qk?: QK",
    T=FLOATS_UP_TO_32,
    QK=FLOATS_UP_TO_32,
    M=("int32",),
)
def multi_head_attention(
    g: Body,
    q: Value,
    k: Value | None,
    v: Value | None,
    bias: Value | None,
    mask: Value | None,
    attention_bias: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    past_length: Value | None,
    cache_indirection: Value | None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> list[Value] | None:
    check_heads(num_heads=num_heads)
    if cache_indirection:
        return None
    if (past_key is None) != (past_value is None) or (v and not k):
        raise ValueError("past_key and past_value must be given together, and a value needs a key")
    merged = v is None or v.rank == 3
    causal = unidirectional and g.known_size(q, 1) != 1
    paired = k is None or (merged and _are_equally_long(q, k))
    if k is None:
        q, k, v = _unpacked(g, q, 3)
    elif v is None:
        k, v = _unpacked(g, k, 2)
    width = g.size(q, 2)
    ends = [[0], width, g.Add(width, width), g.size(bias, 0)] if bias else []
    biases = [g.Slice(bias, ends[index], ends[index + 1]) if bias else None for index in range(3)]

    def with_heads(x: Value, term: Value | None) -> Value:
        """Keys and values of rank 4 come from a cache, and have their bias already."""
        forms = {3: lambda: split_heads(g, g.plus(x, term), [num_heads], g.size(x, 2, num_heads)), 4: lambda: x}
        return g.by_rank(x, "a query, key or value", forms)

    q, k, v = (g.plus(x, term) if merged else with_heads(x, term) for x, term in zip((q, k, v), biases))
    attend = _Attend(g, num_heads, scale, causal, mask, mask_filter_value, attention_bias, past_length, paired)
    # As in onnxruntime, a node that has no present has no past either.
    has_present = g.wants(1) or g.wants(2)
    past = [past_key, past_value] if past_key and past_value and has_present else []
    y, *others = attend(q, k, v, past, 4 if g.wants(3) else 3 if has_present else 1, split=not merged)
    return [y if merged else merge_heads(g, y), *others]


@operator(
    "Attention",
    "input: T, weights: T, bias?: T, mask_index?: M, past?: T, attention_bias?: T, past_sequence_length?: M",
    "output: T, present?: T",
    T=FLOATS_UP_TO_32,
    M=("int32",),
)
def attention(
    g: Body,
    x: Value,
    weights: Value,
    bias: Value | None,
    mask: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    past_length: Value | None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] | None = None,
    past_present_share_buffer: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int | None = None,
) -> tuple[Value, Value | None] | None:
    if do_rotary:
        return None
    if qkv_hidden_sizes and len(qkv_hidden_sizes) != 3:
        raise ValueError(f"qkv_hidden_sizes is {list(qkv_hidden_sizes)}; expected 3 sizes")
    if past_present_share_buffer and past and not past_length:
        raise ValueError("past_present_share_buffer needs past_sequence_length")
    past_length = past_length if past_present_share_buffer else None
    # Splitting the weights costs nothing once they are folded, and splitting the product would copy it.
    biases = _thirds(g, bias, qkv_hidden_sizes) if bias else [None] * 3
    qkv = [g.plus(g.MatMul(x, part), term) for part, term in zip(_thirds(g, weights, qkv_hidden_sizes), biases)]
    attend = _Attend(g, num_heads, scale, unidirectional, mask, mask_filter_value, attention_bias, past_length)
    return _with_stacked_cache(attend, qkv, past)


@operator(
    "QAttention",
    "input: T1, weight: T2, bias: T3, input_scale: T3, weight_scale: T3, mask_index?: T4, "
    "input_zero_point?: T1, weight_zero_point?: T2, past?: T3",
    "output: T3, present?: T3",
    T1=BYTES,
    T2=BYTES,
    T3=FLOAT16_OR_32,
    T4=("int32",),
    widen=True,
)
def quantized_attention(
    g: Body,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None,
    x_zero: Value | None,
    weight_zero: Value | None,
    past: Value | None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    do_rotary: int = 0,
) -> tuple[Value, Value | None] | None:
    if do_rotary or past_present_share_buffer:
        return None
    qkv = _thirds(g, matmul_integer_to_float(g, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias))
    attend = _Attend(g, num_heads, scale, unidirectional, mask, mask_filter_value)
    return _with_stacked_cache(attend, qkv, past)


def _are_equally_long(q: Value, k: Value) -> bool:
    """Whether inference has shown it."""
    queries, keys = (x.shape[1] if x.shape and len(x.shape) > 1 else None for x in (q, k))
    return queries is not None and queries == keys


def _with_stacked_cache(attend: _Attend, qkv: Sequence[Value], past: Value | None) -> tuple[Value, Value | None]:
    """The past and the present hold the keys and then the values, along a first axis of 2."""
    g, (q, k, v) = attend.g, qkv
    check_heads(num_heads=attend.heads)
    cache = [g.Gather(past, index) for index in range(2)] if past else []
    y, *present = attend(q, k, v, cache, 3 if past or g.wants(1) else 1)
    return y, g.Concat(*(g.Unsqueeze(x, [0]) for x in present), axis=0) if present else None


def _thirds(g: Body, x: Value, sizes: Sequence[int] | None = None) -> list[Value]:
    return g.several("Split", 3, x, sizes or None, axis=-1, num_outputs=None if sizes else 3)


def _unpacked(g: Body, packed: Value, count: int) -> list[Value]:
    """From [batch, length, heads, count, size] to `count` tensors of rank 3."""
    shape = g.Concat([0, 0], g.Mul(g.size(packed, 2), g.size(packed, 4)), axis=0)
    return [g.Reshape(g.Gather(packed, index, axis=3), shape) for index in range(count)]
