"""The native loops that replay launches and share them among threads.

A schedule is int64 words: the fields of `Schedule`, and then those of an `Entry` for each launch. A run's
arena starts with its base addresses. The board is where a run posts a launch for the workers: each thread
claims items from its own share first, and then from the others', so nobody waits for a thread that is late.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from llvmlite import ir

from opdock.toolkit.recording import Buffer
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Routine
from opdock_jit.codegen.values import I32, Expr


class Schedule(NamedTuple):
    arrays: Any
    threads: Any
    scratch_offset: Any
    scratch_bytes: Any
    entries: Any


class Entry(NamedTuple):
    function: Any
    arguments: Any
    begin: Any
    end: Any
    grain: Any
    """The items that a thread claims at a time."""
    label: Any
    """What the replay returns if this launch reports a fault. It is positive."""


CANCELLED = -1

# The board's words. Those that different threads write are on cache lines of their own.
_LINE = 16
POSTED, ENTRY, SCHEDULE, ARENA, CANCEL, RUNNING, SERIAL, YIELD, TAKEN = range(9)
BUSY, FAULT, CURSORS = _LINE, 2 * _LINE, 3 * _LINE
MOST_THREADS = 512
BOARD_WORDS = CURSORS + MOST_THREADS * _LINE

_SPINS_BEFORE_SLEEP = 40_000
_SPINS_BEFORE_YIELD = 256

_TUPLE_ITEMS, _ARRAY_DATA = tuple.__basicsize__, object.__basicsize__
"""Where CPython keeps a tuple's items, and NumPy an array's address. Both are fixed by their C interfaces."""


def _read(kind: Any, words: Pointer) -> Any:
    return kind(*(words[index] for index in range(len(kind._fields))))


@dataclass(frozen=True)
class Replay(Routine):
    """Runs a schedule over a tuple of NumPy arrays.

    With no board, or while another run has it, it runs on the caller's thread alone. The board is taken and given
    back in here, where Ctrl-C cannot come between the two.
    """

    parameter_count = 5

    def build(self, b: Builder) -> None:
        schedule_address, arena, arrays, cancel, board_address = b.parameters
        words, bases, board = (Pointer.at(address, "int64") for address in (schedule_address, arena, board_address))
        schedule = _read(Schedule, words)
        bases[Buffer.CONSTANT], bases[Buffer.TEMPORARY] = 0, arena
        for index in b.range(schedule.arrays):
            array = Pointer.at(arrays + _TUPLE_ITEMS, "int64")[index]
            bases[index + Buffer.FIRST_INPUT] = Pointer.at(array + _ARRAY_DATA, "int64")[0]
        taken = b.variable(1)
        with b.when(board_address.differs(0)):
            taken.value = (board + TAKEN).atomic("xchg", 1)
        shared = taken.value.equals(0)
        with b.when(shared):
            board[SCHEDULE], board[ARENA], board[CANCEL] = schedule_address, arena, cancel
            (board + RUNNING).atomic("xchg", schedule.threads)
        status, played = b.variable(0), b.variable(0)
        with b.repeat_while(lambda: (played.value < schedule.entries) & status.value.equals(0)):
            position = words + (played.value * len(Entry._fields) + len(Schedule._fields))
            entry, fault = _read(Entry, position), b.variable(0)
            with b.cases() as case:
                with case(shared & (entry.end - entry.begin > entry.grain)):
                    fault.value = _share(b, board, position, schedule.threads)
                with case():
                    scratch = arena + schedule.scratch_offset
                    fault.value = b.call(entry.function, entry.arguments, arena, entry.begin, entry.end, scratch)
            cancelled = _is_cancelled(cancel) | fault.value.equals(CANCELLED)
            status.value = cancelled.select(CANCELLED, fault.value.differs(0).select(entry.label, 0))
            played.value += 1
        with b.when(shared):
            (board + RUNNING).atomic("xchg", 0)
            (board + TAKEN).atomic("xchg", 0)
        b.leave(status.value)


@dataclass(frozen=True)
class Serve(Routine):
    """A worker's loop. It returns once no run has needed this thread for a while."""

    parameter_count = 2

    def build(self, b: Builder) -> None:
        board, thread = Pointer.at(b.parameters[0], "int64"), b.parameters[1]
        served, idle, spins = b.variable(0), b.variable(0), b.variable(0)
        with b.repeat_while(lambda: idle.value < _SPINS_BEFORE_SLEEP):
            posted, wanted = (board + POSTED).atomic_load(), thread < (board + RUNNING).atomic_load()
            idle.value = wanted.select(0, idle.value + 1)
            with b.cases() as case:
                with case(wanted & posted.differs(0) & posted.differs(served.value)):
                    (board + BUSY).atomic("add", 1)
                    with b.when((board + POSTED).atomic_load().equals(posted)):  # else it closed meanwhile
                        _work(b, board, thread)
                    (board + BUSY).atomic("add", -1)
                    served.value, spins.value = posted, 0
                with case():
                    _relax(b, board, spins.value)
                    spins.value += 1


