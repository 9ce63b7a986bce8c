"""A Loop or a Scan whose trips are made in native code, for as long as one recording serves them."""

import itertools
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opdock.plugin import Array, RunContext
from opdock.toolkit.recording import Size, Trips
from opdock_jit.executable import JitExecutable
from opdock_jit.runtime.arena import Arena
from opdock_jit.runtime.orders import Bound, Cursor, Orders, Read
from opdock_jit.runtime.playback import Fitted
from opdock_jit.runtime.schedule import CYCLES_PER_CALL, Schedule
from opdock_jit.runtime.services import Service, callable_service, service_address
from opdock_jit.runtime.workers import WORKERS

_CYCLES_PER_WORD = 4
"""What a trip costs beyond its launches, for each word of its schedule."""
_FEWEST_TRIPS = 3
_GREATEST_GROWTH = 4
"""Of a trip's cost within one native call, which must end soon for Python to see Ctrl-C."""
_FIRST_STACK_BYTES = 1 << 20
"""A loop may end long before its limit, so its stacks grow with the trips made."""


def repeat(body: JitExecutable, given: Sequence[int], trips: Trips, context: RunContext) -> bool:
    context.check()
    left = 1 << 62 if trips.limit is None else trips.limit - trips.made
    if left < _FEWEST_TRIPS:
        return False
    inputs = trips.arguments()
    fitted = body.recorder.prepared(inputs, context)
    cycles = fitted.cycles + _CYCLES_PER_WORD * len(fitted.words)
    count = min(left, CYCLES_PER_CALL // (_GREATEST_GROWTH * cycles))
    stretch = _Stretch(trips, inputs, dict(zip(given, fitted.sizes.results)))
    elements = body.recorder.signature.elements(inputs)
    changing = {at: start for at, start in elements.items() if stretch.changes(at)}
    if count < _FEWEST_TRIPS or not stretch.keeps_shapes or None in changing.values():
        return False
    reads = [
        Read(at, element, inputs[at].itemsize, fitted.playback.fitting.arguments + (start or 0) + element)
        for at, start in changing.items()
        for element in range(inputs[at].size)
    ]
    try:
        count = stretch.allocate(count)
        arena = body.arenas.take(fitted.arena_bytes)
    except MemoryError:
        return False  # a single trip says which node needs it
    try:
        words, bounds = fitted.words[:], list(_bounds(fitted, arena, _GREATEST_GROWTH * cycles))
        head = Orders(
            replay=service_address(Service.REPLAY),
            fit=service_address(Service.FIT),
            fitting=fitted.playback.fitting_address,
            trips=count,
            counter=_address(stretch.counter),
            condition=_address(stretch.condition),
            reads=len(reads),
            bounds=len(bounds),
        )
        orders = array("q", itertools.chain(head, *stretch.cursors, *reads, *bounds))
        board = WORKERS.wake(body.threads) if fitted.is_shared else 0
        addresses = orders.buffer_info()[0], words.buffer_info()[0], arena.address, context.cancel_address, board
        made = callable_service(Service.REPEAT)(*addresses)
    finally:
        body.arenas.put_back(arena)
    stretch.finish(made)
    return made > 0


class _Stretch:
    """The memory of some trips. `results` has the type of each that the body gives, by its position."""

    def __init__(self, trips: Trips, inputs: list[Array], results: dict[int, tuple[tuple[int, ...], Any]]) -> None:
        self._trips, self._inputs, self._results = trips, inputs, results
        self._first_state = len(trips.counter_shapes)
        self._first_row = self._first_state + len(trips.state)
        shift = 1 if trips.counter_shapes else 0  # a Loop's results lack the trip's number
        self._replaced = {at + shift: at for at in results if self._first_state <= at + shift < self._first_row}
        self._stacked = [at for at in results if at + shift >= self._first_row]
        self._decides = bool(shift) and 0 in results
        self.counter = inputs[0] if shift else np.zeros((), np.int64)
        self.condition = np.ones((), bool)
        self.cursors: list[Cursor] = []
        self._spare: dict[int, Array] = {}
        self._stacks: list[Array] = []

    @property
    def keeps_shapes(self) -> bool:
        if self._decides and self._results[0][0] not in ((), (1,)):
            return False
        return all(
            (self._inputs[at].shape, self._inputs[at].dtype) == self._results[by] for at, by in self._replaced.items()
        )

    def changes(self, at: int) -> bool:
        is_row = 0 <= at - self._first_row < len(self._trips.sequences)
        return is_row or at in self._replaced or self._inputs[at] is self.counter

    def allocate(self, count: int) -> int:
        """Returns the trips that there is room for."""
        trips, inputs, rows = self._trips, self._inputs, [self._results[at] for at in self._stacked]
        if self._decides and rows:
            row_bytes = sum(np.empty(*row).nbytes for row in rows)
            count = min(count, max(_FEWEST_TRIPS, trips.made, _FIRST_STACK_BYTES // (row_bytes + 1)))
        self._stacks = [np.empty((count, *shape), dtype) for shape, dtype in rows]
        outputs = {at: _rows(stack, 0) for at, stack in zip(self._stacked, self._stacks)}
        trips.sequences = [each if each[0, ...].flags.c_contiguous else each.copy() for each in trips.sequences]
        for at, x in enumerate(inputs):
            if at in self._replaced:
                inputs[at], self._spare[at] = x.copy(), np.empty(x.shape, x.dtype)
                self.cursors.append(Cursor(_address(inputs[at]), _address(self._spare[at])))
                outputs[self._replaced[at]] = Cursor(_address(self._spare[at]), _address(inputs[at]))
            elif 0 <= at - self._first_row < len(trips.sequences):
                self.cursors.append(_rows(trips.sequences[at - self._first_row], trips.made))
            else:
                inputs[at] = np.asarray(x, order="C")
                self.cursors.append(_fixed(inputs[at]))
        self.cursors += [outputs.get(at) or _fixed(self.condition) for at in self._results]
        return count

    def finish(self, made: int) -> None:
        if made:
            trips = self._trips
            trips.made, trips.going = trips.made + made, bool(self.condition)
            for at, spare in self._spare.items():
                trips.state[at - self._first_state] = spare if made % 2 else self._inputs[at]
            if self._stacks:
                trips.stacks.append([stack if made == len(stack) else stack[:made].copy() for stack in self._stacks])


def _bounds(fitted: Fitted, arena: Arena, cycles: int) -> Iterator[Bound]:
    yield Bound(Schedule._fields.index("arena_bytes"), 0, arena.size)
    yield Bound(Schedule._fields.index("cycles"), 0, cycles)
    shapes: Sequence[Any] = fitted.playback.recording.results
    for size in (size for shape, _ in shapes for size in shape if type(size) is Size):
        yield Bound(fitted.playback.fitting.registers + size.register, fitted.sizes(size), fitted.sizes(size))


def _address(x: Array) -> int:
    return x.ctypes.data


def _fixed(x: Array) -> Cursor:
    return Cursor(_address(x), _address(x))


def _rows(x: Array, first: int) -> Cursor:
    address = _address(x) + first * x.strides[0]
    return Cursor(address, address, x.strides[0])
