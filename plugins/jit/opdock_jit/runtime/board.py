"""The words through which threads share a launch.

The board is where a run posts a launch for the workers: each thread claims items from its own share first, and then
from the others', so nobody waits for a thread that is late.
"""

from typing import Any, NamedTuple

# Words that different threads write are on cache lines of their own.
LINE = 16
POSTED, ARENA, CANCEL, RUNNING, SERIAL, YIELD, TAKEN, WORK = range(8)
BUSY, FAULT, CURSORS = LINE, 2 * LINE, 3 * LINE
MOST_THREADS = 512
BOARD_WORDS = CURSORS + MOST_THREADS * LINE


class Work(NamedTuple):
    """Some items of a launch and its followers, counted as if each had as many as the one with most."""

    schedule: Any
    entry: Any
    followers: Any
    items: Any
    begin: Any
    end: Any
    grain: Any
    """The items that a thread claims at a time."""
    cycles: Any