def _share(b: Builder, board: Pointer, position: Pointer, threads: Expr) -> Expr:
    """Post a launch, take part in it, and wait for those who joined. Returns its fault."""
    entry = _read(Entry, position)
    for thread in b.range(threads):
        board[thread * _LINE + CURSORS] = _share_start(entry, thread, threads)
    board[ENTRY], board[FAULT], board[SERIAL] = position.address, 0, board[SERIAL] + 1
    (board + POSTED).atomic("xchg", board[SERIAL])
    _work(b, board, b.integer(0))
    (board + POSTED).atomic("xchg", 0)
    _wait_while(b, board, lambda: (board + BUSY).atomic_load().differs(0))
    return (board + FAULT).atomic_load()


def _share_start(entry: Entry, thread: Expr, threads: Expr) -> Expr:
    return entry.begin + (entry.end - entry.begin) * thread // threads


def _work(b: Builder, board: Pointer, thread: Expr) -> None:
    schedule, entry = (
        _read(Schedule, Pointer.at(board[SCHEDULE], "int64")),
        _read(Entry, Pointer.at(board[ENTRY], "int64")),
    )
    arena, cancel = board[ARENA], board[CANCEL]
    scratch = arena + schedule.scratch_offset + thread * schedule.scratch_bytes
    for turn in b.range((thread < schedule.threads).select(schedule.threads, 0)):
        owner = (thread + turn) % schedule.threads
        cursor, end = board + (owner * _LINE + CURSORS), _share_start(entry, owner + 1, schedule.threads)
        begin = b.variable(cursor.atomic("add", entry.grain))
        with b.repeat_while(lambda begin=begin, end=end: (begin.value < end) & ~_is_cancelled(cancel)):  # type: ignore[misc]
            stop = (begin.value + entry.grain).at_most(end)
            with b.when(b.call(entry.function, entry.arguments, arena, begin.value, stop, scratch).differs(0)):
                (board + FAULT).atomic("xchg", 1)
            begin.value = cursor.atomic("add", entry.grain)
        with b.when(begin.value < end):  # items were skipped, and the flag may be cleared before the run looks at it
            (board + FAULT).atomic("xchg", CANCELLED)


def _is_cancelled(flag: Expr) -> Expr:
    return Pointer.at(flag, "int32").volatile_load().differs(0)


def _wait_while(b: Builder, board: Pointer, condition: Callable[[], Expr]) -> None:
    spins = b.variable(0)
    with b.repeat_while(condition):
        _relax(b, board, spins.value)
        spins.value += 1


def _relax(b: Builder, board: Pointer, spins: Expr) -> None:
    """Pause, and now and then offer the core, in case the thread that is waited for has none."""
    if b.target.is_x86:
        b.external("llvm.x86.sse2.pause", ir.VoidType(), [])
    elif b.target.triple.startswith(("aarch64", "arm64")):
        b.external("llvm.aarch64.isb", ir.VoidType(), [I32(15)])
    with b.when(((spins + 1) % _SPINS_BEFORE_YIELD).equals(0)):
        b.call(board[YIELD])
