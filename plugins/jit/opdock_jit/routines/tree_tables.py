"""A forest as the tables that one routine walks, so that a model compiles nothing of its own.

A record is a column of keys, a distance and a limit. The next record lies that distance ahead, or one further if the
row's key is above the limit. A leaf has the distance 0 and a column of zeros, so it leads to itself, and the place of
its limit is free to say what it votes.
"""

from typing import Literal, NamedTuple

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import Forest
from opdock.toolkit.recording import Tensor, round_up
from opdock_jit.routines.tree_comparisons import Comparisons, comparisons
from opdock_jit.runtime.weights import WeightStore

WALKERS = 8
"""The paths that are followed at once, since each step waits for two loads. A column has a key for each."""
VOTE_LANES = 4

Votes = Literal["inline", "dense", "sparse"]
"""What a leaf holds: its only weight, whose target is its column, or else its number in a table or in a list."""

_MOST_INLINE_TARGETS = 128
_MOST_NARROW = 2**16 - 1


class Layout(NamedTuple):
    """All that the code depends on."""

    compared: str
    """The type that features are compared in. A record has twice its size."""
    votes: Votes
    weights: str
    fold: str
    """SUM, MIN or MAX."""


class Tables(NamedTuple):
    layout: Layout
    records: Tensor
    roots: Tensor
    """[tree, 2]: its first record, and the steps to take before looking whether all walkers have arrived.

    Trees that give no vote follow, up to a multiple of `WALKERS`.
    """
    columns: Tensor
    """[column, 2]: a feature, and the key of its NaN. They follow the `zeros` columns of the leaves."""
    zeros: int
    vote_starts: Tensor
    vote_targets: Tensor
    vote_weights: Tensor
    base: Tensor
    trees: int
    divisor: int
    steps: int
    """About how many a row takes, in all trees."""


class _Leaves(NamedTuple):
    """Each leaf's record, and the tables that those point into. The last leaf has no vote."""

    votes: Votes
    columns: Array
    contents: Array
    starts: Array = np.zeros(0, np.int64)
    targets: Array = np.zeros(0, np.int32)
    weights: Array = np.zeros(0, np.float32)


def pack(store: WeightStore, forest: Forest, dtype: str) -> Tables:
    """Records are half the size where the features are float32, and the columns and distances fit in 16 bits."""
    tables = _packed(store, forest, "float32") if dtype == "float32" else None
    tables = tables or _packed(store, forest, "float64")
    assert tables is not None
    return tables


def _packed(store: WeightStore, forest: Forest, compared: str) -> Tables | None:
    fold, size = "SUM" if forest.aggregate == "AVERAGE" else forest.aggregate, np.dtype(compared).itemsize
    tests, leaves = comparisons(forest, compared), _leaves(forest, fold, compared)
    nodes, places, roots = _arranged(tests, forest.leaf_count)
    is_branch, zeros = nodes >= 0, len(forest.base) if leaves.votes == "inline" else 1
    branch, leaf = nodes[is_branch], ~nodes[~is_branch]
    kinds, columns = np.unique(2 * tests.features[branch] + tests.nan_is_high[branch], return_inverse=True)
    distances = places[branch] - np.flatnonzero(is_branch)
    if compared == "float32" and max(WALKERS * (zeros + len(kinds)), distances.max(initial=0)) > _MOST_NARROW:
        return None
    records, is_blank = store.room(
        (len(nodes),), np.dtype([("column", f"u{size // 2}"), ("distance", f"u{size // 2}"), ("limit", f"u{size}")])
    )
    if is_blank:
        records["column"][is_branch] = WALKERS * (zeros + columns)
        records["column"][~is_branch] = WALKERS * leaves.columns[leaf]
        records["limit"][is_branch], records["limit"][~is_branch] = tests.limits[branch], leaves.contents[leaf]
        records["distance"][is_branch] = distances
    trees, steps = len(forest.roots), _first_steps(tests)
    blanks = np.tile([len(nodes) - 1, 1], (-trees % WALKERS, 1))
    return Tables(
        Layout(compared, leaves.votes, leaves.weights.dtype.name, fold),
        records=Tensor.constant(records.view(np.uint8)),
        roots=store.constant(np.concatenate([np.stack([roots, steps], 1), blanks])),
        columns=store.constant(np.stack([kinds // 2, -(kinds % 2)], 1)),
        zeros=zeros,
        vote_starts=store.constant(leaves.starts),
        vote_targets=store.constant(leaves.targets),
        vote_weights=store.constant(leaves.weights),
        base=store.constant(forest.base),
        trees=trees,
        divisor=trees if forest.aggregate == "AVERAGE" else 1,
        steps=int(steps.sum()) + 2 * trees,
    )


def _arranged(tests: Comparisons, blank_leaf: int) -> tuple[Array, Array, Array]:
    """The node in each record, where each comparison's two children start, and where the roots are.

    A tree's records lie together, level by level. A node with several parents has a record beside each sibling.
    """
    trees, reached = len(tests.roots), np.flatnonzero(tests.trees >= 0)
    pairs = np.concatenate([tests.roots.repeat(2).reshape(-1, 2), tests.children[reached]])
    depths = np.concatenate([np.full((trees, 2), -1), tests.depths[reached]])
    order = np.lexsort((depths[:, 1], depths[:, 0], np.append(np.arange(trees), tests.trees[reached])))
    starts, places = np.empty_like(order), np.zeros_like(tests.trees)
    starts[order] = 2 * np.arange(len(order))
    places[reached] = starts[trees:]
    return np.append(pairs[order], ~blank_leaf), places, starts[:trees]


def _first_steps(tests: Comparisons) -> Array:
    """A tree's height, or for an unbalanced one a little more than a balanced one's would be."""
    reached = tests.trees >= 0
    heights, sizes = np.ones_like(tests.roots), np.bincount(tests.trees[reached], minlength=len(tests.roots))
    np.maximum.at(heights, tests.trees[reached], tests.depths[reached].sum(axis=1) + 1)
    return np.minimum(heights, np.frexp(sizes)[1] + 2)


def _leaves(forest: Forest, fold: str, compared: str) -> _Leaves:
    count, width, neutral = forest.leaf_count + 1, len(forest.base), 0 if fold == "SUM" else np.nan
    counted = (forest.vote_weights != 0) | (fold != "SUM")
    leaves, targets, weights = (x[counted] for x in (forest.vote_leaves, forest.vote_targets, forest.vote_weights))
    votes, columns = np.bincount(leaves, minlength=count), np.zeros(count, np.int64)
    if votes.max() <= 1 and width <= _MOST_INLINE_TARGETS and np.can_cast(weights.dtype, compared):
        contents = np.full(count, neutral, compared)
        columns[leaves], contents[leaves] = targets, weights
        return _Leaves("inline", columns, contents.view(f"u{contents.itemsize}"))
    if (count - 1) * width <= VOTE_LANES * len(leaves) and np.bincount(leaves * width + targets).max(initial=0) <= 1:
        table = np.full((count, round_up(width, VOTE_LANES)), neutral, weights.dtype)
        table[leaves, targets] = weights
        return _Leaves("dense", columns, np.arange(count), weights=table)
    return _Leaves("sparse", columns, np.arange(count), np.append(0, votes.cumsum()), targets.astype(np.int32), weights)
