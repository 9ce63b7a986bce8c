"""The arithmetic that gives a recording's sizes from those of a run's inputs, and the guards under which it holds.

A tape is flat integers, three for each instruction: its opcode and two operands. The result of an instruction is the
register of the same index. Operands are registers, except those of ARGUMENT and CONSTANT.
"""

import operator
import struct
from collections.abc import Callable, Sequence
from enum import IntEnum

import numpy as np

LARGEST = 1 << 62
"""A sum or a product of this magnitude fails like a guard, so that int64 arithmetic never wraps."""


class Opcode(IntEnum):
    ARGUMENT, CONSTANT = 0, 1
    ADD, SUBTRACT, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM = 2, 3, 4, 5, 6, 7
    """DIVIDE rounds down."""
    TO_REAL, FROM_REAL, REAL_ADD, REAL_SUBTRACT, REAL_MULTIPLY, REAL_DIVIDE, REAL_FLOOR, REAL_CEIL = range(8, 16)
    """A real is the bits of a float32, as an int32. FROM_REAL rounds towards zero."""
    EQUAL, DIFFERENT, LESS, AT_MOST = 16, 17, 18, 19
    """Guards. Their registers are not used."""


def as_real(bits: int) -> np.float32:
    return np.float32(struct.unpack("f", struct.pack("i", bits))[0])


def bits_of(real: float | np.floating) -> int:
    return int(np.float32(real).view(np.int32))


def _checked(function: Callable[[int, int], int]) -> Callable[[int, int], int]:
    def checked(a: int, b: int) -> int:
        if not -LARGEST < (result := function(a, b)) < LARGEST:
            raise OverflowError
        return result

    return checked


def _on_reals(function: Callable[..., np.floating]) -> Callable[[int, int], int]:
    @np.errstate(all="ignore")
    def on_bits(a: int, b: int) -> int:
        if not np.isfinite(result := function(as_real(a), as_real(b))):
            raise OverflowError
        return bits_of(result)

    return on_bits


MEANINGS: dict[int, Callable[[int, int], int]] = {
    Opcode.ADD: _checked(operator.add),
    Opcode.SUBTRACT: _checked(operator.sub),
    Opcode.MULTIPLY: _checked(operator.mul),
    Opcode.DIVIDE: operator.floordiv,
    Opcode.MINIMUM: min,
    Opcode.MAXIMUM: max,
    Opcode.TO_REAL: lambda a, _: bits_of(np.int64(a).astype(np.float32)),
    Opcode.FROM_REAL: _checked(lambda a, _: int(as_real(a))),
    Opcode.REAL_ADD: _on_reals(operator.add),
    Opcode.REAL_SUBTRACT: _on_reals(operator.sub),
    Opcode.REAL_MULTIPLY: _on_reals(operator.mul),
    Opcode.REAL_DIVIDE: _on_reals(operator.truediv),
    Opcode.REAL_FLOOR: _on_reals(lambda a, _: np.floor(a)),
    Opcode.REAL_CEIL: _on_reals(lambda a, _: np.ceil(a)),
    Opcode.EQUAL: operator.eq,
    Opcode.DIFFERENT: operator.ne,
    Opcode.LESS: operator.lt,
    Opcode.AT_MOST: operator.le,
}
"""Each raises ArithmeticError where it has no result."""


def evaluate(tape: Sequence[int], arguments: Sequence[int]) -> list[int] | None:
    """The registers, or None if a guard fails."""
    registers: list[int] = []
    words, constant, first_guard = iter(tape), int(Opcode.CONSTANT), int(Opcode.EQUAL)
    try:
        for opcode, a, b in zip(words, words, words):
            if opcode <= constant:
                result = a if opcode else arguments[a]
            elif not (result := MEANINGS[opcode](registers[a], registers[b])) and opcode >= first_guard:
                return None
            registers.append(result)
    except ArithmeticError:
        return None
    return registers
