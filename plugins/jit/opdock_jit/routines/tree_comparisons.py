"""Every kind of a tree's test, as one comparison of unsigned integers.

A number's key is an integer in the same order. NaN gets the lowest or the highest, whichever sends it the right way.
A test for equality or membership becomes a small search tree.
"""

from typing import NamedTuple

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import Forest


class Comparisons(NamedTuple):
    """Parallel columns, but for the roots. A node is a comparison's number, or the complement of a leaf's."""

    features: Array
    nan_is_high: Array
    limits: Array
    children: Array
    """[comparison, 2]: the next node for a key of up to the limit, and for a greater one."""
    trees: Array
    """-1 for one that nothing leads to."""
    depths: Array
    """[comparison, 2]: that of the forest's branch, and that within the branch's search tree."""
    roots: Array


def comparisons(forest: Forest, dtype: str) -> Comparisons:
    """For features that are compared as `dtype`, which is float32 or float64."""
    count = len(forest.features)
    successors, roots = (np.where(x < count, x, ~(x - count)) for x in (forest.successors, forest.roots))
    below, at, above, missing = successors.T
    searches = forest.is_set | ((at != below) & (at != above)) | ((missing != below) & (missing != above))
    limits = np.where(at == below, *_last_keys(forest.thresholds, dtype)[::-1])
    depths, trees = np.stack([forest.depths, np.zeros(count, np.int64)], 1), np.where(searches, -1, forest.trees)
    plain = Comparisons(forest.features, missing == above, limits, successors[:, ::2], trees, depths, roots)
    return _with_searches(plain, forest, successors, searches, dtype) if searches.any() else plain


def _last_keys(thresholds: Array, dtype: str) -> tuple[Array, Array]:
    """The keys of the last number of that type below each threshold, and of the last that is not above it."""
    with np.errstate(all="ignore"):
        nearest = thresholds.astype(dtype) + 0  # which makes one zero of the two
    bits = nearest.view(f"uint{8 * nearest.itemsize}")
    keys = np.where(nearest < 0, ~bits, bits | 1 << 8 * nearest.itemsize - 1)
    return keys - (nearest >= thresholds), keys - (nearest > thresholds)


def _edges(forest: Forest, successors: Array, searches: Array, dtype: str) -> tuple[Array, Array, Array]:
    """The limits at which a search's outcome changes, in order: each one's branch, its key, and the node above it."""
    outside, inside, _, missing = successors.T
    equalities = np.flatnonzero(searches & ~forest.is_set & ~np.isnan(forest.thresholds))
    owners = np.append(forest.member_branches, equalities)
    members = np.append(forest.members, forest.thresholds[equalities])
    order = np.lexsort((members, owners))
    owners, members = owners[order], members[order]
    is_new = np.ones(len(owners), bool)
    is_new[1:] = (owners[1:] != owners[:-1]) | (members[1:] != members[:-1])
    owners, members = owners[is_new], members[is_new]
    ends = np.flatnonzero(searches & ((missing != outside) | (np.bincount(owners, minlength=len(searches)) == 0)))
    limits = np.append(np.stack(_last_keys(members, dtype), 1), _last_keys(np.full(len(ends), np.inf), dtype)[1])
    above = np.append(np.stack([inside[owners], outside[owners]], 1), missing[ends])
    order = np.argsort(branches := np.append(owners.repeat(2), ends), kind="stable")
    return branches[order], limits[order], above[order]


def _with_searches(plain: Comparisons, forest: Forest, successors: Array, searches: Array, dtype: str) -> Comparisons:
    """Each edge becomes one more comparison. What led to its branch now leads to the middle one."""
    branches, limits, above = _edges(forest, successors, searches, dtype)
    count, searched = len(searches), np.flatnonzero(searches)
    starts, ends = (np.searchsorted(branches, searched, side) for side in ("left", "right"))
    below = np.roll(above, 1)
    below[starts] = successors[searched, 0]
    renumbered = np.arange(count + len(branches))
    renumbered[searched] = count + (starts + ends) // 2
    children, depths = np.stack([below, above], 1), np.stack([forest.depths[branches], np.zeros_like(branches)], 1)
    depth = 0
    while starts.size:
        middles = (starts + ends) // 2
        depths[middles, 1] = depth
        starts, ends, sides = np.append(starts, middles + 1), np.append(middles, ends), np.repeat([0, 1], len(middles))
        goes_on = starts < ends
        starts, ends, depth = starts[goes_on], ends[goes_on], depth + 1
        children[np.tile(middles, 2)[goes_on], sides[goes_on]] = count + (starts + ends) // 2
    added = forest.features[branches], np.ones(len(branches), bool), limits, children, forest.trees[branches], depths
    features, nan_is_high, limits, children, trees, depths = map(np.concatenate, zip(plain, added))
    children, roots = (np.where(x < 0, x, renumbered.take(x, mode="clip")) for x in (children, plain.roots))
    return Comparisons(features, nan_is_high, limits, children, trees, depths, roots)
