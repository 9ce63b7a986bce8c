"""From Arrow's columns to a model's values, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from ray.data.block import BlockAccessor

from opdock._ir.types import Array, TensorType, in_numpy_types, is_float
from opdock._session.feeds import convert
from opdock._tools.ray.columns import Feed
from opdock.errors import InvalidArgument

Rows = Array | list[Any]
"""One array whose first axis is the rows, or a list of rows that may differ in shape."""


def read_feed(table: pa.Table, feed: Feed) -> Rows:
    """An input's rows, in the model's element type."""
    parts = [_read_column(table, column, feed) for column in feed.columns]
    shape = feed.type.shape
    wants_vectors = len(parts) > 1 or (shape is not None and len(shape) == 2)
    if wants_vectors:
        parts = [part[:, None] if isinstance(part, np.ndarray) and part.ndim == 1 else part for part in parts]
    if len(parts) == 1:
        return parts[0]
    try:
        return np.concatenate(parts, axis=1)
    except ValueError:
        raise InvalidArgument(f"{feed.subject} has columns whose shapes do not fit side by side.") from None


def _read_column(table: pa.Table, column: str, feed: Feed) -> Rows:
    kind, subject = TensorType(feed.type.dtype), f"Column {column!r}, for the input {feed.name!r},"
    refusal = InvalidArgument(f"{subject} has nulls; the model takes {feed.type}. Fill them, or filter those rows out.")
    levels = [_levels(chunk) for chunk in table[column].chunks]
    if any(level.null_count for each in levels for level in each[:-1]):
        raise refusal
    elements = [each[-1] for each in levels]
    lacks_numbers = any(each.null_count for each in elements)
    is_number = elements and (pa.types.is_floating(elements[0].type) or pa.types.is_integer(elements[0].type))
    if lacks_numbers and not (is_number and is_float(kind.dtype)):
        raise refusal
    values = BlockAccessor.for_block(table).to_numpy([column])[column]
    # A model with floating-point inputs expects a missing number as NaN. Arrow gives that, but Ray's tensors do not.
    if lacks_numbers and isinstance(table[column].type, pa.BaseExtensionType):
        values = _shaped_like(values, np.concatenate([each.to_numpy(zero_copy_only=False) for each in elements]))
    if values.dtype.hasobject and isinstance(values[0], np.ndarray | list):
        return [_cast(row, kind, subject) for row in values]
    return _cast(values, kind, subject)


def _levels(array: pa.Array) -> list[pa.Array]:
    """The rows, then what they hold, and so on down to the elements. Any of them may have nulls."""
    if isinstance(array, pa.ExtensionArray):
        is_ragged_tensor = pa.types.is_struct(array.storage.type) and array.storage.type.get_field_index("data") >= 0
        return [array, *_levels(array.storage.field("data"))] if is_ragged_tensor else _levels(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return _levels(array.dictionary_decode())
    return [array, *_levels(array.flatten())] if hasattr(array.type, "value_field") else [array]


def _shaped_like(rows: Array, elements: Array) -> Array:
    if not rows.dtype.hasobject:
        return elements.reshape(rows.shape)
    shaped, ends = np.empty(len(rows), object), np.cumsum([row.size for row in rows])
    for index, (row, end) in enumerate(zip(rows, ends)):
        shaped[index] = elements[end - row.size : end].reshape(row.shape)
    return shaped


def _cast(values: Any, kind: TensorType, subject: str) -> Array:
    """A column's type is rarely the user's choice, so it is converted as a list is: if its values survive that."""
    if isinstance(values, np.ndarray) and values.dtype == kind.dtype and not kind.dtype.hasobject:
        return values
    return convert([_unboxed(values)], kind, subject)[0]


def _unboxed(values: Any) -> Any:
    """Arrow gives nested lists as arrays of arrays."""
    boxed = isinstance(values, np.ndarray) and values.dtype.hasobject and values.ndim
    return list(map(_unboxed, values)) if boxed else values


def output_rows(name: str, value: Any, count: int) -> Rows:
    """The result of a run on `count` rows, in types that Arrow has."""
    if isinstance(value, list) and len(value) == count and all(isinstance(item, dict) for item in value):
        return [{str(key): score for key, score in item.items()} for item in value]  # a struct's fields are named
    if not isinstance(value, np.ndarray) or value.shape[:1] != (count,):
        found = TensorType(value.dtype, value.shape) if isinstance(value, np.ndarray) else "not a tensor"
        raise InvalidArgument(
            f"Output {name!r} is {found} for a batch of {count}, so it has no entry for each row. "
            "Name the others in outputs."
        )
    return in_numpy_types(value)


def with_columns(table: pa.Table, kept: Sequence[str], added: Mapping[str, Rows]) -> pa.Table:
    """The kept columns are never converted, so their types and nulls stay as they are."""
    new = BlockAccessor.batch_to_arrow_block(dict(added))
    return pa.table([*table.select(kept).columns, *new.columns], names=[*kept, *new.column_names])
