"""Decision trees as flat tables, walked for many rows and all trees at once."""

from collections.abc import Iterator

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import Forest
from opdock_numpy.lookup import Lookup
from opdock_numpy.ml.common import feature_rows

_WALKERS = 1 << 15  # (row, tree) pairs in flight: few enough to stay in cache


class ForestScores:
    """Maps rows of features to float64 [rows, targets]. A leaf is a branch that leads to itself."""

    def __init__(self, forest: Forest) -> None:
        self._roots, self._aggregate, self._base = forest.roots, forest.aggregate, forest.base
        self._first_leaf, self._width, self._targets = len(forest.features), forest.width, len(forest.base)
        self._features = np.pad(forest.features, (0, forest.leaf_count))
        self._thresholds = np.pad(forest.thresholds, (0, forest.leaf_count))
        self._next = np.append(forest.successors, (np.arange(forest.leaf_count) + self._first_leaf).repeat(4))
        self._sets = _Sets(forest) if forest.is_set.any() else None
        self._vote_targets, self._vote_weights = _votes_by_leaf(forest)

    def __call__(self, x: Array) -> Array:
        x = feature_rows(x)
        if x.shape[1] < self._width:
            raise ValueError(f"each row has {x.shape[1]} features; the trees read {self._width}")
        scores = np.empty((len(x), self._targets))
        for rows in self._blocks(len(x)):
            scores[rows] = self._combine(self._leaves(x[rows]))
        return scores + self._base

    def _blocks(self, rows: int) -> Iterator[slice]:
        step = _WALKERS // max(len(self._roots), 1) + 1
        return (slice(start, start + step) for start in range(0, rows, step))

    def _leaves(self, x: Array) -> Array:
        """The leaf that each row reaches in each tree, as [trees, rows]."""
        values = x.astype(np.result_type(x, self._thresholds), order="C", copy=False).reshape(-1)
        has_nan = np.isnan(values).any()
        reached = nodes = np.repeat(self._roots, len(x))
        starts = np.tile(np.arange(len(x)) * x.shape[1], len(self._roots))
        walkers = np.arange(len(nodes))
        while walkers.size:
            value, threshold = values.take(starts + self._features.take(nodes)), self._thresholds.take(nodes)
            outcome = (value >= threshold).view(np.int8) + (value > threshold).view(np.int8)
            if self._sets:
                self._sets.decide(nodes, value, outcome)
            if has_nan:
                outcome[np.isnan(value)] = 3
            nodes = self._next.take(4 * nodes + outcome)
            going = nodes < self._first_leaf
            if 2 * np.count_nonzero(going) <= len(going):  # dropping the finished costs more than a step
                reached[walkers] = nodes
                kept = np.flatnonzero(going)
                walkers, nodes, starts = walkers.take(kept), nodes.take(kept), starts.take(kept)
        return reached.reshape(len(self._roots), len(x)) - self._first_leaf

    def _combine(self, leaves: Array) -> Array:
        trees, rows = leaves.shape
        columns = self._targets + 1
        cells = (self._vote_targets.take(leaves, axis=0) + columns * np.arange(rows)[:, None]).reshape(-1)
        weights = self._vote_weights.take(leaves, axis=0).reshape(-1)
        if self._aggregate in ("MIN", "MAX"):
            scores = np.full(rows * columns, np.nan)
            (np.fmin if self._aggregate == "MIN" else np.fmax).at(scores, cells, weights)
            scores[np.isnan(scores)] = 0
        else:
            scores = np.bincount(cells, weights, rows * columns) / (trees if self._aggregate == "AVERAGE" else 1)
        return scores.reshape(rows, columns)[:, :-1]


class _Sets:
    """The tests of set membership."""

    def __init__(self, forest: Forest) -> None:
        self._is_set = np.pad(forest.is_set, (0, forest.leaf_count))
        self._value, self._stride = Lookup(forest.members), len(forest.members) + 1
        self._pair = Lookup(forest.member_branches * self._stride + self._value(forest.members))

    def decide(self, nodes: Array, values: Array, outcome: Array) -> None:
        asked = self._is_set[nodes]
        outcome[asked] = self._pair(nodes[asked] * self._stride + self._value(values[asked])) >= 0


def _votes_by_leaf(forest: Forest) -> tuple[Array, Array]:
    """Targets and weights as [leaves, most votes of a leaf]. Unused places vote for one target past the last."""
    leaves = forest.vote_leaves
    places = np.arange(len(leaves)) - np.searchsorted(leaves, leaves)
    shape = forest.leaf_count, places.max(initial=0) + 1
    targets, weights = np.full(shape, len(forest.base)), np.zeros(shape)
    targets[leaves, places], weights[leaves, places] = forest.vote_targets, forest.vote_weights
    return targets, weights
