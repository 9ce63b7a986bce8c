"""A tree ensemble as flat arrays, whichever operator and encoding it came in."""

from dataclasses import dataclass

from opdock._ir.types import Array


@dataclass(frozen=True, kw_only=True)
class Forest:
    """It has no cycle, and every number in it is in range. Nodes are numbered with the branches first, then the leaves.

    A target's score is the `aggregate` of the votes that a row's leaves give it, or 0 without any, plus its `base`.
    """

    roots: Array
    leaf_count: int
    width: int
    """How many features a row needs."""

    # For each branch:
    features: Array
    thresholds: Array
    successors: Array
    """[branch, 4]: the next node for a feature that is below, at or above the threshold, or NaN."""
    is_set: Array
    """Whether it tests for membership. A member then counts as at the threshold, and any other number as below."""
    trees: Array
    """The last tree that leads to it, or -1."""
    depths: Array
    """The length of the longest path to it."""

    # For each member of a set:
    member_branches: Array
    members: Array

    # For each vote, in the order of their leaves, which are counted from the first leaf:
    vote_leaves: Array
    vote_targets: Array
    vote_weights: Array

    aggregate: str
    base: Array
    """One value for each target."""
    post_transform: str

    only_class: int | None = None
    """Exporters give a two-class model the weights of this class only, which score the second label."""
    is_probability: bool = False
    """Whether that score is a probability, and not a margin."""
