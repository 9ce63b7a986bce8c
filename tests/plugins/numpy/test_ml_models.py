"""Linear models, support vector machines and feature preparation."""

from functools import partial

import numpy as np
import pytest
from onnx import numpy_helper

import support
from opdock import errors
from support.peer_nodes import Values, assert_matches_peer, run_node, strings

matches = partial(assert_matches_peer, domain="ai.onnx.ml", opset=1)
run = partial(run_node, domain="ai.onnx.ml", opset=1)
each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
each_transform = pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])


def numbers(count, seed):
    return Values(seed).floats(count).tolist()


def features(dtype=np.float32):
    return (Values().floats(9, 3) * 2).astype(dtype)


@each_type
@each_transform
@pytest.mark.parametrize(("scores", "labels"), [(1, [5, 7]), (2, [5, 7]), (3, ["a", "b", "c"])])
def test_linear_classifier(dtype, transform, scores, labels):
    attributes = {"classlabels_strings" if scores == 3 else "classlabels_ints": labels, "post_transform": transform}
    attributes |= {"coefficients": numbers(3 * scores, 1), "intercepts": numbers(scores, 2)}
    matches("LinearClassifier", [features(dtype)], outputs=2, **attributes)


@pytest.mark.parametrize("targets", [1, 2])
def test_linear_regressor(targets):
    weights = {"coefficients": numbers(3 * targets, 1), "intercepts": numbers(targets, 2)}
    matches("LinearRegressor", [features()], targets=targets, **weights)


def test_probit_inverts_the_normal_distribution():
    x = np.array([[0], [0.025], [0.5], [1], [2]], np.float32)
    (y,) = run("LinearRegressor", [x], coefficients=[1.0], post_transform="PROBIT")
    np.testing.assert_allclose(y.ravel(), [-np.inf, -1.959964, 0, np.inf, np.nan], rtol=1e-6)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("probabilities", [False, True])
def test_support_vector_classifier(kernel, classes, probabilities):
    counts, pairs = [2, 3, 1, 2][:classes], classes * (classes - 1) // 2
    matches(
        "SVMClassifier",
        [features()],
        outputs=2,
        classlabels_ints=range(10, 10 + classes),
        kernel_type=kernel,
        kernel_params=[0.2, 0.5, 2.0],
        vectors_per_class=counts,
        support_vectors=numbers(3 * sum(counts), 1),
        coefficients=numbers((classes - 1) * sum(counts), 2),
        rho=numbers(pairs, 3),
        prob_a=numbers(pairs, 4) if probabilities else None,
        prob_b=numbers(pairs, 5) if probabilities else None,
    )


def test_support_vector_classifier_without_vectors_is_linear():
    attributes = {"coefficients": numbers(9, 1), "rho": [0.3], "kernel_params": [0.0] * 3}
    matches("SVMClassifier", [features()], outputs=2, classlabels_strings=["a", "b", "c"], **attributes)


@pytest.mark.parametrize("one_class", [0, 1])
@pytest.mark.parametrize("supports", [0, 4])
def test_support_vector_regressor(one_class, supports):
    attributes = {"coefficients": numbers(supports or 3, 1), "rho": [0.1], "kernel_params": [0.3, 0.0, 3.0]}
    if supports:
        attributes |= {"support_vectors": numbers(3 * supports, 2), "kernel_type": "RBF"}
    matches("SVMRegressor", [features()], n_supports=supports, one_class=one_class, **attributes)


@each_type
@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer_leaves_a_row_of_zeros(dtype, norm):
    matches("Normalizer", [np.vstack([features(dtype), np.zeros(3, dtype)])], norm=norm)


@each_type
def test_scaler_extractor_and_vectorizer(dtype):
    x = features(dtype)
    matches("Scaler", [x], offset=numbers(3, 1), scale=numbers(3, 2))
    matches("Scaler", [x], offset=[1.0], scale=[2.0])
    matches("ArrayFeatureExtractor", [x, np.array([2, 0])])
    matches("ArrayFeatureExtractor", [x[0], np.array([[2, 0], [1, 1]])])
    matches("FeatureVectorizer", [x, x[:, :1].copy(), x], inputdimensions=[3, 2, 1])


