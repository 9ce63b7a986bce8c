"""The random choices behind a case, and the table of the functions that build one."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opdock._ir.graph import operator_name
from opdock._ir.schema import Parameter, Schema
from opdock._ir.types import Array, DType, dtype_from_name

FORMS = ("ragged", "small", "empty", "scalar")
_RAGGED_SIZES = (1, 2, 3, 5, 7, 8, 13, 16, 17, 31, 33, 48, 65, 70)  # on and beside the edges of vectors and tiles

Attributes = dict[str, Any]


class Case(NamedTuple):
    inputs: list[Array | None]
    attributes: Attributes
    outputs: int


class Builder(NamedTuple):
    build: Callable[[Draw], Case]
    sums: bool
    """Whether results are long sums, whose rounding error goes with the largest of them."""
    fed: int
    """The position of the input that is never a constant."""


BUILDERS: dict[str, Builder] = {}


def builds(
    operators: str, sums: bool = False, fed: int = 0
) -> Callable[[Callable[[Draw], Case]], Callable[[Draw], Case]]:
    def register(build: Callable[[Draw], Case]) -> Callable[[Draw], Case]:
        BUILDERS.update(dict.fromkeys(operators.split(), Builder(build, sums, fed)))
        return build

    return register


def case(*inputs: Any, outputs: int = 1, **attributes: Any) -> Case:
    return Case(list(inputs), {name: value for name, value in attributes.items() if value is not None}, outputs)


def operator(schema: Schema) -> str:
    return operator_name(schema.domain, schema.op_type)


def data_constraint(schema: Schema) -> str:
    """The constraint on the operator's data, which is the type that a draw is given."""
    if schema.op_type == "ConstantOfShape":
        return schema.output_parameters[0].constraint
    return schema.input_parameters[{"Where": 1, "OneHot": 2}.get(schema.op_type, 0)].constraint


def data_types(schema: Schema) -> list[str]:
    return sorted(name for name in schema.allowed(data_constraint(schema)) if "(" not in name)


