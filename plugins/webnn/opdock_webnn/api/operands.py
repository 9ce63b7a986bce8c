"""Types, shapes and data, and the operands that have them."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opdock.plugin import Array

FLOATS = ("float32", "float16")
DATA_TYPES = (*FLOATS, "int32", "uint32", "int64", "uint64", "int8", "uint8")
MOST_ELEMENTS = 2**31 - 1
MOST_PARTS = 8192
"""Of a concat or a split."""

Number: TypeAlias = int | float
Sizes: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Described:
    """Has a data type and a shape, both of them valid."""

    data_type: str
    shape: Sizes

    def __post_init__(self) -> None:
        object.__setattr__(self, "data_type", data_type_name(self.data_type))
        object.__setattr__(self, "shape", unsigned_list(self.shape, "the shape"))
        if not 1 <= math.prod(self.shape) <= MOST_ELEMENTS:
            raise TypeError(f"the shape {list(self.shape)} must have from 1 to {MOST_ELEMENTS} elements")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def byte_length(self) -> int:
        return math.prod(self.shape) * np.dtype(self.data_type).itemsize

    def __str__(self) -> str:
        return f"{self.data_type}{list(self.shape)}"


@dataclass(frozen=True, eq=False)
class MLOperand(Described):
    """An input, a constant or an operator's result, in the graph that one builder is building."""


@dataclass(frozen=True, eq=False)
class Operation:
    """One call of an operator. `arguments` has every parameter of the method but `label`."""

    name: str
    arguments: Mapping[str, Any]
    results: tuple[MLOperand, ...]
    label: str

    @property
    def operands(self) -> list[MLOperand]:
        items = (item for value in self.arguments.values() for item in (value if type(value) is tuple else (value,)))
        return [item for item in items if isinstance(item, MLOperand)]


Source: TypeAlias = str | Array | Operation
"""Where an operand comes from: an input's name, a constant's contents, or an operator."""


def data_type_name(data_type: Any) -> str:
    """Takes a name, or NumPy's type of that name."""
    name = np.dtype(data_type).name if isinstance(data_type, np.dtype | type) else data_type
    if not isinstance(name, str) or name not in DATA_TYPES:
        raise TypeError(f"the data type {name!r} is not one of {', '.join(DATA_TYPES)}")
    return name


def unsigned(value: Any, what: str, least: int = 0) -> int:
    if not isinstance(value, int | np.integer) or not least <= value < 2**32:
        raise TypeError(f"{what} has {value!r} where it needs an integer from {least} to {2**32 - 1}")
    return operator.index(value)


def unsigned_list(values: Any, what: str, count: int | None = None, least: int = 0) -> Sizes:
    if not isinstance(values, list | tuple | range | np.ndarray):
        raise TypeError(f"{what} must be a list of integers, not {values!r}")
    if count not in (None, len(values)):
        raise TypeError(f"{what} has {len(values)} values, and needs {count}")
    return tuple(unsigned(value, what, least) for value in values)


def cast_number(number: Any, data_type: str) -> Array:
    """The standard's conversion: to the nearest, and for an integer type saturating, with NaN as 0."""
    if isinstance(number, np.generic):
        number = number.item()
    if not isinstance(number, int | float):
        raise TypeError(f"{number!r} is not a number")
    if data_type in FLOATS:
        with np.errstate(over="ignore"):
            return np.array(float(max(-(2**1023), min(number, 2**1023)) if type(number) is int else number), data_type)
    bounds = np.iinfo(data_type)
    return np.array(0 if number != number else round(max(bounds.min, min(number, bounds.max))), data_type)


def fitted(data: Any, to: Described) -> Array:
    """Data as an array of that type and shape, with no copy where it is contiguous or has the shape already.

    It must have exactly the right number of bytes, and be raw bytes, uint8, or of the data type.
    """
    if not isinstance(data, np.ndarray | np.generic):
        try:
            data = np.asarray(memoryview(data))
        except TypeError:
            raise TypeError(f"the data must be a NumPy array or bytes, not {type(data).__name__}") from None
    array = np.asarray(data)
    if array.dtype not in (to.data_type, np.uint8) or array.nbytes != to.byte_length:
        raise TypeError(f"data of {array.dtype}{list(array.shape)} does not fit {to}")
    return (array if array.dtype == to.data_type else array.ravel().view(to.data_type)).reshape(to.shape)


def constant_contents(*arguments: Any) -> Array:
    """A read-only copy, from `(array)`, `(data_type, number)` or `(data_type, shape, data)`."""
    match arguments:
        case [np.ndarray() | np.generic() as array]:
            contents = fitted(array, Described(array.dtype.name, array.shape))
        case [data_type, number]:
            contents = cast_number(number, data_type_name(data_type))
        case [data_type, shape, data]:
            contents = fitted(data, Described(data_type, shape))
        case _:
            raise TypeError("a constant is made from (array), (data_type, number) or (data_type, shape, data)")
    contents = np.array(contents, order="C")
    contents.flags.writeable = False
    return contents
