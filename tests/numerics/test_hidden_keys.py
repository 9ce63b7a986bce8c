"""What a key holds has no effect on a query from which it is hidden."""

import numpy as np
import pytest

from support import assert_same, node_model, run

MICROSOFT = {"domain": "com.microsoft", "opset": 1}
each_poison = pytest.mark.parametrize("poison", [np.nan, -np.inf, 3e38])
few_and_many_queries = pytest.mark.parametrize("queries", [1, 5])


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def operands(queries, keys=12):
    return noise(2, 4, queries, 8), noise(2, 2, keys, 8), noise(2, 2, keys, 8, seed=1)


def on_numpy(op_type, *inputs, **options):
    return run(*node_model(op_type, inputs, **options))[0]


@each_poison
@few_and_many_queries
@pytest.mark.parametrize(
    ("mask", "options"),
    [
        (None, {}),
        (None, {"is_causal": 1}),
        (None, {"is_causal": 1, "left_window_size": 1}),
        (None, {"softcap": 2.0}),
        (None, {"outputs": 4, "qk_matmul_output_mode": 3}),
        (noise(12), {}),
        (noise(9) > -1, {}),
    ],
)
def test_beyond_nonpad_kv_seqlen(run_node, poison, queries, mask, options):
    q, k, v = operands(queries)
    inputs = q, k, v, mask, None, None, np.array([6, 9])
    want = on_numpy("Attention", *inputs, opset=25, **options)
    for x in k, v:
        x[0, :, 6:] = x[1, :, 9:] = poison
        if "left_window_size" in options:
            x[1, :, :3] = poison
    assert_same(run_node("Attention", *inputs, opset=25, **options), want)


@each_poison
@few_and_many_queries
@pytest.mark.parametrize(
    ("mask", "options"),
    [(np.arange(12) < 7, {}), (noise(7), {}), (noise(7), {"softcap": 2.0}), (None, {"is_causal": 1})],
)
def test_beyond_a_mask_or_the_last_query(run_node, poison, queries, mask, options):
    q, k, v = operands(queries)
    want = on_numpy("Attention", q, k, v, mask, opset=24, **options)
    k[:, :, 7:] = v[:, :, 7:] = poison
    assert_same(run_node("Attention", q, k, v, mask, opset=24, **options), want)


@pytest.mark.parametrize("poisoned", [1, 2], ids=["key", "value"])
@pytest.mark.parametrize(("mask", "is_causal"), [(None, 1), (np.tri(6, dtype=bool), 0)])
@pytest.mark.parametrize("softcap", [0.0, 2.0], ids=["kernel", "body"])
def test_a_nan_reaches_the_queries_from_its_own_on(run_node, poisoned, mask, is_causal, softcap):
    inputs = *operands(6, 6), mask
    want = on_numpy("Attention", *inputs, opset=23, is_causal=is_causal, softcap=softcap)
    inputs[poisoned][0, 0, 3] = want[0, :2, 3:] = np.nan
    assert_same(run_node("Attention", *inputs, opset=23, is_causal=is_causal, softcap=softcap), want)


@few_and_many_queries
def test_a_mask_of_floats_is_only_added(run_node, queries):
    q, k, v = operands(queries, 2)
    k[:, :, 1] = np.nan
    assert np.isnan(run_node("Attention", q, k, v, np.float32([0, -np.inf]), opset=23)).all()


@pytest.mark.parametrize("options", [{}, {"softcap": 2.0}])
@pytest.mark.parametrize(
    "mask", [np.zeros(3, bool), np.full(3, -np.inf, np.float32), None], ids=["bool", "float", "no"]
)
def test_a_query_with_no_key_gives_zeros(run_node, mask, options):
    y = run_node("Attention", *operands(2, 0 if mask is None else 3), mask, opset=23, **options)
    assert_same(y, np.zeros((2, 4, 2, 8), np.float32))


def test_scores_that_overflow_are_not_taken_for_masked(run_node):
    huge = np.full((1, 1, 2, 4), 1e30, np.float32)
    assert np.isnan(run_node("Attention", huge, -huge, huge, opset=23)).all()


@each_poison
@few_and_many_queries
@pytest.mark.parametrize(
    ("extras", "options"),
    [
        ("", {}),
        ("", {"local_window_size": 2}),
        ("", {"softcap": 2.0}),
        ("", {"smooth_softmax": 1}),
        ("bias", {"local_window_size": 2}),
        ("sinks", {}),
    ],
)
def test_group_query_attention_in_a_preallocated_cache(run_node, poison, queries, extras, options):
    _, past_k, past_v = operands(queries, 16)
    inputs = [noise(2, queries, 32), noise(2, queries, 16), noise(2, queries, 16, seed=1), past_k, past_v]
    inputs += [np.int32([3, 6]) + queries - 1, np.array(6 + queries, np.int32), None, None, None]
    inputs += {"": [], "bias": [noise(2, 4, queries, 6 + queries)], "sinks": [None, noise(4)]}[extras]
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **MICROSOFT, **options}
    want = on_numpy("GroupQueryAttention", *inputs, **options)
    for x in past_k, past_v:
        x[0, :, 3:] = x[1, :, 6:] = poison
        if "local_window_size" in options:
            x[1, :, :4] = poison
    assert_same(run_node("GroupQueryAttention", *inputs, **options), want)


def test_multi_head_attention_in_a_preallocated_cache(run_node):
    _, past_k, past_v = operands(1)
    inputs = *(noise(2, 1, 16, seed=seed) for seed in range(3)), None, None, None, past_k, past_v, np.int32([4])
    options = {"num_heads": 2, "outputs": 3, **MICROSOFT}
    want = on_numpy("MultiHeadAttention", *inputs, **options)
    past_k[:, :, 4:] = past_v[:, :, 4:] = np.nan
    assert_same(run_node("MultiHeadAttention", *inputs, **options), want)
