"""Decision trees as flat tables, walked for many rows and all trees at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opdock.plugin import Array
from opdock_numpy.lookup import Lookup
from opdock_numpy.ml.common import feature_rows

# Whether each test holds for a feature that is below, at or above its threshold, or NaN. In TreeEnsemble's order.
TESTS = {
    "BRANCH_LEQ": (True, True, False, False),
    "BRANCH_LT": (True, False, False, False),
    "BRANCH_GTE": (False, True, True, False),
    "BRANCH_GT": (False, False, True, False),
    "BRANCH_EQ": (False, True, False, False),
    "BRANCH_NEQ": (True, False, True, True),
    "BRANCH_MEMBER": (False, True, False, False),
}
MEMBER = list(TESTS).index("BRANCH_MEMBER")
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_WALKERS = 1 << 15  # (row, tree) pairs in flight: few enough to stay in cache


@dataclass(frozen=True, kw_only=True)
class Branches:
    """Parallel columns. Nodes are numbered with the branches first, and then the leaves."""

    features: Array
    thresholds: Array
    tests: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    members: Array | None = None
    """The sets of the BRANCH_MEMBER tests in order, each ended by NaN."""


@dataclass(frozen=True, kw_only=True)
class Votes:
    """Parallel columns: reaching this leaf, counted from the first leaf, gives that target this weight."""

    leaves: Array
    targets: Array
    weights: Array


class Forest:
    """Maps rows of features to float64 [rows, targets]."""

    def __init__(
        self, roots: Array, branches: Branches, leaf_count: int, votes: Votes, targets: int, aggregate: str
    ) -> None:
        if aggregate not in AGGREGATES:
            raise ValueError(f"unknown aggregate_function {aggregate!r}")
        check_range(branches.tests, len(TESTS), "a node's mode")
        check_range(branches.features, 2**31, "a feature id")
        check_range(votes.targets, targets, "a leaf's target")
        _check_acyclic(branches)
        self._roots, self._targets, self._aggregate = roots, targets, aggregate
        self._first_leaf = len(branches.tests)
        self._width = branches.features.max(initial=0) + 1
        self._features = np.pad(branches.features, (0, leaf_count))
        self._thresholds = np.pad(branches.thresholds, (0, leaf_count))
        self._next = _successors(branches, leaf_count)
        self._sets = _Sets(branches, leaf_count) if (branches.tests == MEMBER).any() else None
        self._vote_targets, self._vote_weights = _votes_by_leaf(votes, leaf_count, targets)

    def __call__(self, x: Array) -> Array:
        x = feature_rows(x)
        if x.shape[1] < self._width:
            raise ValueError(f"each row has {x.shape[1]} features; the trees read {self._width}")
        scores = np.empty((len(x), self._targets))
        for rows in self._blocks(len(x)):
            scores[rows] = self._combine(self._leaves(x[rows]))
        return scores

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

    def __init__(self, branches: Branches, leaf_count: int) -> None:
        self._is_set = np.pad(branches.tests == MEMBER, (0, leaf_count))
        members = np.zeros(0) if branches.members is None else branches.members
        ends, owners = np.isnan(members), np.flatnonzero(self._is_set)
        set_numbers = np.cumsum(ends)[~ends]
        if ends.sum() < len(owners) - 1 or set_numbers.max(initial=0) >= len(owners):
            raise ValueError(f"membership_values does not hold {len(owners)} sets, each ended by NaN")
        self._value, self._stride = Lookup(members[~ends]), len(members) + 1
        self._pair = Lookup(owners[set_numbers] * self._stride + self._value(members[~ends]))

    def decide(self, nodes: Array, values: Array, outcome: Array) -> None:
        """A member counts as being at the threshold, and any other value as below."""
        asked = self._is_set[nodes]
        outcome[asked] = self._pair(nodes[asked] * self._stride + self._value(values[asked])) >= 0


def check_range(values: Array, end: int, what: str) -> None:
    wrong = values[(values < 0) | (values >= end)]
    if wrong.size:
        raise ValueError(f"{what} is {wrong[0]}; expected at least 0 and less than {end}")


def check_parallel(columns: Sequence[Array], what: str) -> None:
    if len({len(column) for column in columns}) > 1:
        raise ValueError(f"the {what} attributes differ in length")


def _successors(branches: Branches, leaf_count: int) -> Array:
    """The next node for each node and each of the four outcomes, flat. A leaf leads to itself."""
    holds = np.array(list(TESTS.values()))[branches.tests]
    unordered = np.isnan(branches.thresholds) & (branches.tests != MEMBER)
    holds[unordered] = holds[unordered, 3:]
    holds[:, 3] |= branches.missing_is_true != 0
    leaves = np.arange(leaf_count) + len(holds)
    return np.append(np.where(holds, branches.if_true[:, None], branches.if_false[:, None]), leaves.repeat(4))


def _votes_by_leaf(votes: Votes, leaf_count: int, targets: int) -> tuple[Array, Array]:
    """Targets and weights as [leaves, most votes of a leaf]. Unused places vote for one target past the last."""
    order = np.argsort(votes.leaves, kind="stable")
    leaves = votes.leaves[order]
    places = np.arange(len(leaves)) - np.searchsorted(leaves, leaves)
    shape = leaf_count, places.max(initial=0) + 1
    target_table, weight_table = np.full(shape, targets), np.zeros(shape)
    target_table[leaves, places], weight_table[leaves, places] = votes.targets[order], votes.weights[order]
    return target_table, weight_table


def _check_acyclic(branches: Branches) -> None:
    """Peel off the branches that nothing leads to, level by level. A cycle is never peeled."""
    children = np.stack([branches.if_true, branches.if_false], axis=1)
    count = len(children)
    parents = np.bincount(children[children < count], minlength=count)
    level = np.flatnonzero(parents == 0)
    while level.size:
        below = children[level]
        below, edges = np.unique(below[below < count], return_counts=True)
        parents[below] -= edges
        level = below[parents[below] == 0]
    if parents.any():
        raise ValueError("the branches of a tree form a cycle")
