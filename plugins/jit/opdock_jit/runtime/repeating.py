"""The native loop that makes many trips of a Loop or a Scan."""

from dataclasses import dataclass

from opdock.toolkit.recording import Buffer
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Routine
from opdock_jit.runtime.orders import Bound, Cursor, Orders, Read
from opdock_jit.runtime.schedule import BASES, DONE, START, Schedule, fields_at


@dataclass(frozen=True)
class Repeat(Routine):
    """Returns how many trips it has made. One that cannot be made, or that fails, leaves the state as it was."""

    parameter_count = 5

    def build(self, b: Builder) -> None:
        start, schedule, arena, cancel, board = b.parameters
        words, bases = Pointer.at(schedule, "int64"), Pointer.at(arena, "int64") + BASES + Buffer.FIRST_INPUT
        orders, arrays = fields_at(Orders, Pointer.at(start, "int64")), fields_at(Schedule, words).arrays
        cursors = Pointer.at(start, "int64") + len(Orders._fields)
        reads = cursors + arrays * len(Cursor._fields)
        bounds = reads + orders.reads * len(Read._fields)
        for trip in b.range(orders.trips):
            for index in b.range(arrays):
                place = cursors + index * len(Cursor._fields)
                cursor = fields_at(Cursor, place)
                bases[index], place[0], place[1] = (
                    cursor.address,
                    cursor.other + cursor.step,
                    cursor.address + cursor.step,
                )
            for index in b.range(orders.reads):
                read = fields_at(Read, reads + index * len(Read._fields))
                with b.cases() as case:
                    with case(read.item_size.equals(4)):
                        words[read.position] = Pointer.at(bases[read.array], "int32")[read.element].astype("int64")
                    with case():
                        words[read.position] = Pointer.at(bases[read.array], "int64")[read.element]
            with b.when(orders.reads > 0):
                with b.when(b.call(orders.fit, orders.fitting, schedule).equals(0)):
                    b.leave(trip)
                for index in b.range(orders.bounds):
                    bound = fields_at(Bound, bounds + index * len(Bound._fields))
                    with b.when((words[bound.position] < bound.least) | (words[bound.position] > bound.most)):
                        b.leave(trip)
            with b.when(b.call(orders.replay, schedule, arena, 0, cancel, board, START).differs(DONE)):
                b.leave(trip)
            counter = Pointer.at(orders.counter, "int64")
            counter[0] += 1
            with b.when(Pointer.at(orders.condition, "uint8")[0].equals(0)):
                b.leave(trip + 1)
        b.leave(orders.trips)
