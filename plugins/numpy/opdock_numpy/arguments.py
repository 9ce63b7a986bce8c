"""Reading the inputs and attributes that give axes, sizes and modes."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from opdock.plugin import Array

Integers: TypeAlias = Array | Sequence[int]
"""A list that older versions of an operator take as an attribute, and newer ones as an input."""


def scalar(value: Array, name: str) -> Array:
    """A one-element tensor at rank 0. Exporters often give a scalar the shape [1]."""
    if value.size != 1:
        raise ValueError(f"{name} must be a single value, but has shape {list(value.shape)}")
    return value.reshape(())


def along(axis: int, index: slice | Array) -> tuple[slice | Array, ...]:
    """The subscript that applies `index` to one axis, counted from the front."""
    return (*(slice(None),) * axis, index)


def resized(shape: Iterable[int], axis: int, size: int) -> tuple[int, ...]:
    """`shape` with another size on one axis, counted from the front."""
    return tuple(size if position == axis else dim for position, dim in enumerate(shape))
