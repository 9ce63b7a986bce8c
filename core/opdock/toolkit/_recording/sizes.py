"""Sizes that stand for those of any run.

A `Size` has the value of the run that is being recorded, and a register on a tape. Arithmetic extends the tape.
Whatever else is asked of it is answered from that value, under a guard that keeps the answer true.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opdock.toolkit._recording import polynomials
from opdock.toolkit._recording.polynomials import Polynomial
from opdock.toolkit._recording.tape import MEANINGS, Opcode

_MOST_TERMS = 32
_ON_POLYNOMIALS: dict[Opcode, Callable[[Polynomial, Polynomial], Polynomial | None]] = {
    Opcode.ADD: polynomials.add,
    Opcode.SUBTRACT: lambda a, b: polynomials.add(a, b, -1),
    Opcode.MULTIPLY: polynomials.multiply,
    Opcode.DIVIDE: polynomials.divide,
}


class Tape:
    """A tape while it is written. Nothing goes on it twice."""

    def __init__(self) -> None:
        self.words: list[int] = []
        self.cause: Any = None
        """What is being recorded now."""
        self.fixed: list[tuple[Size, Any]] = []
        """The sizes that a guard holds to one value, each with its cause."""
        self.argument_count = 0
        self._known: dict[Any, Any] = {}

    def argument(self, value: int) -> Size:
        """The next one."""
        index, self.argument_count = self.argument_count, self.argument_count + 1
        register = self._append(Opcode.ARGUMENT, index, 0)
        return Size(self, register, value, {(register,): 1}, 1 << index)

    def register(self, size: Size | int) -> int:
        if type(size) is Size:
            return size.register
        if size not in self._known:  # no register is as large as the limits of int64, so they can stand for more
            self._known[size] = self._append(Opcode.CONSTANT, max(-(2**63), min(int(size), 2**63 - 1)), 0)
        return self._known[size]

    def apply(self, opcode: Opcode, a: Size | int, b: Size | int) -> Any:
        key = opcode, (a.register,) if type(a) is Size else a, (b.register,) if type(b) is Size else b
        if (result := self._known.get(key)) is None:
            result = self._known[key] = self._result(opcode, a, b)
        return result

    def _result(self, opcode: Opcode, a: Size | int, b: Size | int) -> Size | int:
        if opcode >= Opcode.EQUAL:
            return self._guard(opcode, a, b)
        if opcode == Opcode.DIVIDE and not b:
            raise ZeroDivisionError("a size is divided by zero")
        try:
            value = MEANINGS[opcode](sample(a), sample(b))
        except OverflowError:
            if opcode not in _ON_POLYNOMIALS:
                raise
            return _ON_INTEGERS[opcode](int(a), int(b))
        terms = _ON_POLYNOMIALS[opcode](_terms(a), _terms(b)) if opcode in _ON_POLYNOMIALS else None
        if terms is not None and not any(terms):
            return value
        name = None if terms is None or len(terms) > _MOST_TERMS else frozenset(terms.items())
        if name is not None and (same := self._known.get(name)) is not None:
            return same
        register = self._append(opcode, self.register(a), self.register(b))
        sources = getattr(a, "sources", 0) | getattr(b, "sources", 0)
        return Size(self, register, value, {(register,): 1} if name is None or terms is None else terms, sources)

    def _guard(self, opcode: Opcode, a: Size | int, b: Size | int) -> bool:
        """Whether the comparison holds. The tape gets it, or else its opposite."""
        holds = bool(MEANINGS[opcode](sample(a), sample(b)))
        if any(polynomials.add(_terms(a), _terms(b), -1)):
            opcode, a, b = (opcode, a, b) if holds else (_OPPOSITES[opcode], b, a)
            self._append(opcode, self.register(a), self.register(b))
            if opcode == Opcode.EQUAL and type(a) is Size and type(b) is not Size:
                self.fixed.append((a, self.cause))
        return holds

    def _append(self, opcode: Opcode, a: int, b: int) -> int:
        self.words += int(opcode), a, b
        return len(self.words) // 3 - 1


_OPPOSITES = {Opcode.EQUAL: Opcode.DIFFERENT, Opcode.LESS: Opcode.AT_MOST}
_ON_INTEGERS = {Opcode.ADD: operator.add, Opcode.SUBTRACT: operator.sub, Opcode.MULTIPLY: operator.mul}


def _terms(size: Size | int) -> Polynomial:
    return size.terms if type(size) is Size else polynomials.constant(int(size))


def _operation(opcode: Opcode, plain: Callable[[Any, Any], Any], swaps: bool = False, negates: bool = False) -> Any:
    """`plain` is for an operand that is no integer."""

    def method(self: Size, other: Any) -> Any:
        if type(other) is not int and type(other) is not Size:
            if not isinstance(other, int | np.integer):
                return plain(int(self), other) if isinstance(other, float | np.ndarray | np.number) else NotImplemented
            other = int(other)
        result = self.tape.apply(opcode, other, self) if swaps else self.tape.apply(opcode, self, other)
        return not result if negates else result

    return method


class Size:
    """An integer of a shape, a stride or a launch. It is no `int`, which NumPy and ctypes would read with no guard."""

    __slots__ = ("register", "sources", "tape", "terms", "value")
    __hash__ = None  # type: ignore[assignment]  # a cache that it keyed would outlive its tape

    def __init__(self, tape: Tape, register: int, value: int, terms: Polynomial, sources: int) -> None:
        self.tape, self.register, self.value, self.terms = tape, register, value, terms
        self.sources = sources
        """A bit for each argument that it follows from."""
        tape._known[frozenset(terms.items())] = self

    __add__ = __radd__ = _operation(Opcode.ADD, operator.add)
    __mul__ = __rmul__ = _operation(Opcode.MULTIPLY, operator.mul)
    __sub__ = _operation(Opcode.SUBTRACT, operator.sub)
    __rsub__ = _operation(Opcode.SUBTRACT, lambda a, b: b - a, swaps=True)
    __floordiv__ = _operation(Opcode.DIVIDE, operator.floordiv)
    __rfloordiv__ = _operation(Opcode.DIVIDE, lambda a, b: b // a, swaps=True)
    __eq__ = _operation(Opcode.EQUAL, operator.eq)
    __ne__ = _operation(Opcode.EQUAL, operator.ne, negates=True)
    __lt__ = _operation(Opcode.LESS, operator.lt)
    __gt__ = _operation(Opcode.LESS, operator.gt, swaps=True)
    __le__ = _operation(Opcode.LESS, operator.le, swaps=True, negates=True)
    __ge__ = _operation(Opcode.LESS, operator.ge, negates=True)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __truediv__(self, other: Any) -> float:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> float:
        return other / int(self)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """Code that needs a plain integer gets one, and the recording then serves only this value."""
        self.tape.apply(Opcode.EQUAL, self, self.value)
        return self.value

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(int(self), dtype)

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, form: str) -> str:
        return format(self.value, form)


Integer: TypeAlias = Any
"""An int or a Size. In other annotations `int` stands for both, as a Size can be used wherever an int can."""


def sample(size: Any) -> int:
    """The value in the run that is being recorded, with no guard. It may decide only what is right for any value."""
    return size.value if type(size) is Size else size


def saved_sizes(items: Iterable[Any]) -> list[Any]:
    """As plain data, for `restored_sizes`."""
    return [[item.register] if type(item) is Size else item for item in items]


def restored_sizes(items: Iterable[Any]) -> tuple[Any, ...]:
    """They are good only for handing to a run's `Sizes`."""
    return tuple([_in_register(*item) if type(item) is list else item for item in items])


