"""The values of a formula, and pointwise functions as snippets of OpenCL C."""

import math
from typing import NamedTuple

import numpy as np

from opdock.toolkit.recording import Expression

_C_TYPES = {
    "float16": "half",
    "float32": "float",
    "float64": "double",
    "bool": "uchar",
    "int8": "char",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "uint8": "uchar",
    "uint16": "ushort",
    "uint32": "uint",
    "uint64": "ulong",
}
_BY_SIZE = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong", 16: "ulong2"}


def c_type(dtype: str) -> str:
    """A type that OpenCL lacks is only moved, as unsigned integers of its size."""
    return _C_TYPES.get(dtype) or _BY_SIZE[np.dtype(dtype).itemsize]


class Complaint(NamedTuple):
    op_type: str
    """Which of the fused nodes to blame. If it is empty, the first."""
    text: str
    sizes: tuple[int, ...] = ()
    """What the text is formatted with."""


class Block:
    """The statements of an epilogue. Each value is a vector of `lanes`, and a bool is a uchar of 0 or 1."""

    def __init__(self, lanes: int) -> None:
        self.lines: list[str] = []
        self.complaints: list[Complaint] = []
        self._suffix = str(lanes) if lanes > 1 else ""

    def vector(self, dtype: str) -> str:
        return c_type(dtype) + self._suffix

    def value(self, dtype: str, code: str, statements: str = "") -> "Term":
        name = f"v{len(self.lines)}"
        self.lines.append(f"{self.vector(dtype)} {name}; {{ {statements} {name} = {code}; }}")
        return Term(self, name, dtype)


class Term(Expression):
    """A float16 is held as the float32 of the same value."""

    def __init__(self, block: Block, name: str, dtype: str) -> None:
        self.block, self.name, self.dtype = block, name, dtype

    def __str__(self) -> str:
        return self.name

    def constant(self, number: float, dtype: str) -> "Term":
        return self.block.value(dtype, f"({self.block.vector(dtype)}){_literal(number, dtype)}")

    def astype(self, dtype: str) -> "Term":
        if dtype == "float16":
            statements = f"ushort bits[LANES]; VECTOR(vstore_half)({self}, 0, (half *)bits);"
            return self.block.value("float32", "VECTOR(vload_half)(0, (const half *)bits)", statements)
        return self if dtype == self.dtype else self.block.value(dtype, f"convert_{self.block.vector(dtype)}({self})")


class Snippet:
    """A pointwise function. Its `code` is any statements and then an expression.

    There, `T` is the vector type of the first operand, and each of `names` is an operand.
    A `test` gives bool. Where `refuses[0]` holds, the run fails for the reason `refuses[1]`.
    """

    def __init__(
        self, name: str, names: str, code: str, *, test: bool = False, refuses: tuple[str, str] | None = None
    ) -> None:
        self.__name__, self._names, self._test, self._refuses = name, names.split(), test, refuses
        statements, _, self._expression = code.rpartition(";")
        self._statements = f"{statements};"

    def __call__(self, *operands: Term) -> Term:
        block, dtype = operands[0].block, operands[0].dtype
        lines = [f"typedef {block.vector(dtype)} T;"]
        lines += (f"const {block.vector(term.dtype)} {name} = {term};" for name, term in zip(self._names, operands))
        if self._refuses:
            lines.append(f"REFUSE({self._refuses[0]}, {len(block.complaints)});")
            block.complaints.append(Complaint(self.__name__, self._refuses[1]))
        statements = " ".join((*lines, self._statements))
        if self._test:  # true is 1 in a scalar, and -1 in a vector
            truth = f"convert_{block.vector('bool')}({self._expression}) & ({block.vector('bool')})1"
            return block.value("bool", truth, statements)
        return block.value(dtype, self._expression, statements)


def _literal(number: float, dtype: str) -> str:
    """Only numbers get from a model into a program, and only through here."""
    value = float(number)
    text = "NAN" if math.isnan(value) else f"{'-' * (value < 0)}INFINITY" if math.isinf(value) else value.hex()
    if text.endswith(("N", "Y")) or dtype == "float64":
        return f"({c_type(dtype)})({text})"
    return f"({c_type(dtype)})({text}f)"
