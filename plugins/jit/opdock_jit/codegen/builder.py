"""Structured control flow over llvmlite's IR, so that a routine reads like its algorithm."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any, Protocol

from llvmlite import ir

from opdock_jit.codegen.memory import POINTER, Pointer, Variable
from opdock_jit.codegen.target import Target
from opdock_jit.codegen.values import I64, Expr, llvm_type


class Case(Protocol):
    def __call__(self, condition: Expr | None = None) -> AbstractContextManager[None]: ...


class Builder:
    """Builds one function, whose parameters and result are int64."""

    def __init__(self, name: str, parameter_count: int, target: Target) -> None:
        self.target = target
        self.module = ir.Module()
        self.module.triple = target.triple
        self._function = ir.Function(self.module, ir.FunctionType(I64, [I64] * parameter_count), name)
        self._function.attributes.add("nounwind")
        self._entry = ir.IRBuilder(self._function.append_basic_block())
        self.ir = ir.IRBuilder(self._function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.ir.block))
        self.parameters = [Expr(self, argument, "int64") for argument in self._function.args]

    def constant(self, number: float, dtype: str, lanes: int = 1) -> Expr:
        value = float(number) if dtype.startswith("float") else int(number)
        return Expr(self, _uniform(value, math.copysign(1, value), dtype, lanes), dtype, lanes)

    def integer(self, value: Expr | int) -> Expr:
        return value if isinstance(value, Expr) else self.constant(value, "int64")

    def vector(self, numbers: Sequence[float], dtype: str) -> Expr:
        return Expr(self, ir.Constant(llvm_type(dtype, len(numbers)), list(numbers)), dtype, len(numbers))

    def lane_numbers(self, lanes: int) -> Expr:
        return self.vector(range(lanes), "int32")

    def variable(self, initial: Expr | int) -> Variable:
        return Variable(self.integer(initial))

    def zeros(self, lanes: int, dtype: str = "float32") -> Variable:
        return Variable(self.constant(0, dtype, lanes))

    def allocate(self, kind: Any) -> Any:
        slot = self._entry.alloca(kind)
        slot.type = POINTER
        return slot

    def array(self, dtype: str, count: int) -> Pointer:
        """Memory on the stack. Keep it well under a page, which some systems would have to probe."""
        return Pointer(
            self, self.allocate(ir.ArrayType(llvm_type("uint8" if dtype == "bool" else dtype), count)), dtype
        )

    def external(self, name: str, result: Any, arguments: Sequence[Any]) -> Any:
        """Call an intrinsic, in llvmlite's own terms."""
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.ir.call(self.module.globals.get(name) or ir.Function(self.module, signature, name), arguments)

    def call(self, address: Expr, *arguments: Expr | Pointer | int) -> Expr:
        """Call another routine."""
        words = [(item.address if isinstance(item, Pointer) else self.integer(item)).ir for item in arguments]
        function = self.ir.inttoptr(address.ir, ir.FunctionType(I64, [I64] * len(words)).as_pointer())
        return Expr(self, self.ir.call(function, words), "int64")

    def leave(self, result: Expr | int = 0) -> None:
        self.ir.ret(self.integer(result).ir)
        self.ir.position_at_end(self._function.append_basic_block())

    def range(self, *bounds: Expr | int) -> Iterator[Expr]:
        """A loop in the generated code, with Python's arguments. The Python loop's body runs once."""
        start, stop, step = (*bounds, 1)[:3] if len(bounds) > 1 else (0, bounds[0], 1)
        counter = self.variable(start)
        with self.repeat_while(lambda: counter.value < stop):
            index = counter.value
            yield index
            counter.value = index + step

    @contextmanager
    def repeat_while(self, condition: Callable[[], Expr]) -> Iterator[None]:
        head, body, after = (self._function.append_basic_block() for _ in range(3))
        self.ir.branch(head)
        self.ir.position_at_end(head)
        self.ir.cbranch(condition().ir, body, after)
        self.ir.position_at_end(body)
        yield
        self.ir.branch(head)
        self.ir.position_at_end(after)

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.cases() as case, case(condition):
            yield

    @contextmanager
    def cases(self) -> Iterator[Case]:
        """An if, elif and else: `with case(condition)` for each, and `with case()` for the last."""
        after = self._function.append_basic_block()

        @contextmanager
        def case(condition: Expr | None = None) -> Iterator[None]:
            body, rest = self._function.append_basic_block(), self._function.append_basic_block()
            if condition is None:
                self.ir.branch(body)
            else:
                self.ir.cbranch(condition.ir, body, rest)
            self.ir.position_at_end(body)
            yield
            self.ir.branch(after)
            self.ir.position_at_end(rest)

        yield case
        self.ir.branch(after)
        self.ir.position_at_end(after)


@lru_cache(1024)
def _uniform(value: float, sign: float, dtype: str, lanes: int) -> Any:
    """Shared, since llvmlite is slow to spell out a vector. The sign keeps -0.0 apart from 0.0."""
    return ir.Constant(llvm_type(dtype, lanes), value if lanes == 1 else [value] * lanes)


def unravel(index: Expr, sizes: Sequence[Expr]) -> list[Expr]:
    """Coordinates from a flat index. The first has no size, and takes what is left."""
    coordinates = []
    for size in reversed(sizes):
        index, coordinate = index // size, index % size
        coordinates.append(coordinate)
    return [index, *reversed(coordinates)]


def dot(coordinates: Sequence[Expr], strides: Sequence[Expr]) -> Expr:
    """The offset of an element. Strides beyond the coordinates are left out."""
    first, *others = (coordinate * stride for coordinate, stride in zip(coordinates, strides))
    return sum(others, first)


def across_lanes(vector: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    """Combine all lanes of a vector into a scalar."""
    while vector.lanes > 2:
        half = vector.lanes // 2
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return combine(vector.lane(0), vector.lane(1))
