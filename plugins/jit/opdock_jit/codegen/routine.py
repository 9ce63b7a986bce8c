"""What can be compiled, and how it gets its arguments."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Generic, TypeAlias, TypeVar, get_type_hints

from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.values import Expr


class Routine(ABC):
    """One native function. A subclass is a frozen dataclass whose fields are all that the code depends on."""

    parameter_count: ClassVar[int]

    @abstractmethod
    def build(self, b: Builder) -> None: ...


class Words:
    """Reads, in order, the int64 words that a launch's arguments were flattened to."""

    def __init__(self, start: Expr, bases: Expr) -> None:
        self.next, self.bases = Pointer.at(start, "int64"), Pointer.at(bases, "int64")

    def integer(self) -> Expr:
        word, self.next = self.next.load(), self.next + 1
        return word

    def integers(self, count: int) -> list[Expr]:
        return [self.integer() for _ in range(count)]

    def real(self) -> Expr:
        return self.integer().reinterpret("float64").to("float32")

    def pointer(self, dtype: str) -> Pointer:
        """A tensor is two words: which of the run's base addresses it lies at, and how many bytes in."""
        return Pointer.at(self.bases[self.integer()] + self.integer(), dtype)


# The fields of a kernel's NamedTuple of arguments. They hold Python values when it is launched,
# and generated ones while it is built.
Int: TypeAlias = Annotated[Any, Words.integer]
Real: TypeAlias = Annotated[Any, Words.real]
Callee: TypeAlias = Annotated[Any, Words.integer]
Pair: TypeAlias = Annotated[Any, lambda words: words.integers(2)]
Triple: TypeAlias = Annotated[Any, lambda words: words.integers(3)]
Quad: TypeAlias = Annotated[Any, lambda words: words.integers(4)]
Floats: TypeAlias = Annotated[Any, lambda words: words.pointer("float32")]
Offsets: TypeAlias = Annotated[Any, lambda words: words.pointer("int64")]
Bytes: TypeAlias = Annotated[Any, lambda words: words.pointer("uint8")]
Rest: TypeAlias = Annotated[Any, lambda words: words]
"""The last field: any number of words, for the kernel to read itself."""

A = TypeVar("A", bound=tuple[Any, ...])


class Launchable(Routine, Generic[A]):
    """A routine whose work is a range of independent items, which threads share out.

    It returns anything but 0 to report that its data was at fault.
    """

    parameter_count = 5
    name: ClassVar[str]
    arguments: ClassVar[Callable[..., Any]]

    @abstractmethod
    def item(self, b: Builder, a: A, item: Expr, scratch: Pointer) -> None:
        """Emit one item of work. `scratch` is the thread's own memory, of the size that the launch asked for."""

    def build(self, b: Builder) -> None:
        start, bases, begin, end, scratch = b.parameters
        words, kind = Words(start, bases), type(self).arguments
        arguments = kind(*(hint.__metadata__[0](words) for hint in get_type_hints(kind, include_extras=True).values()))
        for item in b.range(begin, end):
            self.item(b, arguments, item, Pointer.at(scratch, "float32"))
