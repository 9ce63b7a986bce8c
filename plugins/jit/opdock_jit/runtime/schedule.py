"""What a replay reads and writes, all of it int64 words.

A schedule is the fields of `Schedule`, those of an `Entry` for each launch, and then the launches' arguments. It holds
no address of its own, of an arena, of an input or of an output. An arena starts with the state of its run.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from opdock_jit.codegen.memory import Pointer
    from opdock_jit.codegen.values import Expr

DONE, FAULTY, PAUSED, CANCELLED = 0, 1, 2, -1
"""What a replay returns. The arena says which entry found a fault, or where to resume."""
START, RESUME, STEP = range(3)
"""How to replay. STEP resumes, and pauses at the end of the launch if not before."""

CYCLES_PER_CALL = 400_000_000
"""For each thread. Python sees Ctrl-C only between native calls, so a long run pauses."""


class Schedule(NamedTuple):
    arrays: Any
    threads: Any
    scratch_offset: Any
    scratch_bytes: Any
    arena_bytes: Any
    entries: Any
    cycles: Any = 0
    """Those of all entries."""


class Entry(NamedTuple):
    function: Any
    arguments: Any
    """Their position in the schedule."""
    items: Any
    cycles: Any
    skip: Any
    """If not 0, the launch is a branch: where it reports a fault, so many entries after it are left out."""
    followers: Any
    """How many of the next entries are joined with it."""
    coming: Any
    """The address of the next large constant that a later launch reads."""
    coming_bytes: Any


class Fitting(NamedTuple):
    """These are followed by the tape, and then by a position, a register and an addend for each patch."""

    instructions: Any
    patches: Any
    arguments: Any
    """The position in the schedule of the run's arguments."""
    registers: Any
    """Likewise."""


NEXT_ENTRY, NEXT_ITEM, BASES = range(3)
"""An arena's words. The base addresses are in the order of `Buffer.place`."""


def fields_at(kind: Any, words: Pointer) -> Any:
    return kind(*(words[index] for index in range(len(kind._fields))))


def entry_at(schedule: Pointer, index: Expr) -> Pointer:
    return schedule + (index * len(Entry._fields) + len(Schedule._fields))
