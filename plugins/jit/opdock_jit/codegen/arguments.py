"""A routine's arguments, declared once as a NamedTuple with fields of the types here.

The tuple holds Python values when the routine is launched, and generated ones while it is built. In between it is int64
words, and each field's type has both the writer and the reader of its words.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeAlias, get_type_hints

from opdock.toolkit.recording import Tensor
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.values import Expr


class Words:
    """Reads a launch's words in order."""

    def __init__(self, start: Expr, bases: Expr) -> None:
        self.next, self.bases = Pointer.at(start, "int64"), Pointer.at(bases, "int64")

    def integer(self) -> Expr:
        word, self.next = self.next.load(), self.next + 1
        return word

    def address(self) -> Expr:
        """A tensor is two words: which of the run's base addresses it lies at, and how many bytes in."""
        return self.bases[self.integer()] + self.integer()


class Parameters(Words):
    """Reads those of a routine that another calls."""

    def __init__(self, parameters: Sequence[Expr]) -> None:
        self._parameters = iter(parameters)

    def integer(self) -> Expr:
        return next(self._parameters)

    address = integer


class Field(NamedTuple):
    write: Callable[[Any], Sequence[Any]]
    """Gives integers, and tensors and routines for their addresses."""
    read: Callable[[Words], Any]


class View(Pointer):
    """A tensor's first element, with its layout."""

    def __init__(self, start: Pointer, shape: list[Expr], strides: list[Expr]) -> None:
        super().__init__(start.b, start.ir, start.dtype)
        self.shape, self.strides = shape, strides


def integers(count: int) -> Field:
    def write(values: Sequence[int]) -> Sequence[int]:
        if len(values) != count:
            raise TypeError(f"expected {count} integers, but got {len(values)}")
        return values

    return Field(write, lambda words: [words.integer() for _ in range(count)])


def pointer(dtype: str) -> Field:
    return Field(lambda tensor: [tensor], lambda words: Pointer.at(words.address(), dtype))


def view(dtype: str, rank: int) -> Field:
    start, sizes = pointer(dtype), integers(rank)

    def write(tensor: Tensor) -> Sequence[Any]:
        return [*start.write(tensor), *sizes.write(tensor.shape), *sizes.write(tensor.strides)]

    return Field(write, lambda words: View(start.read(words), sizes.read(words), sizes.read(words)))


_WORD = Field(lambda value: [value], lambda words: words.integer())
_REAL = Field(
    lambda value: struct.unpack("q", struct.pack("d", value)),
    lambda words: words.integer().reinterpret("float64").astype("float32"),
)

Int: TypeAlias = Annotated[Any, _WORD]
Callee: TypeAlias = Annotated[Any, _WORD]
Real: TypeAlias = Annotated[Any, _REAL]
Pair: TypeAlias = Annotated[Any, integers(2)]
Triple: TypeAlias = Annotated[Any, integers(3)]
Floats: TypeAlias = Annotated[Any, pointer("float32")]
Offsets: TypeAlias = Annotated[Any, pointer("int64")]
Bytes: TypeAlias = Annotated[Any, pointer("uint8")]
Floats4D: TypeAlias = Annotated[Any, view("float32", 4)]


def write(arguments: tuple[Any, ...]) -> Iterator[Any]:
    return (word for field, value in zip(_fields(type(arguments)), arguments) for word in field.write(value))


def read(kind: Any, words: Words) -> Any:
    return kind(*(field.read(words) for field in _fields(kind)))


@cache
def _fields(kind: Any) -> list[Field]:
    return [hint.__metadata__[0] for hint in get_type_hints(kind, include_extras=True).values()]
