"""The native routine that evaluates a recording's tape, and writes the sizes into a copy of its schedule."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from opdock.toolkit.recording import Opcode
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.memory import Pointer, Variable
from opdock_jit.codegen.routine import Routine
from opdock_jit.codegen.values import Expr
from opdock_jit.runtime.schedule import Entry, Fitting, Schedule, entry_at, fields_at

_LARGEST = 1.5 * 2**62
"""Overflow is found by doing the same in float64, whose rounding must not refuse what the recorder allowed."""
_MOST_CYCLES = 1 << 60

_ARITHMETIC: dict[Opcode, Callable[[Expr, Expr], Expr]] = {
    Opcode.ADD: operator.add,
    Opcode.SUBTRACT: operator.sub,
    Opcode.MULTIPLY: operator.mul,
}
_GUARDS: dict[Opcode, Callable[[Expr, Expr], Expr]] = {
    Opcode.EQUAL: Expr.equals,
    Opcode.DIFFERENT: Expr.differs,
    Opcode.LESS: operator.lt,
    Opcode.AT_MOST: operator.le,
}
_ON_REALS: dict[Opcode, Callable[[Expr, Expr], Expr]] = {
    Opcode.REAL_ADD: operator.add,
    Opcode.REAL_SUBTRACT: operator.sub,
    Opcode.REAL_MULTIPLY: operator.mul,
    Opcode.REAL_DIVIDE: operator.truediv,
    Opcode.REAL_FLOOR: lambda x, _: x.intrinsic("floor"),
    Opcode.REAL_CEIL: lambda x, _: x.intrinsic("ceil"),
}


@dataclass(frozen=True)
class Fit(Routine):
    """Takes a fitting and a schedule. It returns 0 if a guard fails, and then the schedule is not fit to replay."""

    parameter_count = 2
    needs_few_passes = True

    def build(self, b: Builder) -> None:
        start, words = (Pointer.at(address, "int64") for address in b.parameters)
        fitting, tape = fields_at(Fitting, start), start + len(Fitting._fields)
        registers, patches = words + fitting.registers, tape + 3 * fitting.instructions
        for index in b.range(fitting.instructions):
            opcode, first, second = (tape[3 * index + part] for part in range(3))
            result = b.variable(first)
            with b.cases() as case:
                with case(opcode.equals(Opcode.ARGUMENT)):
                    result.value = words[fitting.arguments + first]
                with case(opcode.differs(Opcode.CONSTANT)):
                    _execute(b, opcode, registers[first], registers[second], result)
            registers[index] = result.value
        for index in b.range(0, 3 * fitting.patches, 3):
            words[patches[index]] = registers[patches[index + 1]] + patches[index + 2]
        total = b.variable(0)
        for index in b.range(fields_at(Schedule, words).entries):
            total.value = (total.value + fields_at(Entry, entry_at(words, index)).cycles).at_most(_MOST_CYCLES)
        words[Schedule._fields.index("cycles")] = total.value
        b.leave(1)


def _execute(b: Builder, opcode: Expr, x: Expr, y: Expr, result: Variable) -> None:
    holds = b.variable(b.constant(1, "bool"))
    with b.cases() as case:
        with case(opcode <= Opcode.MULTIPLY):
            result.value = _chosen(_ARITHMETIC, opcode, x, y)
            holds.value = abs(_chosen(_ARITHMETIC, opcode, x.astype("float64"), y.astype("float64"))) < _LARGEST
        with case(opcode.equals(Opcode.DIVIDE)):
            quotient = x.quotient(y)
            result.value = quotient - ((quotient * y).differs(x) & ((x ^ y) < 0)).astype("int64")
            holds.value = y.differs(0)
        with case(opcode <= Opcode.MAXIMUM):
            result.value = opcode.equals(Opcode.MINIMUM).select(x.at_most(y), x.at_least(y))
        with case(opcode >= Opcode.EQUAL):
            holds.value = _chosen(_GUARDS, opcode, x, y)
        with case(opcode.equals(Opcode.FROM_REAL)):
            holds.value = abs(_real(x)) < _LARGEST
            result.value = holds.value.select(_real(x), 0).astype("int64")
        with case():
            real = _chosen(_ON_REALS, opcode, _real(x), _real(y))
            real = opcode.equals(Opcode.TO_REAL).select(x.astype("float32"), real)
            result.value, holds.value = real.reinterpret("int32").astype("int64"), (real - real).equals(0)
    with b.when(~holds.value):
        b.leave(0)


def _chosen(table: dict[Opcode, Callable[[Expr, Expr], Expr]], opcode: Expr, x: Expr, y: Expr) -> Expr:
    """All are computed, which costs less than a branch that cannot be predicted."""
    (_, first), *others = table.items()
    result = first(x, y)
    for each, function in others:
        result = opcode.equals(each).select(function(x, y), result)
    return result


def _real(bits: Expr) -> Expr:
    return bits.astype("int32").reinterpret("float32")
