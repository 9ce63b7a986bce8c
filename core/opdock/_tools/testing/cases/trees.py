"""Cases of the tree ensembles."""

from typing import NamedTuple

import numpy as np
from onnx import numpy_helper

from opdock._ir.types import Array
from opdock._tools.testing.cases.draw import Attributes, Case, Draw, builds, case
from opdock._tools.testing.cases.features import POST_TRANSFORMS, labels, post_transform, sixteenths

_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
_MEMBER = len(_MODES)


class _Node(NamedTuple):
    tree: int
    number: int
    first_child: int
    """0 for a leaf. Its sibling follows it."""


def _nodes(draw: Draw) -> list[_Node]:
    """Unbalanced trees, each of whose roots is a branch."""
    nodes = []
    for tree in range(draw.width()):
        depths = [0]
        for number, depth in enumerate(depths):
            branches = not depth or (depth < 7 and draw.rng.random() < 0.6)
            nodes.append(_Node(tree, number, len(depths) * branches))
            depths += [depth + 1] * 2 * branches
    return nodes


def _features(draw: Draw) -> Array:
    """Coarse, so that many of them equal a threshold."""
    x = draw.coarse([draw.size(), draw.width()])
    if draw.floating:
        x[draw.rng.random(x.shape) < 0.1] = np.nan
    return x


def _thresholds(draw: Draw, count: int) -> list[float]:
    return [number * (0.375 if draw.floating else 0.5) for number in draw.integers(count, -4, 4)]


def _node_list(draw: Draw, x: Array, prefix: str, targets: int) -> Attributes:
    nodes = _nodes(draw)
    count, most_votes = len(nodes), draw.pick(1, 2, targets)
    votes = [
        (node.tree, node.number, target)
        for node in nodes
        if not node.first_child
        for target in sorted(draw.rng.permutation(targets)[:most_votes].tolist())
    ]
    return {
        "nodes_treeids": [node.tree for node in nodes],
        "nodes_nodeids": [node.number for node in nodes],
        "nodes_modes": [draw.pick(*_MODES) if node.first_child else "LEAF" for node in nodes],
        "nodes_featureids": draw.integers(count, 0, x.shape[1] - 1),
        "nodes_values": _thresholds(draw, count),
        "nodes_missing_value_tracks_true": draw.integers(count, 0, 1),
        "nodes_truenodeids": [node.first_child for node in nodes],
        "nodes_falsenodeids": [node.first_child and node.first_child + 1 for node in nodes],
        **{f"{prefix}_{name}": column for name, column in zip(("treeids", "nodeids", "ids"), zip(*votes))},
        f"{prefix}_weights": sixteenths(draw, len(votes)),
        "base_values": draw.maybe(sixteenths(draw, targets)),
        "post_transform": post_transform(draw, targets),
    }


@builds("ai.onnx.ml.TreeEnsembleRegressor")
def _(draw: Draw) -> Case:
    x, targets, aggregate = _features(draw), draw.pick(1, draw.width()), draw.pick("SUM", "AVERAGE", "MIN", "MAX")
    return case(x, n_targets=targets, aggregate_function=aggregate, **_node_list(draw, x, "target", targets))


@builds("ai.onnx.ml.TreeEnsembleClassifier")
def _(draw: Draw) -> Case:
    x, scores = _features(draw), draw.pick(1, draw.width() + 2)
    classes = labels(draw, max(scores, 2), "classlabels_int64s")
    return case(x, outputs=2, **_node_list(draw, x, "class", scores), **classes)


@builds("ai.onnx.ml.TreeEnsemble")
def _(draw: Draw) -> Case:
    x, nodes, targets = _features(draw), _nodes(draw), draw.width()
    is_leaf = np.array([not node.first_child for node in nodes])
    numbers, branches = np.where(is_leaf, is_leaf.cumsum(), (~is_leaf).cumsum()) - 1, np.flatnonzero(~is_leaf)
    if_true = np.array([at - nodes[at].number + nodes[at].first_child for at in branches])
    count, leaves, modes = len(branches), int(is_leaf.sum()), draw.integers(len(branches), 0, _MEMBER)
    members = [each for _ in range(modes.count(_MEMBER)) for each in (*_thresholds(draw, draw.integer(1, 6)), np.nan)]
    floats = {"nodes_splits": _thresholds(draw, count), "leaf_weights": sixteenths(draw, leaves)}
    floats |= {"membership_values": members} if members else {}
    tensors: Attributes = {name: numpy_helper.from_array(np.array(each, x.dtype)) for name, each in floats.items()}
    return case(
        x,
        n_targets=targets,
        aggregate_function=draw.integer(0, 3),
        post_transform=POST_TRANSFORMS.index(post_transform(draw, targets)),
        tree_roots=[int(number) for number, node in zip(numbers, nodes) if not node.number],
        nodes_modes=numpy_helper.from_array(np.array(modes, np.uint8)),
        nodes_featureids=draw.integers(count, 0, x.shape[1] - 1),
        nodes_missing_value_tracks_true=draw.integers(count, 0, 1),
        nodes_truenodeids=numbers[if_true].tolist(),
        nodes_trueleafs=is_leaf[if_true].astype(int).tolist(),
        nodes_falsenodeids=numbers[if_true + 1].tolist(),
        nodes_falseleafs=is_leaf[if_true + 1].astype(int).tolist(),
        leaf_targetids=draw.integers(leaves, 0, targets - 1),
        **tensors,
    )
