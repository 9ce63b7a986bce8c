"""The tree ensemble operators: two encodings of a `Forest`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock_numpy.lookup import Lookup
from opdock_numpy.ml.common import ml_kernel
from opdock_numpy.ml.forest import AGGREGATES, TESTS, Branches, Forest, Votes, check_parallel, check_range
from opdock_numpy.ml.scores import TRANSFORMS, class_labels, score_transform, two_class_scores


@ml_kernel("TreeEnsemble")
class TreeEnsemble:
    def __init__(self, *, aggregate_function: int, post_transform: int, **attributes: Any) -> None:
        check_range(np.array([aggregate_function]), len(AGGREGATES), "aggregate_function")
        check_range(np.array([post_transform]), len(TRANSFORMS), "post_transform")
        self._transform = list(TRANSFORMS.values())[post_transform]
        leaf_targets, weights = _integers(attributes, "leaf_targetids"), _floats(attributes, "leaf_weights")
        check_parallel([leaf_targets, weights], "leaf_*")
        thresholds, missing = _floats(attributes, "nodes_splits"), _missing_is_true(attributes)
        names = "featureids", "modes", "truenodeids", "trueleafs", "falsenodeids", "falseleafs"
        nodes = {name: _integers(attributes, f"nodes_{name}") for name in names}
        check_parallel([*nodes.values(), thresholds, missing], "nodes_*")

        def children(side: str) -> Array:
            ids, is_leaf = nodes[f"{side}nodeids"], nodes[f"{side}leafs"] != 0
            check_range(ids[is_leaf], len(weights), "a leaf's id")
            check_range(ids[~is_leaf], len(thresholds), "a node's id")
            return ids + is_leaf * len(thresholds)

        branches = Branches(
            features=nodes["featureids"],
            thresholds=thresholds,
            tests=nodes["modes"],
            if_true=children("true"),
            if_false=children("false"),
            missing_is_true=missing,
            members=_floats(attributes, "membership_values"),
        )
        roots = _integers(attributes, "tree_roots")
        check_range(roots, len(thresholds), "a root")
        votes = Votes(leaves=np.arange(len(weights)), targets=leaf_targets, weights=weights)
        targets = _target_count(attributes, votes)
        self._forest = Forest(roots, branches, len(weights), votes, targets, AGGREGATES[aggregate_function])

    def __call__(self, x: Array) -> Array:
        return self._transform(self._forest(x))


@ml_kernel("TreeEnsembleRegressor")
class TreeEnsembleRegressor:
    def __init__(self, *, aggregate_function: str, post_transform: str, **attributes: Any) -> None:
        roots, branches, leaf_count, votes = _read_node_list(attributes, "target")
        targets = _target_count(attributes, votes)
        self._forest = Forest(roots, branches, leaf_count, votes, targets, aggregate_function)
        self._base, self._transform = _base_values(attributes, targets), score_transform(post_transform)

    def __call__(self, x: Array) -> Array:
        return self._transform(self._forest(x) + self._base)


@ml_kernel("TreeEnsembleClassifier")
class TreeEnsembleClassifier:
    """Exporters give a two-class model the weights of one class only, which score the second label.

    As in onnxruntime, that score is a probability if no weight is negative, and otherwise a margin. Under LOGISTIC it
    is always a margin: onnxruntime's label may there be the less probable of its own two classes.
    """

    def __init__(self, *, post_transform: str, **attributes: Any) -> None:
        self._labels = class_labels(attributes)
        roots, branches, leaf_count, votes = _read_node_list(attributes, "class")
        self._forest = Forest(roots, branches, leaf_count, votes, len(self._labels), "SUM")
        self._base = _base_values(attributes, len(self._labels))
        self._post_transform, self._transform = post_transform, score_transform(post_transform)
        voted = np.unique(votes.targets)
        self._only_class = int(voted[0]) if len(self._labels) == 2 and len(voted) == 1 else None
        self._is_probability = post_transform != "LOGISTIC" and bool((votes.weights >= 0).all())

    def __call__(self, x: Array) -> tuple[Array, Array]:
        # Round before comparing, so that five votes of float32 0.1 are a tie and not a majority.
        scores = (self._forest(x) + self._base).astype(np.float32)
        if self._only_class is None:
            return self._labels[scores.argmax(axis=1)], self._transform(scores)
        labels = self._labels.take(scores[:, self._only_class] > (0.5 if self._is_probability else 0))
        if self._only_class == 1:
            return labels, self._transform(scores)
        return labels, two_class_scores(scores[:, :1], self._post_transform, is_probability=self._is_probability)


def _read_node_list(attributes: Mapping[str, Any], prefix: str) -> tuple[Array, Branches, int, Votes]:
    """The older encoding: one list of branches and leaves, each known by a tree id and a node id."""
    modes = np.array(attributes.get("nodes_modes", ()), object)
    thresholds, missing = _floats(attributes, "nodes_values"), _missing_is_true(attributes)
    names = "treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"
    trees, ids, features, if_true, if_false = columns = [_integers(attributes, f"nodes_{name}") for name in names]
    check_parallel([*columns, modes, thresholds, missing], "nodes_*")
    is_leaf = modes == "LEAF"
    branch, first_leaf = ~is_leaf, np.count_nonzero(~is_leaf)
    tests = Lookup(np.array(list(TESTS), object))(modes[branch])
    if (tests < 0).any():
        raise ValueError(f"unknown node mode {modes[branch][tests < 0][0]!r}")

    order = np.argsort(is_leaf, kind="stable")
    by_ids = Lookup((trees + 1j * ids)[order])  # a complex number is a pair that NumPy can sort

    def number(tree_ids: Array, node_ids: Array) -> Array:
        found = by_ids(tree_ids + 1j * node_ids)
        if (found < 0).any():
            raise ValueError(f"tree {tree_ids[found < 0][0]} has no node {node_ids[found < 0][0]}")
        return found

    branches = Branches(
        features=features[branch],
        thresholds=thresholds[branch],
        tests=tests,
        if_true=number(trees[branch], if_true[branch]),
        if_false=number(trees[branch], if_false[branch]),
        missing_is_true=missing[branch],
    )
    numbers = number(trees, ids)
    parentless = ~np.isin(numbers, [branches.if_true, branches.if_false])
    roots = numbers[parentless][np.unique(trees[parentless], return_index=True)[1]]

    vote_trees, vote_nodes, targets = (_integers(attributes, f"{prefix}_{n}") for n in ("treeids", "nodeids", "ids"))
    weights = _floats(attributes, f"{prefix}_weights")
    check_parallel([vote_trees, vote_nodes, targets, weights], f"{prefix}_*")
    leaves = number(vote_trees, vote_nodes) - first_leaf
    counted = leaves >= 0  # some exporters give branches weights too
    votes = Votes(leaves=leaves[counted], targets=targets[counted], weights=weights[counted])
    return roots, branches, len(modes) - int(first_leaf), votes


def _integers(attributes: Mapping[str, Any], name: str) -> Array:
    return np.array(attributes.get(name, ()), np.int64).reshape(-1)


def _floats(attributes: Mapping[str, Any], name: str) -> Array:
    values = attributes.get(f"{name}_as_tensor", attributes.get(name, ()))
    return np.array(values, np.float64 if getattr(values, "dtype", None) == np.float64 else np.float32).reshape(-1)


def _missing_is_true(attributes: Mapping[str, Any]) -> Array:
    given = _integers(attributes, "nodes_missing_value_tracks_true")
    return given if given.size else np.zeros_like(_integers(attributes, "nodes_featureids"))


def _target_count(attributes: Mapping[str, Any], votes: Votes) -> int:
    return attributes.get("n_targets") or int(votes.targets.max(initial=0)) + 1


def _base_values(attributes: Mapping[str, Any], targets: int) -> Array:
    """A single value for two classes belongs to the first, like the weights."""
    base = _floats(attributes, "base_values")
    if len(base) not in (0, targets) and (len(base), targets) != (1, 2):
        raise ValueError(f"there are {len(base)} base_values for {targets} scores")
    return np.pad(base, (0, targets - len(base)))
