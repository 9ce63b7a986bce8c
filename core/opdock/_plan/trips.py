"""A Loop or a Scan in progress."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opdock._contract.device import HOST, move
from opdock._ir.types import Array


@dataclass
class Trips:
    """A trip takes the counters, the state, a row of each sequence and the captures. It gives a condition if there are
    counters, then the next state, and then a row for each stack."""

    limit: int | None
    counter_shapes: Sequence[tuple[int, ...]]
    """Of a Loop's trip number and condition. A Scan has neither."""
    state: list[Any]
    sequences: list[Array]
    captures: list[Any]
    made: int = 0
    going: bool = True
    stacks: list[list[Array]] = field(default_factory=list)
    """For each stretch of trips, its rows of each stack."""

    def __post_init__(self) -> None:
        self.state, self.captures = list(map(_in_order, self.state)), list(map(_in_order, self.captures))

    @property
    def are_left(self) -> bool:
        return self.going and (self.limit is None or self.made < self.limit)

    def arguments(self) -> list[Any]:
        """Those of the next trip."""
        counters = [np.full(*each) for each in zip(self.counter_shapes, (np.int64(self.made), True))]
        return [*counters, *self.state, *(sequence[self.made, ...] for sequence in self.sequences), *self.captures]

    def take(self, results: Sequence[Any]) -> None:
        """Those of one trip."""
        if self.counter_shapes:
            self.going, results = bool(scalar(results[0])), results[1:]
        self.state, rows = list(results[: len(self.state)]), list(results[len(self.state) :])
        self.made += 1
        if rows:  # or an endless loop would fill the memory with empty lists
            self.stacks.append([row[np.newaxis] for row in move(rows, HOST)])

    def stacked(self, empty: Sequence[Array]) -> list[Array]:
        if len(self.stacks) == 1:
            return self.stacks[0]
        return [np.concatenate(column) for column in zip(*self.stacks)] or [array.copy() for array in empty]


def scalar(value: Any) -> Any:
    array = move(value, HOST)
    if array.size != 1:
        raise ValueError(f"a condition or a trip count has {array.size} elements instead of one")
    return array.item()


def _in_order(value: Any) -> Any:
    """Once, or a provider would do it on every trip. A broadcast is left, as it may be far larger than its memory."""
    is_strided = type(value) is np.ndarray and not value.flags.c_contiguous and 0 not in value.strides
    return np.ascontiguousarray(value) if is_strided else value
