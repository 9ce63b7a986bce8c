"""Cutting work into runs of items."""

from collections.abc import Iterator

from opdock.toolkit.recording import ceil_div

_BLOCK_ELEMENTS = 1 << 19
"""How large a temporary may be and still stay in the cache."""


def blocks(count: int, elements_each: int, least: int = 1) -> Iterator[slice]:
    """Split `count` items evenly into runs that fit the cache, but hold about `least` items or more."""
    return even_runs(count, min(ceil_div(count * elements_each, _BLOCK_ELEMENTS), count // least))


def even_runs(count: int, runs: int) -> Iterator[slice]:
    """There is always at least one."""
    runs = max(runs, 1)
    return (slice(run * count // runs, (run + 1) * count // runs) for run in range(runs))
