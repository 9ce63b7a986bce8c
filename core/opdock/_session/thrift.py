"""After its first few plans, a process leaves the quick ones out of the cache, since a test suite makes thousands."""

import contextlib
from pathlib import Path

_FREELY_SAVED = 16
_SECONDS_WORTH_SAVING = 0.25
_BYTES_WORTH_FINDING = 1 << 15

_plans_made = 0
"""Threads may miscount it, which does no harm."""


def is_worth_saving(seconds: float) -> bool:
    """Call it once for each new plan, with the time that it took."""
    global _plans_made
    _plans_made += 1
    return _plans_made <= _FREELY_SAVED or seconds > _SECONDS_WORTH_SAVING


def is_worth_finding(path: Path) -> bool:
    """A tiny model is planned as quickly as it is looked up, once the stages have been imported."""
    with contextlib.suppress(OSError, ValueError):
        return _plans_made < _FREELY_SAVED or path.stat().st_size > _BYTES_WORTH_FINDING
    return False