@each_type
def test_binarizer_keeps_the_type(dtype):
    support.assert_same(run("Binarizer", [np.array([0, 1, 2], dtype)], threshold=1.0), [np.array([0, 0, 1], dtype)])


def test_imputer():
    x = np.array([[np.nan, 1], [2, np.nan]], np.float32)
    matches("Imputer", [x], imputed_value_floats=[7.0, 8.0], replaced_value_float=np.nan)
    matches("Imputer", [np.array([[2**60 + 1, -1]])], imputed_value_int64s=[2**60 + 3], replaced_value_int64=-1)


def test_categories():
    words, ids = strings(["b", "?"], ["a", "b"]), np.array([[2, 9], [0, 1]])
    for x in (words, ids):
        matches("CategoryMapper", [x], cats_strings=["a", "b"], cats_int64s=[1, 2], default_string="none")
        matches("LabelEncoder", [x], classes_strings=["a", "b"], default_int64=-5, default_string="none")
    matches("OneHotEncoder", [words], cats_strings=["a", "b"])
    for x in (ids, ids.astype(np.float32) + 0.5):
        matches("OneHotEncoder", [x], cats_int64s=[2, 1, 0])


@pytest.mark.parametrize("opset", [2, 4])
def test_label_encoder_finds_nan(opset):
    x = np.array([np.nan, 2, 3], np.float32)
    (y,) = run("LabelEncoder", [x], opset=opset, keys_floats=[2.0, np.nan], values_strings=["two", "nan"])
    assert y.tolist() == ["nan", "two", "_Unused"]


def test_label_encoder_takes_the_last_of_equal_keys_and_keeps_rank_0():
    keys, values = (numpy_helper.from_array(np.array(v, t)) for v, t in (([1, 1], np.int16), ([0.1, 0.2], np.float64)))
    got = run("LabelEncoder", [np.int16(1)], opset=4, keys_tensor=keys, values_tensor=values)
    support.assert_same(got, [np.float64(0.2)], 0, 0)


def test_zipmap_gives_dicts_of_python_scalars():
    (maps,) = run("ZipMap", [np.array([[0.25, 0.75]], np.float32)], classlabels_int64s=[4, 2])
    assert maps == [{4: 0.25, 2: 0.75}]
    assert {type(item) for pair in maps[0].items() for item in pair} == {int, float}


@pytest.mark.parametrize(
    ("source", "node", "result", "feed"),
    [
        (
            "string, float",
            'DictVectorizer <string_vocabulary = ["b", "c", "a"]>',
            "float",
            {"a": 1.0, "b": 2.0, "z": 3.0},
        ),
        ("int64, float", "DictVectorizer <int64_vocabulary = [7, 3]>", "float", {3: 1.5}),
        ("int64, float", "CastMap", "float", {3: 1.5, 1: 2.5}),
        ("int64, float", 'CastMap <cast_to = "TO_STRING">', "string", {3: 1.5, 1: 2.5}),
        ("int64, float", 'CastMap <cast_to = "TO_INT64", map_form = "SPARSE", max_map = 5>', "int64", {3: 1.5, 1: 2.5}),
    ],
)
def test_maps_as_inputs(source, node, result, feed):
    proto = support.model(f"g (map({source}) x) => ({result}[1, N] y) {{ y = ai.onnx.ml.{node} (x) }}", ai_onnx_ml=1)
    support.assert_same(support.run(proto, {"x": feed}), support.run_peer(proto, {"x": feed}))


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("LinearRegressor", {"coefficients": [1.0, 2.0]}, "3 features; the model takes 2"),
        ("LinearRegressor", {"coefficients": [1.0] * 3, "targets": 2}, "do not make 2 rows"),
        ("LinearRegressor", {"coefficients": [1.0] * 3, "post_transform": "TWICE"}, "TWICE"),
        ("Scaler", {"offset": [1.0, 2.0], "scale": [1.0, 2.0]}, "2 offsets"),
        ("OneHotEncoder", {"cats_int64s": [100], "zeros": 0}, "not among the categories"),
        ("ZipMap", {"classlabels_int64s": [1, 2]}, "3 features"),
    ],
)
def test_mismatches_are_refused(op_type, attributes, message):
    with pytest.raises(errors.OpdockError, match=message):
        run(op_type, [features()], **attributes)
