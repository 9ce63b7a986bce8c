"""The random choices behind a case, and the table of the functions that build one."""

import zlib
from typing import NamedTuple

import numpy as np

import support
from opdock._ir.catalog import Catalog
from opdock._ir.types import dtype_from_name

BUILDERS = {}


class Case(NamedTuple):
    inputs: list
    attributes: dict
    outputs: int = 1


def case(*inputs, outputs=1, **attributes):
    return Case(list(inputs), {name: value for name, value in attributes.items() if value is not None}, outputs)


class Draw:
    """The choices of one case. `form` is "full", "scalar" (the lowest rank allowed) or "empty".

    Equal seeds give equal choices and values for every `stored` type, so that types can be compared.
    """

    def __init__(self, schema, type_name, form, seed, stored=None):
        self.schema, self.version, self.form = schema, schema.since_version, form
        self.type_name, self.dtype = type_name, dtype_from_name(stored or type_name)
        self.rng = np.random.default_rng([zlib.crc32(f"{schema.op_type}{self.version}{type_name}".encode()), seed])

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.integer(0, len(choices) - 1)]

    def flag(self, name):
        """0 or 1 for an attribute, or None at a version that lacks it."""
        return self.integer(0, 1) if name in self.schema.attributes else None

    def shape(self, least=0, most=4):
        if self.form == "scalar":
            return self.rng.integers(1, 5, least).tolist()
        shape = self.rng.integers(1, 5, self.integer(max(least, 1), most)).tolist()
        if self.form == "empty":
            shape[self.integer(0, len(shape) - 1)] = 0
        return shape

    def broadcastable(self, shape):
        return [self.pick(size, size, 1) for size in shape[self.integer(0, len(shape)) :]]

    def axis(self, rank, negative_since=11):
        return self.integer(-rank if self.version >= negative_since else 0, rank - 1)

    def axes(self, rank, negative_since=11):
        axes = self.rng.permutation(rank)[: self.integer(min(rank, 1), rank)].tolist()
        return [axis - rank * self.integer(0, self.version >= negative_since) for axis in axes]

    def filled_axis(self, negative_since=11):
        """A shape, and an axis of it that is not empty."""
        shape = self.shape(most=3)
        axis = self.axis(len(shape) + 1, negative_since)
        shape.insert(axis % (len(shape) + 1), self.integer(1, 6))
        return shape, axis

    def indices(self, size, shape, negative_since=11):
        low = -size if self.version >= negative_since else 0
        return self.index_type(self.rng.integers(low, max(size, 1), shape))

    def index_type(self, values):
        return np.asarray(values, self.pick("int32", "int64") if "Tind" in self.schema.types else "int64")

    def tensor(self, shape, positive=False):
        """Small values, with ties among them."""
        name, numbers = self.type_name, self.rng.integers(1 if positive else -5, 6, shape)
        if name == "string":
            numbers = np.abs(numbers)
            values = numbers.astype(str) if self.dtype.kind == "O" else numbers
        elif name == "bool":
            values = numbers > 0
        else:
            numbers = np.abs(numbers) if name.startswith("u") or "e8m0" in name else numbers
            values = np.asarray(numbers * 0.375 if "float" in name else numbers).astype(name)
            values = values if self.dtype.kind == "c" else values.real.astype(np.float64)
        return np.asarray(values).astype(self.dtype)

    def given(self, x, since, **arguments):
        """(inputs, attributes) with the lists as inputs from version `since` on, and as attributes before."""
        if self.version < since:
            return [x], {name: value or None for name, value in arguments.items()}
        return [x, *(None if value is None else np.array(value, np.int64) for value in arguments.values())], {}

    def model(self, constant=False):
        """The model and its feeds. With `constant`, all inputs but the first are initializers."""
        inputs, attributes, outputs = BUILDERS[self.schema.op_type](self)
        positions = range(1, len(inputs)) if constant else ()
        return support.node_model(
            self.schema.op_type, inputs, outputs=outputs, opset=self.version, constant=positions, **attributes
        )


def schemas():
    return [schema for schema in Catalog() if not schema.domain and schema.op_type in BUILDERS]


def type_names(schema):
    """The tensor types allowed for the operator's data."""
    position = {"Where": 1, "OneHot": 2}.get(schema.op_type, 0)
    parameter = (
        schema.output_parameters[0] if schema.op_type == "ConstantOfShape" else schema.input_parameters[position]
    )
    return sorted(name for name in schema.allowed(parameter.constraint) if "(" not in name)


def builds(op_types):
    def register(builder):
        BUILDERS.update(dict.fromkeys(op_types.split(), builder))
        return builder

    return register
