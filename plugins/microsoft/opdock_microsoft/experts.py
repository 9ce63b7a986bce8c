"""Mixtures of experts: each token passes through the few feed-forward layers that its router chooses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from opdock.plugin import Value
from opdock.toolkit import choose
from opdock_microsoft.body import INT64, Body
from opdock_microsoft.declaration import like_first_input, operator
from opdock_microsoft.expert_weights import Projection, QuantizedProjection
from opdock_microsoft.type_groups import FLOATS_UP_TO_32

_FIRST = np.iinfo(np.int64).min


@operator(
    "MoE",
    "input: T, router_probs: T, fc1_experts_weights: T, fc1_experts_bias?: T, fc2_experts_weights: T, "
    "fc2_experts_bias?: T, fc3_experts_weights?: T, fc3_experts_bias?: T",
    "output: T",
    T=FLOATS_UP_TO_32,
    infer=like_first_input,
)
def mixture_of_experts(
    g: Body,
    x: Value,
    router: Value,
    *layers: Value | None,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: int = 0,
) -> Value:
    g.float_type = np.dtype(np.float32)
    projections = [Projection(g, weights, bias) for weights, bias in zip(layers[::2], layers[1::2]) if weights]
    return _mix(g, x, _gates(g, router, None, normalize_routing_weights), projections)


@operator(
    "QMoE",
    "input: T, router_probs: T, fc1_experts_weights: T1, fc1_scales?: T2, fc1_experts_bias?: T, "
    "fc2_experts_weights: T1, fc2_scales?: T2, fc2_experts_bias?: T, "
    "fc3_experts_weights?: T1, fc3_scales?: T2, fc3_experts_bias?: T, "
    "fc1_zero_points?: T1, fc2_zero_points?: T1, fc3_zero_points?: T1, router_weights?: T, "
    "fc1_global_scale?: T4, fc2_global_scale?: T4, fc1_act_scale?: T4, fc2_act_scale?: T4, "
    "fc1_act_block_scale?: T2, fc2_act_block_scale?: T2",
    "output: T",
    T=FLOATS_UP_TO_32,
    T1=("uint8", "float8_e4m3fn"),
    T2=(*FLOATS_UP_TO_32, "float8_e8m0fnu", "float8_e4m3fn"),
    T4=("float32",),
    infer=like_first_input,
)
def quantized_mixture_of_experts(
    g: Body,
    x: Value,
    router: Value,
    *others: Value | None,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: int = 0,
    quant_type: str = "int",
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None,
    fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None,
    block_size: int | None = None,
    weights_prepacked: int = -1,
    accuracy_level: int = 0,
) -> Value:
    """The scales' shape tells the size of a block. Activations stay floats, whatever the `accuracy_level`."""
    g.float_type = np.dtype(np.float32)
    layers, zero_points, mixing, global_scales = others[:9], others[9:12], others[12], (*others[13:15], None)
    is_float4 = quant_type in ("fp4", "nvfp4")
    if not (quant_type == "int" or is_float4) or (weights_prepacked == 1) != is_float4:
        raise g.unsupported(f"quant_type {quant_type!r} with weights_prepacked={weights_prepacked}")
    if any(others[15:]):
        raise g.unsupported("scales for its activations")
    projections = []
    widths = fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits
    for weights, scales, bias, zeros, overall, width in zip(
        layers[::3], layers[1::3], layers[2::3], zero_points, global_scales, widths
    ):
        bits = expert_weight_bits if width is None else width
        if weights is None:
            continue
        if bits not in ((4,) if is_float4 else (2, 3, 4, 8)) or weights.dtype not in (None, np.uint8):
            raise ValueError(f"its weights must be bytes that hold {'4' if is_float4 else '2, 3, 4 or 8'} bits each")
        if scales is None or is_float4 != (overall is not None):
            raise ValueError("its weights need scales, and a global scale exactly if they are floats")
        projections.append(QuantizedProjection(g, weights, bias, bits, scales, zeros, overall))
    # onnxruntime's kernel for these forms ignores the attribute.
    always_normalizes = mixing is None and not is_float4 and expert_weight_bits != 3
    return _mix(g, x, _gates(g, router, mixing, normalize_routing_weights or always_normalizes), projections)