class Draw:
    """The choices of one case.

    Args:
        form: "small" has sizes up to about 5, and all of the operator's options. "empty" sets one size to 0, and
            "scalar" takes the lowest rank. "ragged" has sizes up to 70, any values, and only the usual options.
        types: the type names to choose from for the other constraints. By default, all that the schema allows.
        stored: a type to hold the data in. The choices and values stay the same, so that types can be compared.
    """

    def __init__(
        self,
        schema: Schema,
        type_name: str,
        form: str,
        seed: int,
        types: Mapping[str, Collection[str]] | None = None,
        stored: str | None = None,
    ) -> None:
        self.schema, self.version, self._types = schema, schema.since_version, types or {}
        self.form, self.ragged = form, form == "ragged"
        self.type_name, self.dtype, self.floating = (
            type_name,
            dtype_from_name(stored or type_name),
            "float" in type_name,
        )
        self.rng = np.random.default_rng([zlib.crc32(f"{schema.op_type}{self.version}{type_name}".encode()), seed])
        self._counts_until_zero = self.integer(1, 2) if form == "empty" else 0

    def case(self) -> Case:
        return BUILDERS[operator(self.schema)].build(self)

    def integer(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def integers(self, count: int, low: int, high: int) -> list[int]:
        return self.rng.integers(low, high + 1, count).tolist()

    def pick(self, *choices: Any) -> Any:
        return choices[self.integer(0, len(choices) - 1)]

    def maybe(self, value: Any) -> Any:
        return self.pick(None, value)

    def rare(self, usual: Any, *others: Any) -> Any:
        """Any of the choices, but the usual one in the ragged form, which a fast kernel should be able to take."""
        return usual if self.ragged else self.pick(usual, *others)

    def option(self, name: str, *choices: Any) -> Any:
        """One of the choices, or None at a version that lacks the attribute."""
        return self.pick(*choices) if name in self.schema.attributes else None

    def flag(self, name: str) -> int | None:
        return self.option(name, 0, 1)

    def type_of(self, parameter: Parameter, excluding: str = "") -> DType:
        """An element type for an input or an output other than the data."""
        allowed = set(self._types.get(parameter.constraint) or self.schema.allowed(parameter.constraint))
        return dtype_from_name(self.pick(*sorted(allowed - {excluding} or allowed)))

    def count(self, most: int = 3) -> int:
        """A size that stays small. In the empty form, the first or the second is 0."""
        self._counts_until_zero -= 1
        return 0 if self._counts_until_zero == 0 else self.integer(1, most)

    def size(self, most: int = 3) -> int:
        """A count, except in the ragged form."""
        return self.width() if self.ragged else self.count(most)

    def width(self, most: int = 3) -> int:
        """A size that is never 0."""
        return self.pick(*_RAGGED_SIZES) if self.ragged else self.integer(1, most)

    def small_shape(self, least: int = 0, most: int = 4) -> list[int]:
        if self.form == "scalar":
            return self.integers(least, 1, 4)
        shape = self.integers(self.integer(max(least, 1), most), 1, 4)
        if self.form == "empty":
            shape[self.integer(0, len(shape) - 1)] = 0
        return shape

    def shape(self, least: int = 0, most: int | None = None) -> list[int]:
        shape = self.small_shape(least, most or (5 if self.ragged else 4))
        for _ in range(2 * self.ragged):
            shape[self.integer(0, len(shape) - 1)] = self.width()
        return shape

    def broadcastable(self, shape: Sequence[int]) -> list[int]:
        return [self.pick(size, size, 1) for size in shape[self.pick(0, self.integer(0, len(shape))) :]]

    def axis(self, rank: int, negative_since: int = 11) -> int:
        return self.integer(-rank if self.version >= negative_since else 0, rank - 1)

    def axes(self, rank: int) -> list[int]:
        axes = self.rng.permutation(rank)[: self.integer(min(rank, 1), rank)].tolist()
        return [axis - rank * self.integer(0, self.version >= 11) for axis in axes]

    def filled_axis(self, negative_since: int = 11) -> tuple[list[int], int]:
        """A shape, and an axis of it that is not empty."""
        shape = self.shape(most=3)
        axis = self.axis(len(shape) + 1, negative_since)
        shape.insert(axis % (len(shape) + 1), self.width(6))
        return shape, axis

    def indices(self, size: int, shape: Sequence[int]) -> Array:
        return self.index_type(self.rng.integers(-size if self.version >= 11 else 0, max(size, 1), shape))

    def index_type(self, values: Any) -> Array:
        return np.asarray(values, self.pick("int32", "int64") if "Tind" in self.schema.types else "int64")

    def tensor(self, shape: Sequence[int], positive: bool = False, spread: float = 1) -> Array:
        """Coarse values, except in the ragged form: there floats are normal, and integers fill a byte."""
        if not self.ragged or (self.dtype.kind not in "iuf" and self.type_name != "bfloat16"):
            return self.coarse(shape, positive)
        if self.floating:
            values = self.rng.standard_normal(shape) * spread
            return np.asarray(np.abs(values) + 0.125 if positive else values).astype(self.dtype)
        return np.asarray(self.rng.integers(1 if positive else -128, 128, shape)).astype(self.dtype)

    def coarse(self, shape: Sequence[int], positive: bool = False) -> Array:
        """Small values, with ties among them."""
        name, numbers = self.type_name, self.rng.integers(1 if positive else -5, 6, shape)
        values: Any
        if name == "string":
            numbers = np.abs(numbers)
            values = numbers.astype(str) if self.dtype.kind == "O" else numbers
        elif name == "bool":
            values = numbers > 0
        else:
            numbers = np.abs(numbers) if name.startswith("u") or "e8m0" in name else numbers
            values = np.asarray(numbers * 0.375 if self.floating else numbers).astype(name)
            values = values if self.dtype.kind == "c" else values.real.astype(np.float64)
        return np.asarray(values).astype(self.dtype)

    def uniform(self, shape: Sequence[int], low: int, high: int) -> Array:
        """Multiples of 1/16, which are exact in every floating-point type."""
        return (self.rng.integers(16 * low, 16 * high + 1, shape) / 16).astype(self.dtype)

    def given(self, x: Array, since: int, **arguments: list[int] | None) -> tuple[list[Array | None], Attributes]:
        """Inputs and attributes, with the lists as inputs from version `since` on, and as attributes before."""
        if self.version < since:
            return [x], {name: value or None for name, value in arguments.items()}
        return [x, *(None if value is None else np.array(value, np.int64) for value in arguments.values())], {}
