"""Nulls at every level of a column. These need no cluster, so they can run on any version of Ray."""

import numpy as np
import pytest

import support
from opdock.errors import InvalidArgument

pytest.importorskip("ray.data")

import pyarrow as pa
from ray.data.block import BlockAccessor

from opdock._ir.types import TensorType
from opdock._tools.ray.columns import Feed
from opdock._tools.ray.tables import read_feed


def column(rows, form):
    if form == "lists":
        return pa.array(rows, pa.list_(pa.float32()))
    if form == "arrow":
        kind = pa.fixed_shape_tensor(pa.float32(), [2])
    else:
        samples = [np.zeros((size, 1), np.float32) for size in (2, 3 if form == "ragged" else 2)]
        kind = BlockAccessor.batch_to_arrow_block({"x": samples})["x"].type
    if form == "ragged":
        rows = [row and {"data": row, "shape": [len(row), 1]} for row in rows]
    return pa.ExtensionArray.from_storage(kind, pa.array(rows, kind.storage_type))


def read(array, dtype=np.float32):
    rows = read_feed(pa.table({"x": array}), Feed("x", TensorType(np.dtype(dtype)), ["x"]))
    return [row.ravel() for row in rows]


each_form = pytest.mark.parametrize("form", ["lists", "arrow", "tensor", "ragged"])


@each_form
def test_a_missing_row_is_refused_but_not_one_that_was_sliced_off(form):
    rows = column([None, [1, 2], [3, 4]], form)
    with pytest.raises(InvalidArgument, match="Column 'x', for the input 'x', has nulls"):
        read(rows)
    support.assert_same(read(rows.slice(1)), list(np.float32([[1, 2], [3, 4]])))


@each_form
def test_a_missing_number_is_nan_or_an_error(form):
    rows = pa.chunked_array([column([[0, 0], [1, None]], form).slice(1), column([[3, 4]], form)])
    support.assert_same(read(rows), list(np.float32([[1, np.nan], [3, 4]])))
    with pytest.raises(InvalidArgument, match="has nulls"):
        read(rows, np.int32)
