"""The native loops that replay launches and share them among threads."""

from dataclasses import dataclass

from llvmlite import ir

from opdock.toolkit.recording import Buffer, ceil_div
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Routine
from opdock_jit.codegen.values import I32, Expr
from opdock_jit.runtime.board import (
    ARENA,
    BUSY,
    CANCEL,
    CURSORS,
    FAULT,
    LINE,
    POSTED,
    RUNNING,
    SERIAL,
    TAKEN,
    WORK,
    YIELD,
    Work,
)
from opdock_jit.runtime.schedule import (
    BASES,
    CANCELLED,
    CYCLES_PER_CALL,
    DONE,
    FAULTY,
    NEXT_ENTRY,
    NEXT_ITEM,
    PAUSED,
    START,
    STEP,
    Entry,
    Schedule,
    entry_at,
    fields_at,
)

_CYCLES_PER_CLAIM = 6_000
_CYCLES_WORTH_SHARING = 12_000

_SPINS_BEFORE_SLEEP = 40_000
_SPINS_BEFORE_YIELD = 256
_MOST_PREFETCHED = 256 << 10
"""Bytes for each thread, which any second-level cache holds."""
_PREFETCHED_PER_SPIN = 256

_TUPLE_ITEMS, _ARRAY_DATA = tuple.__basicsize__, object.__basicsize__
"""Where CPython keeps a tuple's items, and NumPy an array's address. Both are fixed by their C interfaces."""


def address_of_array(arrays: Expr, index: Expr) -> Expr:
    """`arrays` is the `id` of a tuple of NumPy arrays."""
    return Pointer.at(Pointer.at(arrays + _TUPLE_ITEMS, "int64")[index] + _ARRAY_DATA, "int64")[0]


@dataclass(frozen=True)
class Replay(Routine):
    """Runs a schedule over a tuple of NumPy arrays, or with none over the addresses that the arena holds.

    With no board, or while another run has it, it runs on the caller's thread alone. The board is taken and given
    back in here, where Ctrl-C cannot come between the two.
    """

    parameter_count = 6
    needs_few_passes = True

    def build(self, b: Builder) -> None:
        schedule_address, arena, arrays, cancel, board_address, how = b.parameters
        words, state, board = (Pointer.at(address, "int64") for address in (schedule_address, arena, board_address))
        schedule, bases = fields_at(Schedule, words), state + BASES
        bases[Buffer.CONSTANT], bases[Buffer.TEMPORARY] = 0, arena
        for index in b.range(arrays.differs(0).select(schedule.arrays, 0)):
            bases[index + Buffer.FIRST_INPUT] = address_of_array(arrays, index)
        taken = b.variable(1)
        with b.when(board_address.differs(0)):
            taken.value = (board + TAKEN).atomic("xchg", 1)
        shared = taken.value.equals(0)
        with b.when(shared):
            board[ARENA], board[CANCEL] = arena, cancel
            (board + RUNNING).atomic("xchg", schedule.threads)
        position, item = (b.variable(how.equals(START).select(0, state[at])) for at in (NEXT_ENTRY, NEXT_ITEM))
        status, budget = b.variable(DONE), b.variable(how.equals(STEP).select(0, schedule.threads * CYCLES_PER_CALL))
        with b.repeat_while(lambda: (position.value < schedule.entries) & status.value.equals(DONE)):
            entry, fault = fields_at(Entry, entry_at(words, position.value)), b.variable(0)
            work = _next_work(b, words, position.value, how.equals(STEP).select(0, entry.followers), item.value)
            with b.cases() as case:
                with case(shared & (work.end - work.begin > work.grain)):
                    fault.value = _share(b, board, work, schedule.threads)
                with case(work.begin < work.end):
                    fault.value = _perform(b, work, arena, work.begin, work.end, arena + schedule.scratch_offset)
            budget.value -= work.cycles + 1
            with b.cases() as case:
                with case(_is_cancelled(cancel) | fault.value.equals(CANCELLED)):
                    status.value = CANCELLED
                with case(fault.value.differs(0) & entry.skip.equals(0)):
                    status.value = FAULTY
                with case(work.end < work.items):
                    item.value, status.value = work.end, PAUSED
                with case():
                    item.value = 0
                    position.value += fault.value.differs(0).select(entry.skip, work.followers) + 1
                    status.value = ((budget.value < 0) & (position.value < schedule.entries)).select(PAUSED, DONE)
        state[NEXT_ENTRY], state[NEXT_ITEM] = position.value, item.value
        with b.when(shared):
            (board + RUNNING).atomic("xchg", 0)
            (board + TAKEN).atomic("xchg", 0)
        b.leave(status.value)


