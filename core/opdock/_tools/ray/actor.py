"""What runs in each of Ray's actors."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from opdock._ir.types import Array
from opdock._session.feeds import convert
from opdock._tools.ray.columns import Columns
from opdock._tools.ray.shipment import unpack
from opdock._tools.ray.tables import Rows, output_rows, read_feed, with_columns


class Predictor:
    """One session, for all the batches that the actor gets. Ray constructs it again where an actor has died."""

    def __init__(self, shipment: Sequence[Any], columns: Columns) -> None:
        self._session = unpack(ray.get(shipment[0]))
        self._columns = columns

    def __call__(self, table: pa.Table) -> pa.Table:
        columns, count = self._columns, table.num_rows
        columns.check(table.column_names)  # blocks can differ from the one that gave the dataset its schema
        feeds = {feed.name: read_feed(table, feed) for feed in columns.feeds}
        runs = [(rows, self._run(feeds, rows)) for rows in _runs(feeds, count, columns.fixed_rows)]
        results = runs[0][1] if len(runs) == 1 else _in_row_order(runs, count)
        return with_columns(table, columns.kept(table.column_names), dict(zip(columns.outputs.values(), results)))

    def _run(self, feeds: Mapping[str, Rows], rows: list[int]) -> list[Rows]:
        """A model with a fixed batch size gets the last row again until its batch is full."""
        columns = self._columns
        filled = rows + rows[-1:] * ((columns.fixed_rows or 0) - len(rows))
        given = {feed.name: convert(_take(feeds[feed.name], filled), feed.type, feed.subject) for feed in columns.feeds}
        values = self._session.run(list(columns.outputs), given)
        return [output_rows(name, value, len(filled))[: len(rows)] for name, value in zip(columns.outputs, values)]


def _runs(feeds: Mapping[str, Rows], count: int, most: int | None) -> Iterator[list[int]]:
    """The rows for each run. Those of a run have the same shapes, since padding could change their results."""
    ragged = [rows for rows in feeds.values() if isinstance(rows, list)]
    groups: dict[tuple[Any, ...], list[int]] = {}
    for index in range(count):
        groups.setdefault(tuple(rows[index].shape for rows in ragged), []).append(index)
    size = most or count
    for group in groups.values():
        yield from (group[start : start + size] for start in range(0, len(group), size))


def _take(rows: Rows, indices: list[int]) -> Array:
    if isinstance(rows, list):
        return np.stack([rows[index] for index in indices])
    return rows if indices == list(range(len(rows))) else rows[indices]


def _in_row_order(runs: Sequence[tuple[list[int], list[Rows]]], count: int) -> list[Rows]:
    outputs: list[Any] = [[None] * count for _ in runs[0][1]]
    for indices, results in runs:
        for output, result in zip(outputs, results):
            for index, row in zip(indices, result):
                output[index] = row
    return outputs
