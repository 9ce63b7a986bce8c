"""From the attributes of the three tree operators to a `Forest`. Nothing here loops over nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from opdock._ir.choices import choose
from opdock._ir.graph import Node
from opdock._ir.types import Array
from opdock.toolkit._ml.attributes import class_labels
from opdock.toolkit._ml.forest import Forest

# These three are in the order of TreeEnsemble's numbers for them.
_POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TESTS = {  # whether each holds for a feature that is below, at or above its threshold, or NaN
    "BRANCH_LEQ": (True, True, False, False),
    "BRANCH_LT": (True, False, False, False),
    "BRANCH_GTE": (False, True, True, False),
    "BRANCH_GT": (False, False, True, False),
    "BRANCH_EQ": (False, True, False, False),
    "BRANCH_NEQ": (True, False, True, True),
    "BRANCH_MEMBER": (False, True, False, False),
}
_MODES = {name: number for number, name in enumerate([*_TESTS, "LEAF"])}

_Attributes = Mapping[str, Any]


class _Trees(NamedTuple):
    """What both encodings hold, numbered as in a `Forest`."""

    roots: Array
    leaf_count: int
    features: Array
    thresholds: Array
    tests: Array
    children: Array
    """[branch, 2]: where a test that fails leads, and one that holds."""
    missing_is_true: Array
    vote_leaves: Array
    vote_targets: Array
    vote_weights: Array


def read_forest(node: Node) -> Forest:
    """That of a TreeEnsemble, or of its classifier or regressor. Raises ValueError if it is malformed."""
    attributes = node.attributes
    transform, aggregate = attributes["post_transform"], attributes.get("aggregate_function", "SUM")
    if node.op_type == "TreeEnsembleClassifier":
        classes = len(class_labels(attributes))
        return _classifying(_forest(_node_list(attributes, "class"), attributes, classes, aggregate, transform))
    if node.op_type == "TreeEnsemble":
        _check_range(np.array([aggregate]), len(_AGGREGATES), "aggregate_function")
        _check_range(np.array([transform]), len(_POST_TRANSFORMS), "post_transform")
        trees, aggregate, transform = _branch_list(attributes), _AGGREGATES[aggregate], _POST_TRANSFORMS[transform]
    else:
        trees = _node_list(attributes, "target")
    targets = attributes.get("n_targets") or int(trees.vote_targets.max(initial=0)) + 1
    return _forest(trees, attributes, targets, aggregate, transform)


def _classifying(forest: Forest) -> Forest:
    """As in onnxruntime, a lone class's score is a probability if no weight is negative.

    Under LOGISTIC it is always a margin: onnxruntime's label may there be the less probable of its own two classes.
    """
    voted = np.flatnonzero(np.bincount(forest.vote_targets))
    if len(forest.base) != 2 or len(voted) != 1:
        return forest
    is_probability = forest.post_transform != "LOGISTIC" and bool((forest.vote_weights >= 0).all())
    return replace(forest, only_class=int(voted[0]), is_probability=is_probability)


def _forest(trees: _Trees, attributes: _Attributes, targets: int, aggregate: str, post_transform: str) -> Forest:
    choose(dict.fromkeys(_AGGREGATES), aggregate, "aggregate_function")
    choose(dict.fromkeys(_POST_TRANSFORMS), post_transform, "post_transform")
    _check_range(trees.tests, len(_TESTS), "a node's mode")
    _check_range(trees.features, 2**31, "a feature id")
    _check_range(np.array([targets]), 2**31, "the number of targets")
    _check_range(trees.vote_targets, targets, "a leaf's target")
    is_set = trees.tests == _MODES["BRANCH_MEMBER"]
    holds = np.array(list(_TESTS.values()))[trees.tests]
    unordered = np.isnan(trees.thresholds) & ~is_set
    holds[unordered] = holds[unordered, 3:]
    holds[:, 3] |= trees.missing_is_true != 0
    member_branches, members = _members(np.flatnonzero(is_set), _floats(attributes, "membership_values"))
    owners, depths = _descend(trees.roots, trees.children)
    order = np.argsort(trees.vote_leaves, kind="stable")
    return Forest(
        roots=trees.roots,
        leaf_count=trees.leaf_count,
        width=int(trees.features.max(initial=0)) + 1,
        features=trees.features,
        thresholds=trees.thresholds,
        successors=np.where(holds, trees.children[:, 1:], trees.children[:, :1]),
        is_set=is_set,
        trees=owners,
        depths=depths,
        member_branches=member_branches,
        members=members,
        vote_leaves=trees.vote_leaves[order],
        vote_targets=trees.vote_targets[order],
        vote_weights=trees.vote_weights[order],
        aggregate=aggregate,
        base=_base_values(attributes, targets),
        post_transform=post_transform,
    )


def _branch_list(attributes: _Attributes) -> _Trees:
    """The newer encoding: a list of branches, and one of leaves."""
    targets, weights = _integers(attributes, "leaf_targetids"), _floats(attributes, "leaf_weights")
    _check_parallel([targets, weights], "leaf_*")
    names = "featureids", "modes", "truenodeids", "trueleafs", "falsenodeids", "falseleafs"
    nodes = {name: _integers(attributes, f"nodes_{name}") for name in names}
    thresholds = _floats(attributes, "nodes_splits")
    missing = _missing_is_true(attributes, len(thresholds))
    _check_parallel([*nodes.values(), thresholds, missing], "nodes_*")

    def numbers(side: str) -> Array:
        ids, is_leaf = nodes[f"{side}nodeids"], nodes[f"{side}leafs"] != 0
        _check_range(ids[is_leaf], len(weights), "a leaf's id")
        _check_range(ids[~is_leaf], len(thresholds), "a node's id")
        return ids + is_leaf * len(thresholds)

    roots, children = _integers(attributes, "tree_roots"), np.stack([numbers("false"), numbers("true")], axis=1)
    _check_range(roots, len(thresholds), "a root")
    branches = nodes["featureids"], thresholds, nodes["modes"], children, missing
    return _Trees(roots, len(weights), *branches, np.arange(len(weights)), targets, weights)


def _node_list(attributes: _Attributes, prefix: str) -> _Trees:
    """The older encoding: one list of branches and leaves, each known by a tree id and a node id."""
    names = attributes.get("nodes_modes", ())
    modes = np.fromiter(map(_MODES.get, names, repeat(-1)), np.int8, len(names))
    if (modes < 0).any():
        raise ValueError(f"unknown node mode {names[modes.argmin()]!r}")
    thresholds, missing = _floats(attributes, "nodes_values"), _missing_is_true(attributes, len(modes))
    names = "treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"
    trees, ids, features, if_true, if_false = columns = [_integers(attributes, f"nodes_{name}") for name in names]
    _check_parallel([*columns, modes, thresholds, missing], "nodes_*")
    branch = np.flatnonzero(modes != _MODES["LEAF"])
    order = np.append(branch, np.flatnonzero(modes == _MODES["LEAF"]))
    number = _Numbering(trees, ids, np.argsort(order, kind="stable"))
    children = np.stack([number(trees[branch], side[branch]) for side in (if_false, if_true)], axis=1)
    numbers = number(trees, ids)
    parentless = np.bincount(children.reshape(-1), minlength=len(modes))[numbers] == 0
    roots = numbers[parentless][np.unique(trees[parentless], return_index=True)[1]]

    vote_trees, vote_nodes, targets = (_integers(attributes, f"{prefix}_{n}") for n in ("treeids", "nodeids", "ids"))
    weights = _floats(attributes, f"{prefix}_weights")
    _check_parallel([vote_trees, vote_nodes, targets, weights], f"{prefix}_*")
    leaves = number(vote_trees, vote_nodes) - len(branch)
    counted = leaves >= 0  # some exporters give branches weights too
    branches = features[branch], thresholds[branch], modes[branch], children, missing[branch]
    return _Trees(roots, len(modes) - len(branch), *branches, leaves[counted], targets[counted], weights[counted])


class _Numbering:
    """Finds nodes by a tree id and a node id, which it joins into one key. The last of equal ones wins."""

    def __init__(self, trees: Array, ids: Array, numbers: Array) -> None:
        self._span = int(ids.max(initial=0)) - int(ids.min(initial=0)) + 1
        if self._span * (int(trees.max(initial=0)) - int(trees.min(initial=0)) + 1) >= 2**63:
            raise ValueError("the ids of the trees and of their nodes are too far apart")
        order = np.argsort(keys := trees * self._span + ids, kind="stable")
        self._keys, self._trees, self._numbers = keys[order], trees[order], numbers[order]

    def __call__(self, trees: Array, ids: Array) -> Array:
        places = np.searchsorted(self._keys, keys := trees * self._span + ids, side="right") - 1
        is_absent = places < 0
        if not is_absent.any():
            is_absent = (self._keys[places] != keys) | (self._trees[places] != trees)
        if is_absent.any():
            raise ValueError(f"tree {trees[is_absent][0]} has no node {ids[is_absent][0]}")
        return self._numbers[places]


def _members(sets: Array, values: Array) -> tuple[Array, Array]:
    """`values` holds the sets in order, each ended by NaN."""
    ends = np.isnan(values)
    numbers = np.cumsum(ends)[~ends]
    if not sets.size:
        return sets, values[:0]
    if ends.sum() < len(sets) - 1 or numbers.max(initial=0) >= len(sets):
        raise ValueError(f"membership_values does not hold {len(sets)} sets, each ended by NaN")
    return sets[numbers], values[~ends]


def _descend(roots: Array, children: Array) -> tuple[Array, Array]:
    """Each branch's tree and depth. Those that nothing leads to are peeled off, level by level. A cycle never is."""
    branches = len(children)
    trees, depths = np.full(branches, -1), np.zeros(branches, np.int64)
    np.maximum.at(trees, roots[roots < branches], np.flatnonzero(roots < branches))
    parents = np.bincount(children[children < branches], minlength=branches)
    level, depth = np.flatnonzero(parents == 0), 0
    while level.size:
        depths[level], below = depth, children[level].reshape(-1)
        is_branch = below < branches
        np.maximum.at(trees, below[is_branch], trees[level].repeat(2)[is_branch])
        below, edges = np.unique(below[is_branch], return_counts=True)
        parents[below] -= edges
        level, depth = below[parents[below] == 0], depth + 1
    if parents.any():
        raise ValueError("the branches of a tree form a cycle")
    return trees, depths


