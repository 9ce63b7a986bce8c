"""The layers of linear-time language models, as onnxruntime had them before the standard did."""

from opdock.plugin import Value
from opdock.toolkit import choose
from opdock_microsoft.body import Body
from opdock_microsoft.declaration import operator
from opdock_microsoft.heads import check_heads
from opdock_microsoft.type_groups import FLOATS_UP_TO_32

# Whether each update rule takes a decay, and a beta.
_RULES = {"linear": (False, False), "gated": (True, False), "delta": (False, True), "gated_delta": (True, True)}


@operator(
    "LinearAttention",
    "query: T, key: T, value: T, past_state?: S, decay?: T, beta?: T",
    "output: T, present_state: S",
    T=FLOATS_UP_TO_32,
    S=FLOATS_UP_TO_32,
    opset=29,
)
def linear_attention(
    g: Body,
    q: Value,
    k: Value,
    v: Value,
    past: Value | None,
    decay: Value | None,
    beta: Value | None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    state_window: int = 0,
) -> list[Value] | None:
    """There is a state for each head of the values. Queries and keys may have fewer heads, which are then shared."""
    if state_window:
        return None
    check_heads(q_num_heads=q_num_heads, kv_num_heads=kv_num_heads)
    heads = max(q_num_heads, kv_num_heads)
    if heads % min(q_num_heads, kv_num_heads):
        raise ValueError("one of q_num_heads and kv_num_heads must be a multiple of the other")
    decays, corrects = choose(_RULES, update_rule, "update_rule")
    if (decays and not decay) or (corrects and not beta):
        raise ValueError(f"the update rule {update_rule!r} needs {'a decay' if decays and not decay else 'a beta'}")
    size = g.size(q, 2, q_num_heads)

    def with_heads(x: Value, count: int) -> Value:
        given = g.Div(g.size(x, 2), size)
        split = g.shaped(x, g.Shape(x, end=2), given, size)
        return g.shaped(g.repeated(split, g.Div([count], given), 2, 4), g.Shape(x, end=2), g.Mul(size, [count]))

    width = g.known_size(q, 2)
    has_all_keys = width is not None and g.known_size(k, 2) == width // q_num_heads * kv_num_heads
    return g.several(
        "LinearAttention",
        2,
        q if q_num_heads == heads else with_heads(q, heads),
        k if has_all_keys else with_heads(k, kv_num_heads),
        v,
        past,
        decay if decays else None,
        beta if corrects else None,
        q_num_heads=heads,
        kv_num_heads=kv_num_heads,
        update_rule=update_rule,
        scale=scale,
    )


@operator(
    "CausalConvWithState",
    "input: T, weight: T, bias?: T, past_state?: T",
    "output: T, present_state: T, state_update?: T",
    T=FLOATS_UP_TO_32,
    opset=29,
)
def causal_conv_with_state(
    g: Body,
    x: Value,
    weight: Value,
    bias: Value | None,
    past: Value | None,
    *,
    activation: str = "none",
    dilation: int = 1,
    channels_last: int = 0,
    ndim: int = 1,
    state_window: int = 0,
    state_length: int = 0,
    state_channels_last: int = -1,
    state_update_capacity: int = 0,
    input_channels: int = 0,
    input_channel_offset: int = 0,
) -> list[Value] | None:
    extended = state_window, state_length, state_update_capacity, input_channels, input_channel_offset, g.wants(2)
    if ndim != 1 or state_channels_last != -1 or any(extended):
        return None

    def convolved(x: Value, past: Value | None) -> list[Value]:
        return g.several("CausalConvWithState", 2, x, weight, bias, past, activation=activation, dilation=dilation)

    def channels_first(value: Value) -> Value:
        """Any number of axes may hold the channels."""
        return g.Transpose(g.shaped(value, g.Shape(value, end=2), g.size(weight, 0)), perm=[0, 2, 1])

    if not channels_last:
        return convolved(x, past)
    results = [
        g.Transpose(each, perm=[0, 2, 1]) for each in convolved(channels_first(x), past and channels_first(past))
    ]
    return [g.shaped(each, g.Shape(each, end=2), g.Shape(x, start=2)) for each in results]
