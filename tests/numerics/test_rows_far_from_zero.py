"""A normalisation's result must not depend on where a row lies."""

import numpy as np
import pytest

from support import model, run

EPSILON = 1e-12


def ones(*shape):
    return np.ones(shape, np.float32)


def zeros(*shape):
    return np.zeros(shape, np.float32)


def layer(run_node, rows):
    return run_node("LayerNormalization", rows, ones(rows.shape[1]), epsilon=EPSILON)


def skip_layer(run_node, rows):
    inputs = rows[None], zeros(1, *rows.shape), ones(rows.shape[1])
    return run_node("SkipLayerNormalization", *inputs, domain="com.microsoft", opset=1, epsilon=EPSILON)[0]


def instance(run_node, rows):
    return run_node("InstanceNormalization", rows[None], ones(len(rows)), zeros(len(rows)), epsilon=EPSILON)[0]


def group(run_node, rows):
    x, channels = rows.reshape(1, 2 * len(rows), -1), 2 * len(rows)
    y = run_node("GroupNormalization", x, ones(channels), zeros(channels), num_groups=len(rows), epsilon=EPSILON)
    return y.reshape(rows.shape)


def mean_variance(run_node, rows):
    return run_node("MeanVarianceNormalization", rows.T.copy(), axes=[0]).T


def batch_in_training(run_node, rows):
    parameters = [ones(len(rows)), zeros(len(rows))] * 2
    return run_node("BatchNormalization", rows.T.copy(), *parameters, outputs=3, training_mode=1, epsilon=EPSILON).T


each_normalization = pytest.mark.parametrize(
    "normalize", [layer, skip_layer, instance, group, mean_variance, batch_in_training]
)


def rows_and_results(length):
    noise = np.random.default_rng(0).standard_normal((4, length))
    rows = (noise + np.array([[0], [100], [-1e4], [1e6]])).astype(np.float32)
    exact = rows.astype(np.float64)
    return rows, (exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True)


@each_normalization
@pytest.mark.parametrize("length", [6, 770, 30_000])
def test_equal_values_give_zeros(run_node, normalize, length):
    rows = np.float32([[0], [0.1], [-3.3], [98765.43], [1e30], [3e38]]).repeat(length, 1)
    np.testing.assert_allclose(normalize(run_node, rows), 0, atol=1e-6)


@each_normalization
@pytest.mark.parametrize("length", [6, 770, 30_000])
def test_an_offset_costs_no_accuracy(run_node, normalize, length):
    rows, want = rows_and_results(length)
    np.testing.assert_allclose(normalize(run_node, rows), want, atol=5e-5)


@each_normalization
def test_a_row_with_nan_leaves_the_others_as_they_were(run_node, normalize):
    rows, _ = rows_and_results(50)
    want = normalize(run_node, rows)
    rows[1, 0] = want[1] = np.nan
    np.testing.assert_array_equal(normalize(run_node, rows), want)


def test_an_offset_costs_no_accuracy_with_the_channels_last_in_memory(provider):
    text = """g (float[1, n, 4] x) => (float[1, 4, n] y) {
        t = Transpose<perm=[0, 2, 1]>(x)
        y = InstanceNormalization<epsilon=1e-12>(t, scale, bias) }"""
    rows, want = rows_and_results(5000)
    (y,) = run(model(text, constants={"scale": ones(4), "bias": zeros(4)}), {"x": rows.T[None].copy()}, provider)
    np.testing.assert_allclose(y[0], want, atol=5e-5)


def test_batch_normalization_subtracts_a_large_mean_first(run_node):
    x, mean = np.float32([[1e6 + 0.25], [1e6 - 1]]), np.float32([1e6])
    y = run_node("BatchNormalization", x, ones(1), zeros(1), mean, 9 * ones(1), constant=[1, 2, 3, 4], epsilon=0.0)
    np.testing.assert_allclose(y, [[0.25 / 3], [-1 / 3]], rtol=1e-6)