def _base_values(attributes: _Attributes, targets: int) -> Array:
    """A single value for two classes belongs to the first, like the weights."""
    given, base = _floats(attributes, "base_values"), np.zeros(targets)
    if len(given) not in (0, targets) and (len(given), targets) != (1, 2):
        raise ValueError(f"there are {len(given)} base_values for {targets} scores")
    base[: len(given)] = given
    return base


def _integers(attributes: _Attributes, name: str) -> Array:
    return _vector(attributes.get(name, ()), np.int64)


def _floats(attributes: _Attributes, name: str) -> Array:
    values = attributes.get(f"{name}_as_tensor", attributes.get(name, ()))
    return _vector(values, np.float64 if getattr(values, "dtype", None) == np.float64 else np.float32)


def _vector(values: Any, dtype: type) -> Array:
    return np.fromiter(values, dtype, len(values)) if type(values) is tuple else np.array(values, dtype).reshape(-1)


def _missing_is_true(attributes: _Attributes, nodes: int) -> Array:
    given = _integers(attributes, "nodes_missing_value_tracks_true")
    return given if given.size else np.zeros(nodes, np.int64)


def _check_range(values: Array, end: int, what: str) -> None:
    wrong = values[(values < 0) | (values >= end)]
    if wrong.size:
        raise ValueError(f"{what} is {wrong[0]}; expected at least 0 and less than {end}")


def _check_parallel(columns: Sequence[Array], what: str) -> None:
    if len({len(column) for column in columns}) > 1:
        raise ValueError(f"the {what} attributes differ in length")
