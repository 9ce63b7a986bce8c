"""com.microsoft's attention operators and rotary embedding, against onnxruntime."""

from functools import partial

import numpy as np
import pytest

import opdock
import support
from support.peer_nodes import Values, assert_matches_peer, run_node

BATCH, LENGTH, HEADS, SIZE = 2, 3, 4, 16
HIDDEN = HEADS * SIZE

matches = partial(assert_matches_peer, domain="com.microsoft", opset=1, compare=partial(support.assert_same, atol=1e-4))
run = partial(run_node, domain="com.microsoft", opset=1)


@pytest.fixture
def v():
    return Values()


def int32(*values):
    return np.array(values, np.int32)


def mask(form, keys):
    """A padding mask that leaves the second key to every query."""
    flags = Values().rng.integers(2, size=(BATCH, LENGTH, keys), dtype=np.int32)
    flags[..., :2] = 1
    return {"none": None, "ends": int32(2, keys), "spans": int32(2, keys, 0, 1), "2d": flags[:, 0], "3d": flags}[form]


@pytest.mark.parametrize("form", ["none", "ends", "spans", "2d", "3d"])
@pytest.mark.parametrize(("past", "causal"), [(0, 0), (0, 1), (2, 0), (2, 1)])
def test_attention(v, form, past, causal):
    cache = v.floats(2, BATCH, HEADS, past, SIZE) if past else None
    inputs = [v.floats(BATCH, LENGTH, 8), v.floats(8, 3 * HIDDEN) / 3, v.floats(3 * HIDDEN), mask(form, past + LENGTH)]
    matches("Attention", [*inputs, cache], outputs=2, constant=[1, 2], num_heads=HEADS, unidirectional=causal)


def test_attention_with_narrow_values_a_bias_and_a_soft_mask(v):
    inputs = [v.floats(BATCH, LENGTH, 8), v.floats(8, 40), v.floats(40), mask("2d", LENGTH), None]
    options = {"num_heads": HEADS, "qkv_hidden_sizes": [16, 16, 8], "scale": 0.1, "mask_filter_value": -2.0}
    matches("Attention", [*inputs, v.floats(1, HEADS, LENGTH, LENGTH)], **options)


def test_attention_updates_a_shared_buffer(v):
    inputs, buffer = [v.floats(BATCH, 1, 8), v.floats(8, 3 * HIDDEN), None, None], v.floats(2, BATCH, HEADS, 6, SIZE)
    y, present = run("Attention", [*inputs, buffer[..., :2, :]], outputs=2, num_heads=HEADS)
    got = run(
        "Attention", [*inputs, buffer, None, np.int32(2)], outputs=2, num_heads=HEADS, past_present_share_buffer=1
    )
    support.assert_same(got, [y, np.concatenate([present, buffer[..., 3:, :]], axis=3)])


def test_quantized_attention(v):
    inputs = [v.integers(np.uint8, BATCH, LENGTH, 8), v.integers(np.int8, 8, 3 * HIDDEN) // 2, v.floats(3 * HIDDEN)]
    inputs += [v.scales() / 2, v.scales(3 * HIDDEN) / 2, mask("ends", LENGTH), np.uint8(128)]
    matches("QAttention", inputs, num_heads=HEADS)


@pytest.mark.parametrize("form", ["none", "ends", "2d", "3d"])
@pytest.mark.parametrize(("past", "causal"), [(0, 0), (0, 1), (2, 1)])
def test_multi_head_self_attention(v, form, past, causal):
    keys = past + LENGTH
    inputs = [*v.floats(3, BATCH, LENGTH, HIDDEN), v.floats(3 * HIDDEN), mask(form, keys)]
    inputs += [v.floats(BATCH, 1, LENGTH, keys), *(v.floats(2, BATCH, HEADS, past, SIZE) if past else ())]
    matches("MultiHeadAttention", inputs, outputs=3, num_heads=HEADS, unidirectional=causal)


def test_multi_head_cross_attention_gives_its_scores(v):
    inputs = [v.floats(BATCH, LENGTH, HIDDEN), v.floats(BATCH, 5, HIDDEN), v.floats(BATCH, 5, 8)]
    inputs += [v.floats(2 * HIDDEN + 8), mask("2d", 5)]
    proto, feeds = support.node_model(
        "MultiHeadAttention", inputs, outputs=4, domain="com.microsoft", opset=1, num_heads=HEADS
    )
    proto.graph.output[3].type.tensor_type.elem_type = 1  # onnxruntime cannot infer it
    support.assert_same(support.run(proto, feeds), support.run_peer(proto, feeds), atol=1e-4)


@pytest.mark.parametrize(("queries", "causal"), [(LENGTH, 0), (1, 1), (5, 1)])
def test_multi_head_attention_over_cached_keys(v, queries, causal):
    inputs = [v.floats(BATCH, queries, HIDDEN), *v.floats(2, BATCH, HEADS, 5, SIZE), v.floats(3 * HIDDEN)]
    matches("MultiHeadAttention", inputs, num_heads=HEADS, unidirectional=causal)


def test_packed_inputs_equal_separate_ones(v):
    packed, bias = v.floats(BATCH, LENGTH, HEADS, 3, SIZE), v.floats(3 * HIDDEN)
    q, k, value = (packed[..., index, :].reshape(BATCH, LENGTH, HIDDEN) for index in range(3))
    attend = partial(run, "MultiHeadAttention", num_heads=HEADS)
    support.assert_same(attend([packed, None, None, bias]), attend([q, k, value, bias]))
    support.assert_same(attend([q, packed[..., 1:, :]]), attend([q, k, value]))


def test_the_past_counts_when_only_the_first_output_is_fetched(v):
    inputs = [*v.floats(3, BATCH, 1, HIDDEN), None, None, None, *v.floats(2, BATCH, HEADS, 2, SIZE)]
    proto, feeds = support.node_model(
        "MultiHeadAttention", inputs, outputs=3, domain="com.microsoft", opset=1, num_heads=HEADS
    )
    got = opdock.InferenceSession(proto, providers=["cpu-numpy"]).run(["y0"], feeds)
    support.assert_same(got, support.run_peer(proto, feeds)[:1])


@pytest.mark.parametrize("shape", [(BATCH, LENGTH, HIDDEN), (BATCH, HEADS, LENGTH, SIZE)])
@pytest.mark.parametrize("ids", [np.array([2]), np.array([[0, 4, 1], [3, 3, 2]])], ids=["offset", "each"])
@pytest.mark.parametrize("options", [{}, {"interleaved": 1}, {"num_heads": HEADS, "rotary_embedding_dim": 8}], ids=str)
def test_rotary_embedding(v, shape, ids, options):
    tables = v.floats(2, 6, options.get("rotary_embedding_dim", SIZE) // 2)
    matches("RotaryEmbedding", [v.floats(*shape), ids, *tables], **options)
