"""Long sums, rows far from zero, and values that a result must not read, in both schedules."""

import numpy as np
import pytest

from on_device import noise, open_session
from opdock.errors import InvalidArgument
from support import assert_same, model, node_model, run

pytestmark = [pytest.mark.usefixtures("one_gpu_tile"), pytest.mark.parametrize("schedule", ["cpu", "gpu"])]

LONG = 600_001


def result(schedule, op_type, inputs, **details):
    proto, feeds = node_model(op_type, inputs, **details)
    return open_session(proto, schedule=schedule).run(None, feeds)[0]


def tenths(*shape):
    return np.full(shape, 0.1, np.float32)


def standardized(x, axes, epsilon):
    centred = x - x.mean(axes, np.float64, keepdims=True)
    return centred / np.sqrt(np.square(centred).mean(axes, keepdims=True) + epsilon)


@pytest.mark.parametrize("length", [4, 33, 3000])
@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
def test_a_softmax_keeps_its_peak_while_it_sums(op_type, length, schedule):
    proto, feeds = node_model(op_type, [noise(20, length)])
    np.testing.assert_allclose(open_session(proto, schedule=schedule).run(None, feeds), run(proto, feeds), rtol=1e-5)


def test_a_long_product(schedule):
    got = result(schedule, "MatMul", [tenths(2, LONG), np.ones((LONG, 3), np.float32)])
    np.testing.assert_allclose(got, LONG / 10, rtol=4e-5)


def test_a_convolution_with_a_large_window(schedule):
    got = result(schedule, "Conv", [tenths(1, 3, 302, 303), np.ones((2, 3, 301, 301), np.float32)], constant=(1,))
    np.testing.assert_allclose(got, 3 * 301**2 / 10, rtol=4e-5)


def test_a_pool_with_a_large_window(schedule):
    np.testing.assert_allclose(result(schedule, "AveragePool", [tenths(1, 2, LONG)], kernel_shape=[LONG]), 0.1, 1e-6)


def test_a_long_softmax(schedule):
    x = np.zeros((1, 3 * LONG), np.float32)
    x[0, 0] = 2.3
    np.testing.assert_allclose(result(schedule, "Softmax", [x]).sum(dtype=float), 1, rtol=1e-5)


def test_a_long_running_sum_that_meets_an_infinity(schedule):
    x = tenths(LONG)
    x[-3] = np.inf
    np.testing.assert_allclose(result(schedule, "CumSum", [x, np.array(0)], constant=(1,)), x.cumsum(0, float), 1e-6)


def rows_far_from_zero(*shape):
    """The first three along the first axis are constant."""
    x = noise(5, *shape) * np.float32([0, 0, 0, 1, 0.01]).reshape(-1, *[1] * len(shape))
    return x + np.float32([0.1, 1234.567, -3e30, 1e6, 1000]).reshape(-1, *[1] * len(shape))


def test_layer_normalization_far_from_zero(schedule):
    x = rows_far_from_zero(768)
    got = result(schedule, "LayerNormalization", [x, np.ones(768, np.float32)], epsilon=1e-12)
    np.testing.assert_allclose(got, standardized(x, 1, 1e-12), atol=1e-5)


@pytest.mark.parametrize("size", [7, 150])
def test_instance_and_group_normalization_far_from_zero(size, schedule):
    x, parameters = rows_far_from_zero(6, size, size), [np.ones(6, np.float32), np.zeros(6, np.float32)]
    got = result(schedule, "InstanceNormalization", [x, *parameters], epsilon=1e-12)
    np.testing.assert_allclose(got, standardized(x, (2, 3), 1e-12), atol=2e-5)
    got = result(schedule, "GroupNormalization", [x, *parameters], epsilon=1e-12, num_groups=2)
    np.testing.assert_allclose(got.reshape(5, 2, -1), standardized(x.reshape(5, 2, -1), 2, 1e-12), atol=2e-5)


def test_mean_variance_normalization_far_from_zero(schedule):
    x = np.ascontiguousarray(rows_far_from_zero(300).T)
    got = result(schedule, "MeanVarianceNormalization", [x], axes=[0])
    np.testing.assert_allclose(got, standardized(x, 0, 1e-18), atol=2e-5)


