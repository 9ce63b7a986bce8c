"""Counting where nodes run, in one way for every tool. Shape arithmetic stays on the host, and is never counted."""

from collections import Counter
from collections.abc import Iterable

from opdock._plan.plan import SHAPE_ARITHMETIC, Placement


def fallen_back(placements: Iterable[Placement]) -> list[Placement]:
    return [row for row in placements if row.reason not in ("", SHAPE_ARITHMETIC)]


def nodes_by_provider(placements: Iterable[Placement]) -> dict[str, int]:
    return dict(Counter(row.provider for row in placements if row.reason != SHAPE_ARITHMETIC).most_common())
