"""Layer normalisation, fused with what comes before it."""

import numpy as np

from opdock.plugin import Value
from opdock_microsoft.body import FLOAT, INT32, Body
from opdock_microsoft.declaration import operator
from opdock_microsoft.type_groups import BYTES, FLOAT16_OR_32, FLOATS, FLOATS_UP_TO_32

_SKIP_OUTPUTS = "output: T, mean?: U, inv_std_var?: U, input_skip_bias_sum?: T"


@operator(
    "LayerNormalization",
    "X: T, Scale: V, B?: V",
    "Y: V, Mean?: U, InvStdDev?: U",
    domain="",
    T=FLOATS,
    V=FLOATS,
    U=("float32", "float64"),
)
def early_layer_normalization(
    g: Body,
    x: Value,
    scale: Value,
    bias: Value | None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = FLOAT,
) -> list[Value]:
    """onnxruntime's optimiser writes this into models older than opset 17, where it became standard."""
    x = x if x.dtype == scale.dtype else g.CastLike(x, scale)
    outputs = 3 if g.wants(1) or g.wants(2) else 1
    return g.several("LayerNormalization", outputs, x, scale, bias, axis=axis, epsilon=epsilon, stash_type=stash_type)


@operator(
    "SimplifiedLayerNormalization",
    "X: T, scale: V",
    "Y: V, inv_std_var?: U",
    domain="",
    T=FLOATS,
    V=FLOATS,
    U=("float32", "float64"),
)
def simplified_layer_normalization(
    g: Body, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = FLOAT
) -> tuple[Value, Value | None]:
    y = g.RMSNormalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return y, _inverse_rms(g, g.Cast(x, to=stash_type), axis, epsilon) if g.wants(1) else None


@operator(
    "SkipLayerNormalization",
    "input: T, skip: T, gamma: T, beta?: T, bias?: T",
    _SKIP_OUTPUTS,
    T=FLOATS_UP_TO_32,
    U=("float32",),
    widen=True,
)
def skip_layer_normalization(
    g: Body, x: Value, skip: Value, gamma: Value, beta: Value | None, bias: Value | None, *, epsilon: float = 1e-12
) -> tuple[Value | None, ...]:
    total = g.plus(x, skip, bias)
    if g.wants(1) or g.wants(2):
        return *g.several("LayerNormalization", 3, total, gamma, beta, epsilon=epsilon), total
    return g.LayerNormalization(total, gamma, beta, epsilon=epsilon), None, None, total


@operator(
    "SkipSimplifiedLayerNormalization",
    "input: T, skip: T, gamma: T, bias?: T",
    _SKIP_OUTPUTS,
    T=FLOATS_UP_TO_32,
    U=("float32",),
    widen=True,
)
def skip_simplified_layer_normalization(
    g: Body, x: Value, skip: Value, gamma: Value, bias: Value | None, *, epsilon: float = 1e-12
) -> tuple[Value | None, ...]:
    total = g.plus(x, skip, bias)
    y = g.RMSNormalization(total, gamma, epsilon=epsilon)
    if not (g.wants(1) or g.wants(2)):
        return y, None, None, total
    inverse = _inverse_rms(g, total, -1, epsilon)
    return y, g.ConstantOfShape(g.Shape(inverse)), inverse, total


@operator(
    "EmbedLayerNormalization",
    "input_ids: T1, segment_ids?: T1, word_embedding: T, position_embedding: T, segment_embedding?: T, "
    "gamma: T, beta: T, mask?: T1, position_ids?: T1",
    "output: T, mask_index?: T1, embedding_sum?: T",
    T=FLOAT16_OR_32,
    T1=("int32",),
)
def embed_layer_normalization(
    g: Body,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    position_ids: Value | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int | None = None,
) -> tuple[Value, Value, Value]:
    if (segments is None) != (segment_ids is None):
        raise ValueError("segment_ids and segment_embedding must be given together")
    position = g.Gather(positions, position_ids or g.count(g.size(ids, 1)))
    total = g.plus(g.Gather(words, ids), position, segments and g.Gather(segments, segment_ids))
    return g.LayerNormalization(total, gamma, beta, epsilon=epsilon), _mask_index(g, ids, mask), total


@operator(
    "QEmbedLayerNormalization",
    "input_ids: T1, segment_ids?: T1, word_embedding_quant: T2, position_embedding_quant: T2, segment_embedding?: T2, "
    "gamma_quant: T2, beta_quant: T2, mask?: T1, word_embedding_scale: T, position_embedding_scale: T, "
    "segment_embedding_scale?: T, gamma_scale: T, beta_scale: T, word_embedding_zero_point: T2, "
    "position_embedding_zero_point: T2, segment_embedding_zero_point?: T2, gamma_zero_point: T2, beta_zero_point: T2",
    "layernorm_out: T, mask_index_out: T1",
    T=("float32",),
    T1=("int32",),
    T2=BYTES,
)
def quantized_embed_layer_normalization(
    g: Body, ids: Value, segment_ids: Value | None, *others: Value | None, epsilon: float = 1e-12
) -> tuple[Value, Value]:
    """Only the rows that are looked up are dequantised."""
    words, positions, segments, gamma, beta = zip(others[:5], others[6:11], others[11:])
    if len({value is None for value in (segment_ids, *segments)}) > 1:
        raise ValueError("segment_ids, segment_embedding, its scale and its zero point must be given together")

    def dequantized(steps: Value | None, scale: Value | None, zero: Value | None, rows: Value | None = None) -> Value:
        return g.DequantizeLinear(g.Gather(steps, rows) if rows else steps, g.Reshape(scale, []), g.Reshape(zero, []))

    total = g.Add(dequantized(*words, ids), dequantized(*positions, g.count(g.size(ids, 1))))
    total = g.plus(total, segment_ids and dequantized(*segments, segment_ids))
    y = g.LayerNormalization(total, dequantized(*gamma), dequantized(*beta), epsilon=epsilon)
    return y, _mask_index(g, ids, others[5])


def _mask_index(g: Body, ids: Value, mask: Value | None) -> Value:
    if mask is None:
        return g.Cast(g.ConstantOfShape(g.size(ids, 0)), to=INT32)
    return g.ReduceSum(g.Cast(g.Equal(mask, g.Cast(1, to=INT32)), to=INT32), [1], keepdims=0)


def _inverse_rms(g: Body, x: Value, axis: int, epsilon: float) -> Value:
    axes = g.Range(axis, 0 if axis < 0 else g.Size(g.Shape(x)), 1)
    return g.Reciprocal(g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), axes), g.CastLike(np.array(epsilon, np.float32), x))))