def _next_work(b: Builder, schedule: Pointer, position: Expr, followers: Expr, begin: Expr) -> Work:
    most_items, all_cycles, threads = b.variable(0), b.variable(0), fields_at(Schedule, schedule).threads
    for index in b.range(position, position + followers + 1):
        entry = fields_at(Entry, entry_at(schedule, index))
        most_items.value, all_cycles.value = most_items.value.at_least(entry.items), all_cycles.value + entry.cycles
    items, cycles = most_items.value, all_cycles.value
    end, grain = b.variable(items), b.variable(items)
    with b.when((cycles > _CYCLES_WORTH_SHARING) & (items > 1)):
        each = cycles // items + 1
        grain.value = (b.integer(_CYCLES_PER_CLAIM) // each + 1).at_most(ceil_div(items, threads))
        most = (b.integer(CYCLES_PER_CALL) // each).at_least(1).at_least(items >> 16) * threads
        end.value = (begin + most).at_most(items)
    return Work(schedule.address, position, followers, items, begin, end.value, grain.value, cycles)


def _perform(b: Builder, work: Work, arena: Expr, begin: Expr, end: Expr, scratch: Expr) -> Expr:
    schedule, bases, fault = Pointer.at(work.schedule, "int64"), Pointer.at(arena, "int64") + BASES, b.variable(0)
    for index in b.range(work.entry, work.entry + work.followers + 1):
        entry, first, last = fields_at(Entry, entry_at(schedule, index)), b.variable(begin), b.variable(end)
        with b.when(entry.items.differs(work.items)):
            first.value, last.value = (each * entry.items // work.items for each in (begin, end))
        with b.when(first.value < last.value):
            fault.value |= b.call(entry.function, schedule + entry.arguments, bases, first.value, last.value, scratch)
    return fault.value


@dataclass(frozen=True)
class Serve(Routine):
    """A worker's loop. It returns once no run has needed this thread for a while."""

    parameter_count = 2
    needs_few_passes = True

    def build(self, b: Builder) -> None:
        board, thread = Pointer.at(b.parameters[0], "int64"), b.parameters[1]
        served, idle, waiting = b.variable(0), b.variable(0), _Waiting(b, board)
        with b.repeat_while(lambda: idle.value < _SPINS_BEFORE_SLEEP):
            posted, wanted = (board + POSTED).atomic_load(), thread < (board + RUNNING).atomic_load()
            idle.value = wanted.select(0, idle.value + 1)
            with b.cases() as case:
                with case(wanted & posted.differs(0) & posted.differs(served.value)):
                    (board + BUSY).atomic("add", 1)
                    with b.when((board + POSTED).atomic_load().equals(posted)):  # else it closed meanwhile
                        _work(b, board, thread)
                        waiting.begin(thread)
                    (board + BUSY).atomic("add", -1)
                    served.value = posted
                with case():
                    waiting.spin()


def _share(b: Builder, board: Pointer, work: Work, threads: Expr) -> Expr:
    """Post the work, take part in it, and wait for those who joined. Returns its fault."""
    for thread in b.range(threads):
        board[thread * LINE + CURSORS] = _share_start(work, thread, threads)
    for position, word in enumerate(work, WORK):
        board[position] = word
    board[FAULT], board[SERIAL] = 0, board[SERIAL] + 1
    (board + POSTED).atomic("xchg", board[SERIAL])
    _work(b, board, b.integer(0))
    (board + POSTED).atomic("xchg", 0)
    waiting = _Waiting(b, board)
    waiting.begin(b.integer(0))
    with b.repeat_while(lambda: (board + BUSY).atomic_load().differs(0)):
        waiting.spin()
    return (board + FAULT).atomic_load()


def _share_start(work: Work, thread: Expr, threads: Expr) -> Expr:
    return work.begin + (work.end - work.begin) * thread // threads


def _work(b: Builder, board: Pointer, thread: Expr) -> None:
    work, arena, cancel = fields_at(Work, board + WORK), board[ARENA], board[CANCEL]
    schedule = fields_at(Schedule, Pointer.at(work.schedule, "int64"))
    scratch = arena + schedule.scratch_offset + thread * schedule.scratch_bytes
    for turn in b.range((thread < schedule.threads).select(schedule.threads, 0)):
        owner = (thread + turn) % schedule.threads
        cursor, end = board + (owner * LINE + CURSORS), _share_start(work, owner + 1, schedule.threads)
        begin = b.variable(cursor.atomic("add", work.grain))
        with b.repeat_while(lambda begin=begin, end=end: (begin.value < end) & ~_is_cancelled(cancel)):  # type: ignore[misc]
            stop = (begin.value + work.grain).at_most(end)
            with b.when(_perform(b, work, arena, begin.value, stop, scratch).differs(0)):
                (board + FAULT).atomic("xchg", 1)
            begin.value = cursor.atomic("add", work.grain)
        with b.when(begin.value < end):  # items were skipped, and the flag may be cleared before the run looks at it
            (board + FAULT).atomic("xchg", CANCELLED)


def _is_cancelled(flag: Expr) -> Expr:
    return Pointer.at(flag, "int32").volatile_load().differs(0)


class _Waiting:
    """A waiting thread fetches its share of the next weights, so that memory is not idle between launches."""

    def __init__(self, b: Builder, board: Pointer) -> None:
        self._b, self._board = b, board
        self._spins, self._next, self._end = b.variable(0), b.variable(0), b.variable(0)

    def begin(self, thread: Expr) -> None:
        work, threads = fields_at(Work, self._board + WORK), self._board[RUNNING].at_least(1)
        last = fields_at(Entry, entry_at(Pointer.at(work.schedule, "int64"), work.entry + work.followers))
        share = last.coming_bytes // threads
        self._spins.value, self._next.value = 0, last.coming + share * thread
        self._end.value = self._next.value + share.at_most(_MOST_PREFETCHED)

    def spin(self) -> None:
        with self._b.cases() as case:
            with case(self._next.value < self._end.value):
                for offset in range(0, _PREFETCHED_PER_SPIN, 64):
                    Pointer.at(self._next.value + offset, "uint8").prefetch(2)
                self._next.value += _PREFETCHED_PER_SPIN
            with case():
                _relax(self._b, self._board, self._spins.value)
                self._spins.value += 1


def _relax(b: Builder, board: Pointer, spins: Expr) -> None:
    """Pause, and now and then offer the core, in case the thread that is waited for has none."""
    if b.target.is_x86:
        b.external("llvm.x86.sse2.pause", ir.VoidType(), [])
    elif b.target.triple.startswith(("aarch64", "arm64")):
        b.external("llvm.aarch64.isb", ir.VoidType(), [I32(15)])
    with b.when(((spins + 1) % _SPINS_BEFORE_YIELD).equals(0)):
        b.call(board[YIELD])
