"""What the native loop of a Loop or a Scan is told.

Its orders are int64 words: the fields of `Orders`, a `Cursor` for each input and output of the body, each `Read`, and
each `Bound`.
"""

from typing import Any, NamedTuple


class Orders(NamedTuple):
    replay: Any
    fit: Any
    fitting: Any
    trips: Any
    counter: Any
    """The address of the trip's number."""
    condition: Any
    """The address of the bool that says whether to go on."""
    reads: Any
    bounds: Any


class Cursor(NamedTuple):
    """Where an array is in the next trip. State takes turns between two addresses, and rows follow each other."""

    address: Any
    other: Any
    step: Any = 0


class Read(NamedTuple):
    """An integer that sizes follow from, and that changes between trips."""

    array: Any
    element: Any
    item_size: Any
    position: Any
    """In the schedule."""


class Bound(NamedTuple):
    """What a word of the schedule must stay within when it is fitted again."""

    position: Any
    least: Any
    most: Any
