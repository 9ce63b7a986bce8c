"""What can be compiled, and how it gets its arguments."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

from opdock_jit.codegen.arguments import Words, read
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.values import Expr


class Routine(ABC):
    """One native function. A subclass is a frozen dataclass whose fields are all that the code depends on."""

    parameter_count: ClassVar[int]
    needs_few_passes: ClassVar[bool] = False
    """Whether it runs as fast without most of LLVM's passes, which then compiles it in half the time.

    Measure before setting it: formulas and Winograd's transforms lose a tenth or more.
    """

    @abstractmethod
    def build(self, b: Builder) -> None: ...


A = TypeVar("A", bound=tuple[Any, ...])


class Launchable(Routine, Generic[A]):
    """A routine whose work is a range of independent items, which threads share out.

    It returns anything but 0 to report that its data was at fault.
    """

    parameter_count = 5
    name: ClassVar[str]
    arguments: ClassVar[type[Any]]
    """A NamedTuple with fields of the types in `arguments.py`."""

    @abstractmethod
    def item(self, b: Builder, a: A, item: Expr, scratch: Pointer) -> None:
        """Emit one item of work. `scratch` is the thread's own memory, of the size that the launch asked for."""

    def build(self, b: Builder) -> None:
        start, bases, begin, end, scratch = b.parameters
        arguments = read(self.arguments, Words(start, bases))
        for item in b.range(begin, end):
            self.item(b, arguments, item, Pointer.at(scratch, "float32"))