def test_resize_reads_no_neighbour_whose_weight_is_zero(schedule):
    text = """g (float[3] x) => (float[] y) <int64[1] size = {5}> {
        y = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, "", "", size) }"""
    (y,) = open_session(model(text), schedule=schedule).run(None, {"x": np.float32([1, np.nan, 3])})
    np.testing.assert_array_equal(y, [1, np.nan, np.nan, np.nan, 3])


@pytest.mark.parametrize("queries", [4, 9])
def test_attention_reads_no_hidden_key(queries, schedule):
    q, k, v = noise(2, 4, queries, 6), noise(2, 2, 11, 6), noise(2, 2, 11, 19)
    mask = np.ones((2, 1, queries, 11), bool)
    mask[0, ..., 2] = mask[1, :, 2] = False
    proto, feeds = node_model("Attention", [q, k, v, mask], is_causal=1, opset=23)
    (clean,) = run(proto, feeds)
    k[0, :, 2] = v[0, :, 2] = k[:, :, 10] = v[:, :, 10] = np.nan
    v[:, :, queries - 1] = clean[:, :, -1] = np.inf
    np.testing.assert_allclose(open_session(proto, schedule=schedule).run(None, feeds)[0], clean, atol=1e-5)


@pytest.mark.parametrize(("mask", "expected"), [([0, 0], np.nan), ([-np.inf, -np.inf], 0)])
def test_only_a_mask_makes_attention_to_nothing_zero(mask, expected, schedule):
    q, k, v = (np.float32(values).reshape(1, 1, -1, 1) for values in ([np.inf], [-1, -2], [1, 1]))
    np.testing.assert_array_equal(result(schedule, "Attention", [q, k, v, np.float32([mask])], opset=23), expected)


@pytest.mark.parametrize(("queries", "keys", "depth"), [(1, 100_000, 8), (70, 3000, 40), (9, 50, 300)])
def test_attention_over_many_keys_or_deep_heads(queries, keys, depth, schedule):
    q, k, v = noise(1, 2, queries, depth), noise(1, 1, keys, depth), noise(1, 1, keys, depth + 30) + 1
    weights = np.exp(q.astype(float) @ k.mT / np.sqrt(depth))
    wanted = weights / weights.sum(-1, keepdims=True) @ v
    np.testing.assert_allclose(result(schedule, "Attention", [q, k, v], opset=23), wanted, atol=1e-5)


@pytest.mark.parametrize("rows", [1, 7])
def test_integer_products_are_exact_beyond_the_digits_of_a_float(rows, schedule):
    a, b = (np.random.default_rng(size).integers(250, 256, size, np.uint8) for size in ((rows, 5001), (5001, 3)))
    for constant in (), (1,):
        np.testing.assert_array_equal(result(schedule, "MatMulInteger", [a, b], constant=constant), a.astype(int) @ b)


@pytest.mark.parametrize(("length", "count"), [(5000, 300), (1025, 1025), (33, 1)])
def test_top_k_puts_nan_above_all_and_the_earlier_of_equals_first(length, count, schedule):
    x = noise(3, length).round(1)
    x[1, ::7] = np.nan
    for largest in 0, 1:
        proto, feeds = node_model("TopK", [x, np.array([count])], constant=(1,), outputs=2, largest=largest)
        assert_same(open_session(proto, schedule=schedule).run(None, feeds), run(proto, feeds), rtol=0, atol=0)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_updates_of_one_element_take_effect_in_order(reduction, schedule):
    indices = np.random.default_rng(0).integers(-40, 40, (30, 50, 1))
    proto, feeds = node_model("ScatterND", [noise(40, 3), indices, noise(30, 50, 3)], reduction=reduction)
    session = open_session(proto, schedule=schedule)
    assert_same(session.run(None, feeds), run(proto, feeds), rtol=0, atol=0)
    indices[7, 7] = 40
    with pytest.raises(InvalidArgument, match="out of range for an axis of size 40"):
        session.run(None, feeds)
