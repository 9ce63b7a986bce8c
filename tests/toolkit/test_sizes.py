"""Sizes, their tape, and its two evaluators."""

import operator
import random
from array import array

import pytest

from opdock.toolkit._recording.sizes import Tape, combine
from opdock.toolkit._recording.tape import Opcode, evaluate
from opdock.toolkit.recording import Size, coincide, if_less, maximum, minimum, sample

ARITHMETIC = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, minimum, maximum),
    *(min, lambda a, b: if_less(a, b, a + 1, 2 * b), lambda a, b: a if coincide(a, b) else a - b + b),
    lambda a, b: combine(Opcode.FROM_REAL, combine(Opcode.REAL_FLOOR, _real(Opcode.REAL_DIVIDE, a, b))),
    lambda a, b: combine(Opcode.FROM_REAL, combine(Opcode.REAL_CEIL, _real(Opcode.REAL_MULTIPLY, a, b))),
]


def _real(opcode, *numbers):
    return combine(opcode, *(combine(Opcode.TO_REAL, number) for number in numbers))


def calculate(seed, arguments):
    draw, numbers = random.Random(seed), [*arguments, 1, 2, -3]
    for _ in range(8):
        numbers.append(draw.choice(ARITHMETIC)(draw.choice(numbers), draw.choice(numbers)))
    return numbers


def programs():
    """Each tape with its results, and other arguments to try it on."""
    for seed in range(400):
        draw, tape = random.Random(-seed), Tape()
        try:
            results = calculate(seed, [tape.argument(draw.randint(2, 9)) for _ in range(3)])
        except ArithmeticError:
            continue
        for _ in range(10):
            yield seed, tape, results, [draw.choice([draw.randint(-9, 30)] * 9 + [2**40]) for _ in range(3)]


def test_a_tape_gives_what_python_would_wherever_its_guards_hold():
    served = 0
    for seed, tape, results, arguments in programs():
        if (registers := evaluate(tape.words, arguments)) is not None and 0 not in registers and 2**40 not in arguments:
            served += 1
            assert [registers[each.register] if type(each) is Size else each for each in results] == calculate(
                seed, arguments
            )
    assert served > 100


def test_the_native_evaluator_agrees():
    pytest.importorskip("llvmlite")
    from opdock_jit.runtime.schedule import Fitting, Schedule
    from opdock_jit.runtime.services import Service, callable_service

    for _, tape, _, arguments in programs():
        count, start = len(tape.words) // 3, len(Schedule._fields)
        fitting = array("q", [*Fitting(count, 0, start, start + 3), *tape.words])
        words = array("q", [0] * start + arguments + [0] * count)
        fits = callable_service(Service.FIT)(fitting.buffer_info()[0], words.buffer_info()[0])
        expected = evaluate(tape.words, arguments)
        assert fits == (expected is not None)
        for opcode, got, wanted in zip(tape.words[::3], words[start + 3 :], expected or ()):
            assert opcode >= Opcode.EQUAL or got == wanted


def test_equal_expressions_need_no_guard():
    tape = Tape()
    a, b = tape.argument(5), tape.argument(7)
    assert (a + b) * 6 // 3 - b == 2 * a + b
    assert evaluate(tape.words, [100, 3]) is not None


def test_a_plain_integer_is_given_only_under_a_guard():
    tape = Tape()
    size = tape.argument(5)
    assert sample(size) == 5 and evaluate(tape.words, [6]) is not None
    assert len(range(size)) == 5 and evaluate(tape.words, [6]) is None
    with pytest.raises(TypeError):
        hash(size)
