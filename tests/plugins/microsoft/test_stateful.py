"""com.microsoft's LinearAttention and CausalConvWithState, against onnxruntime."""

from functools import partial

import numpy as np
import pytest

import support
from opdock import errors
from support.peer_nodes import Values, assert_matches_peer, run_node

OPTIONS = {"domain": "com.microsoft", "opset": 1, "outputs": 2}
close = partial(support.assert_same, atol=1e-5)
matches = partial(assert_matches_peer, compare=close, **OPTIONS)


def attention_inputs(queries, keys, values, decays, betas, length=5):
    v = Values()
    q, k, x = (v.floats(2, length, width) / 2 for width in (queries * 4, keys * 4, values * 3))
    return [q, k, x, v.floats(2, values, 4, 3), -np.abs(v.floats(2, length, decays)), v.scales(2, length, betas) * 15]


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
def test_each_update_rule_takes_the_gates_that_it_needs(rule):
    inputs = attention_inputs(2, 2, 2, 8, 1)
    inputs[3] = None
    matches("LinearAttention", inputs, q_num_heads=2, kv_num_heads=2, update_rule=rule, scale=0.3)


@pytest.mark.parametrize(("queries", "keys", "values"), [(4, 2, 2), (2, 2, 4), (2, 4, 4), (4, 1, 2)])
@pytest.mark.parametrize("length", [1, 5])
def test_heads_are_shared(queries, keys, values, length):
    inputs = attention_inputs(queries, keys, values, values, values, length)
    matches("LinearAttention", inputs, q_num_heads=queries, kv_num_heads=values)


@pytest.mark.parametrize("length", [1, 6])
@pytest.mark.parametrize(("activation", "dilation"), [("none", 1), ("silu", 2)])
def test_causal_convolution(length, activation, dilation):
    v, options = Values(), {"activation": activation, "dilation": dilation}
    x, weight, bias, past = v.floats(2, 6, length), v.floats(6, 1, 3), v.floats(6), v.floats(2, 6, 2 * dilation)
    matches("CausalConvWithState", [x, weight], **options)
    matches("CausalConvWithState", [x, weight, bias, past], constant=[1, 2], **options)
    x, past = (each.mT.reshape(2, -1, 3, 2) for each in (x, past))
    matches("CausalConvWithState", [x, weight, bias, past], channels_last=1, **options)


def test_both_are_compiled():
    v = Values()
    for proto, feeds in (
        support.node_model(
            "LinearAttention", attention_inputs(2, 2, 4, 4, 4), q_num_heads=2, kv_num_heads=4, **OPTIONS
        ),
        support.node_model(
            "CausalConvWithState", [v.floats(2, 6, 4), v.floats(6, 1, 3)], constant=[1], activation="silu", **OPTIONS
        ),
    ):
        close(support.run(proto, feeds, "cpu-jit"), support.run_peer(proto, feeds))


def test_a_window_of_states_is_refused():
    with pytest.raises(errors.NotImplemented):
        run_node("CausalConvWithState", [np.ones((1, 2, 3), "f"), np.ones((2, 1, 2), "f")], state_window=2, **OPTIONS)