def _in_register(register: int) -> Size:
    size = Size.__new__(Size)
    size.register = register
    return size


def combine(opcode: Opcode, a: Integer, b: Integer = 0) -> Integer:
    tape = a.tape if type(a) is Size else b.tape if type(b) is Size else None
    return MEANINGS[opcode](a, b) if tape is None else tape.apply(opcode, a, b)


def minimum(a: Integer, b: Integer) -> Integer:
    """Unlike `min`, it needs no guard."""
    return a if a is b else combine(Opcode.MINIMUM, a, b)


def maximum(a: Integer, b: Integer) -> Integer:
    return a if a is b else combine(Opcode.MAXIMUM, a, b)


def if_less(a: Integer, b: Integer, then: Integer, otherwise: Integer) -> Integer:
    """`then if a < b else otherwise`, with no guard."""
    return otherwise + (then - otherwise) * minimum(maximum(b - a, 0), 1)


def ceil_div(dividend: Integer, divisor: Integer) -> Integer:
    """The divisor is positive."""
    return (dividend + (divisor - 1)) // divisor


def round_up(number: Integer, multiple: Integer) -> Integer:
    return ceil_div(number, multiple) * multiple


def coincide(a: Integer, b: Integer) -> bool:
    """`a == b`, for choosing a short cut. False has no guard, so the long way must be right for equal sizes too."""
    return a is b or (sample(a) == sample(b) and a == b)


def all_coincide(one: Sequence[Integer], other: Sequence[Integer]) -> bool:
    return len(one) == len(other) and all(sample(a) == sample(b) for a, b in zip(one, other)) and [*one] == [*other]


def are_known(sizes: Iterable[Integer]) -> bool:
    """Whether they are the same in every run that the recording serves."""
    return Size not in map(type, sizes)
