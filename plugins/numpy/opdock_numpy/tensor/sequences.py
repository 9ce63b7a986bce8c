"""Sequences, which are lists, and optionals, which are a value or None. A list is never changed in place."""

from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import integers, normalize_axis
from opdock_numpy.arguments import scalar
from opdock_numpy.registry import kernel
from opdock_numpy.tensor.slicing import cut


@kernel("SequenceEmpty")
@kernel("SequenceConstruct")
def sequence_construct(*tensors: Array) -> list[Array]:
    return list(tensors)


@kernel("SequenceLength")
def sequence_length(sequence: list[Array]) -> Array:
    return np.array(len(sequence), np.int64)


@kernel("SequenceAt")
def sequence_at(sequence: list[Array], position: Array) -> Array:
    return sequence[_index(sequence, position)]


@kernel("SequenceInsert")
def sequence_insert(sequence: list[Array], tensor: Array, position: Array | None = None) -> list[Array]:
    index = len(sequence) if position is None else _index(sequence, position, past_end=True)
    return [*sequence[:index], tensor, *sequence[index:]]


@kernel("SequenceErase")
def sequence_erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    index = _index(sequence, np.array(-1) if position is None else position)
    return sequence[:index] + sequence[index + 1 :]


def _index(sequence: list[Array], position: Array, past_end: bool = False) -> int:
    index = int(scalar(position, "position"))
    if not -len(sequence) <= index < len(sequence) + past_end:
        raise IndexError(f"position {index} is out of range for a sequence of {len(sequence)}")
    return index + len(sequence) if index < 0 else index


@kernel("ConcatFromSequence")
def concat_from_sequence(sequence: list[Array], *, axis: int, new_axis: int) -> Array:
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


@kernel("SplitToSequence")
def split_to_sequence(x: Array, split: Array | None = None, *, axis: int, keepdims: int) -> list[Array]:
    length = x.shape[normalize_axis(axis, x.ndim)]
    # The standard ignores keepdims beside a split, but PyTorch's unbind relies on it beside a split of 1.
    if split is None or (split.ndim == 0 and split == 1):
        return [part if keepdims else part.squeeze(axis) for part in cut(x, [1] * length, axis)]
    if split.ndim:
        return cut(x, integers(split), axis)
    size = int(split)
    if size < 1:
        raise ValueError(f"cannot split into parts of {size}")
    return cut(x, [min(size, length - start) for start in range(0, length, size)], axis)


@kernel("Optional")
def optional(value: Any = None) -> Any:
    return value


@kernel("OptionalHasElement")
def optional_has_element(value: Any = None) -> Array:
    return np.array(value is not None)


@kernel("OptionalGetElement")
def optional_get_element(value: Any) -> Any:
    if value is None:
        raise ValueError("the optional is empty")
    return value
