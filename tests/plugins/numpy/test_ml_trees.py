"""Tree ensembles, against onnxruntime on random forests."""

from collections import defaultdict
from functools import partial

import numpy as np
import pytest
from onnx import numpy_helper

import support
from opdock import errors
from support.peer_nodes import Values, assert_matches_peer, run_node

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
FEATURES = 4

matches = partial(assert_matches_peer, domain="ai.onnx.ml")
run = partial(run_node, domain="ai.onnx.ml", opset=3)


def rows(count=40, dtype=np.float32):
    """Small whole numbers, so that many of them equal a threshold."""
    x = Values().rng.integers(-3, 4, (count, FEATURES)).astype(dtype)
    if x.dtype.kind == "f":
        x[::7, 1] = np.nan
    return x


def forest(prefix, targets, trees=7, lowest=-1.0):
    """Attributes in the older encoding. Every leaf has a weight for each of `targets`."""
    rng, columns = Values(1).rng, defaultdict(list)
    for tree in range(trees):
        depths = [0]
        for node, depth in enumerate(depths):
            is_leaf = depth == 6 or rng.random() < 0.3
            fields = {
                "treeids": tree,
                "nodeids": node,
                "modes": "LEAF" if is_leaf else str(rng.choice(MODES)),
                "featureids": int(rng.integers(FEATURES)),
                "values": float(rng.integers(-2, 3)),
                "missing_value_tracks_true": int(rng.integers(2)),
                "truenodeids": 0 if is_leaf else len(depths),
                "falsenodeids": 0 if is_leaf else len(depths) + 1,
            }
            for name, value in fields.items():
                columns[f"nodes_{name}"].append(value)
            depths += [] if is_leaf else [depth + 1] * 2
            for target in targets if is_leaf else ():
                vote = {"treeids": tree, "nodeids": node, "ids": target, "weights": rng.uniform(lowest, 1) / trees}
                for name, value in vote.items():
                    columns[f"{prefix}_{name}"].append(value)
    return dict(columns)


def stump(prefix="target", **changes):
    nodes = {"treeids": [0] * 3, "nodeids": [0, 1, 2], "featureids": [0] * 3, "values": [0.0] * 3}
    nodes |= {"modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    votes = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [1.0, 2.0]}
    named = {f"nodes_{name}": value for name, value in nodes.items()}
    return named | {f"{prefix}_{name}": value for name, value in votes.items()} | changes


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("opset", "targets", "dtype"), [(1, 1, np.float32), (3, 3, np.float64)])
def test_regressor(aggregate, opset, targets, dtype):
    attributes = forest("target", range(targets)) | {"n_targets": targets, "base_values": [0.5] * targets}
    matches("TreeEnsembleRegressor", [rows(dtype=dtype)], opset=opset, aggregate_function=aggregate, **attributes)


def test_more_rows_than_one_block_in_any_layout():
    x = np.asfortranarray(rows(3000))
    matches("TreeEnsembleRegressor", [x], opset=3, n_targets=1, **forest("target", [0], trees=30))


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_classifier_of_three_classes(transform, dtype):
    attributes = forest("class", range(3)) | {"classlabels_strings": ["a", "b", "c"], "base_values": [0.1, 0.0, -0.1]}
    matches("TreeEnsembleClassifier", [rows(dtype=dtype)], outputs=2, opset=3, post_transform=transform, **attributes)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("lowest", [0.0, -1.0], ids=["probabilities", "margins"])
@pytest.mark.parametrize(("scored", "base"), [(0, None), (0, [0.05]), (1, None)])
def test_two_classes_with_the_weights_of_one(transform, lowest, scored, base):
    attributes = forest("class", [scored], lowest=lowest) | {"classlabels_int64s": [5, 7], "base_values": base}
    options = {"outputs": 2, "opset": 1, "post_transform": transform, **attributes}
    if transform == "LOGISTIC":  # with no negative weight, onnxruntime's label may contradict its scores
        matches("TreeEnsembleClassifier", [rows()], compare=assert_top_label_and_same_scores, **options)
    else:
        matches("TreeEnsembleClassifier", [rows()], **options)