def _gates(g: Body, logits: Value, mixing: Value | None, normalizes: int) -> Value:
    """The share of each expert in each token, which is 0 for all but k of them."""
    k = g.node.attributes["k"]
    if g.node.attributes["use_sparse_mixer"]:
        raise g.unsupported("use_sparse_mixer")
    if not 0 < k <= (g.known_size(logits, 1) or k):
        raise ValueError(f"k is {k}; expected at least 1, and at most the number of experts")
    logits = g.real(logits)
    # Of equal experts onnxruntime chooses the last, and TopK the first.
    _, from_last = g.several("TopK", 2, g.Slice(logits, [-1], [_FIRST], [1], [-1]), [k], axis=1)
    chosen = g.Sub(g.Sub(g.size(logits, 1), 1), from_last)
    shares = g.GatherElements(g.real(mixing) if mixing else g.Softmax(logits), chosen, axis=1)
    if normalizes:
        total = g.ReduceSum(shares, [1])
        shares = g.Div(shares, g.Where(g.Equal(total, 0.0), 1.0, total))
    return g.ScatterElements(g.Expand(0.0, g.Shape(logits)), chosen, shares, axis=1)


def _mix(g: Body, x: Value, gates: Value, projections: Sequence[Projection]) -> Value:
    """A loop over the experts that any token has chosen, each of which sees only its own tokens."""
    tokens = g.shaped(g.real(x), g.size(gates, 0), g.size(x, -1))
    is_routed = g.Where(g.Equal(gates, 0.0), 0, 1)
    loads, experts = g.several("TopK", 2, g.ReduceSum(is_routed, [0], keepdims=0), g.size(gates, 1))
    feed_forward = _FeedForward(g, *projections)

    def add_expert(trip: Value, going: Value, total: Value) -> list[Value]:
        expert, load = g.Gather(experts, trip), g.Gather(loads, g.Unsqueeze(trip, [0]))
        _, rows = g.several("TopK", 2, g.Gather(is_routed, expert, axis=1), load)
        shares = g.Unsqueeze(g.Gather(g.Gather(gates, expert, axis=1), rows), [1])
        y = g.Mul(feed_forward(g.Gather(tokens, rows), expert), shares)
        return [going, g.ScatterND(total, g.Unsqueeze(rows, [1]), y, reduction="add")]

    busy = g.ReduceSum(g.Cast(g.Greater(loads, 0), to=INT64), keepdims=0)
    total = g.Loop(busy, None, g.Expand(0.0, g.Shape(tokens)), body=g.subgraph(add_expert, 3))
    return g.CastLike(g.shaped(total, g.Shape(x)), x)


@dataclass(frozen=True)
class _FeedForward:
    """One expert. The activation is gated by a third projection, or by half of the first."""

    g: Body
    first: Projection
    last: Projection
    linear: Projection | None = None

    def __call__(self, x: Value, expert: Value) -> Value:
        g, name = self.g, self.g.node.attributes["activation_type"]
        hidden, linear = self.first(x, expert), self.linear(x, expert) if self.linear else None
        activations: dict[str, Callable[[Value], Value]] = {
            "relu": g.Relu,
            "relu2": lambda value: g.Mul(g.Relu(value), value),
            **dict.fromkeys(("gelu", "geglu"), partial(g.Gelu, approximate="tanh")),
            "silu": g.Swish,
            "identity": g.Identity,
            "swiglu": self._clipped_swish,
        }
        activation = choose(activations, name, "activation_type")
        if name in ("swiglu", "geglu") and linear is None:
            hidden, linear = self._halves(hidden)
        if name == "swiglu":
            limit = self._limit()
            linear = g.Add(g.Clip(linear, -limit, limit), g.node.attributes["activation_beta"])
        return self.last(g.Mul(activation(hidden), linear) if linear else activation(hidden), expert)

    def _halves(self, hidden: Value) -> list[Value]:
        g, fusion = self.g, self.g.node.attributes["swiglu_fusion"]
        if fusion not in (1, 2):
            raise ValueError("a gated activation needs fc3_experts_weights, or a swiglu_fusion of 1 or 2")
        shape, axis = ([0, -1, 2], 2) if fusion == 1 else ([0, 2, -1], 1)
        return [g.Gather(g.Reshape(hidden, shape), half, axis=axis) for half in range(2)]

    def _clipped_swish(self, x: Value) -> Value:
        g, swish = self.g, partial(self.g.Swish, alpha=self.g.node.attributes["activation_alpha"])
        if g.node.attributes["swiglu_limit_after_activation"]:
            return g.Min(swish(x), self._limit())
        return swish(g.Min(x, self._limit()))

    def _limit(self) -> float:
        return float(self.g.node.attributes.get("swiglu_limit", "inf"))