def assert_top_label_and_same_scores(got, want):
    support.assert_same(got, [np.array([5, 7])[want[1].argmax(axis=1)], want[1]], atol=1e-6)


def test_two_classes_with_the_weights_of_both_give_the_top_label():
    attributes = forest("class", [0, 1], lowest=0.0)
    labels, scores = run("TreeEnsembleClassifier", [rows()], outputs=2, classlabels_int64s=[5, 7], **attributes)
    assert labels.tolist() == np.where(scores[:, 1] > scores[:, 0], 7, 5).tolist()
    assert set(labels) == {5, 7}


def test_an_even_vote_goes_to_the_first_class():
    nodes = {"treeids": range(10), "nodeids": [0] * 10, "modes": ["LEAF"] * 10, "values": [0.0] * 10}
    nodes |= dict.fromkeys(["featureids", "truenodeids", "falsenodeids"], (0,) * 10)
    votes = {"class_treeids": range(10), "class_nodeids": [0] * 10, "class_ids": [0] * 10}
    attributes = {f"nodes_{name}": value for name, value in nodes.items()} | votes
    attributes |= {"class_weights": [0.1, 0.0] * 5, "classlabels_int64s": [0, 1]}
    assert run("TreeEnsembleClassifier", [rows(1)], outputs=2, **attributes)[0].tolist() == [0]


def test_float64_thresholds_keep_their_precision():
    thresholds = numpy_helper.from_array(np.array([1 + 1e-12, 0, 0]))
    attributes = stump(nodes_values=None, nodes_values_as_tensor=thresholds, n_targets=1)
    (y,) = run("TreeEnsembleRegressor", [np.array([[1 + 1e-12], [1 + 2e-12]])], **attributes)
    assert y.tolist() == [[1], [2]]


@pytest.mark.parametrize("opset", [1, 3, 5])
def test_no_rows(opset):
    (y,) = run("TreeEnsembleRegressor", [rows(0)], opset=opset, **stump(n_targets=1))
    assert (y.shape, y.dtype) == ((0, 1), np.float32)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_set_membership(dtype):
    def tensor(*values, dtype=dtype):
        return numpy_helper.from_array(np.array(values, dtype))

    (y,) = run(
        "TreeEnsemble",
        [np.array([[1], [3], [2], [4], [np.nan]], dtype)],
        opset=5,
        n_targets=1,
        tree_roots=[0],
        nodes_featureids=[0, 0],
        nodes_modes=tensor(6, 6, dtype=np.uint8),
        nodes_splits=tensor(0, np.nan),
        membership_values=tensor(1, 3, np.nan, 3, 2, np.nan),
        nodes_missing_value_tracks_true=[0, 1],
        nodes_truenodeids=[0, 1],
        nodes_trueleafs=[1, 1],
        nodes_falsenodeids=[1, 2],
        nodes_falseleafs=[0, 1],
        leaf_targetids=[0, 0, 0],
        leaf_weights=tensor(10, 20, 30),
    )
    assert (y.ravel().tolist(), y.dtype) == ([10, 10, 20, 30, 20], dtype)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature id is -1"),
        ({"nodes_featureids": [4, 0, 0]}, "has 4 features; the trees read 5"),
        ({"nodes_values": [0.0]}, "differ in length"),
        ({"nodes_modes": ["SIDEWAYS", "LEAF", "LEAF"]}, "SIDEWAYS"),
        ({"target_ids": [0, 1]}, "target is 1"),
    ],
)
def test_malformed_trees_are_refused(changes, message):
    with pytest.raises(errors.OpdockError, match=message):
        run("TreeEnsembleRegressor", [rows()], **stump(n_targets=1, **changes))
