"""A flat list of instructions over numbered slots."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from opdock._contract.checked import unchecked
from opdock._contract.device import DeviceTensor
from opdock._contract.executable import BoundOutputs, Executable, Launches, RunContext
from opdock._ir.graph import Value


class Instruction(NamedTuple):
    executable: Executable
    inputs: Sequence[Value | None]
    outputs: Sequence[Value | None]
    provider: str = ""


class _Slotted(NamedTuple):
    executable: Executable
    reads: list[int]
    writes: list[int]
    frees: list[int]
    provider: str


class Forwarding(Executable):
    """It has one input, and gives that very array if it is of the output's type already."""


class Moving(Executable):
    """It brings its one input to a device. With `BoundOutputs` it gives that input as it is."""


_NOTHING, _DISCARD = 0, 1  # the slots of omitted inputs and of omitted outputs


class Program(Executable):
    """Runs instructions in order. The slots belong to the call, and each is emptied after its last use."""

    def __init__(
        self,
        inputs: Sequence[Value],
        instructions: Sequence[Instruction],
        outputs: Sequence[Value],
        constants: Mapping[Value, Any],
    ) -> None:
        written = [value for each in instructions for value in each.outputs if value is not None]
        values = [*inputs, *constants, *written]
        slots = {value: slot for slot, value in enumerate(values, 2)}
        self._initial = [None, None, *(constants.get(value) for value in values)]
        self._inputs = slice(2, 2 + len(inputs))
        self._outputs = [slots[value] for value in outputs]
        self._instructions: list[_Slotted] = []
        needed = {_NOTHING, *self._outputs}
        for each in reversed(instructions):
            reads = [_NOTHING if value is None else slots[value] for value in each.inputs]
            writes = [_DISCARD if value is None else slots[value] for value in each.outputs]
            frees = [*{*reads, *writes} - needed]
            self._instructions.append(_Slotted(each.executable, reads, writes, frees, each.provider))
            needed.update(reads)
        self._instructions.reverse()
        only = instructions[0] if len(instructions) == 1 else None
        if only and [*only.inputs] == [*inputs] and [*only.outputs] == [*outputs]:
            self.run = only.executable.run  # type: ignore[method-assign]  # slots would cost a small model dearly

    def record(self, describe: Callable[[Executable], Any]) -> list[Any]:
        """As plain data, in which `describe` gives each executable."""
        constants = [(slot, contents) for slot, contents in enumerate(self._initial) if contents is not None]
        steps = [(describe(each.executable), each.reads, each.writes, each.provider) for each in self._instructions]
        return [len(self._initial), self._inputs.stop, constants, steps, self._outputs]

    @classmethod
    def restored(cls, record: Sequence[Any], make: Callable[[Any], Executable]) -> "Program":
        count, inputs_end, constants, steps, outputs = record
        values: list[Any] = [None, None, *(Value("") for _ in range(count - 2))]
        instructions = [
            Instruction(make(step), [values[slot] for slot in reads], [values[slot] for slot in writes], provider)
            for step, reads, writes, provider in steps
        ]
        known = {values[slot]: contents for slot, contents in constants}
        return cls(values[2:inputs_end], instructions, [values[slot] for slot in outputs], known)

    def route(self, buffers: Mapping[int, Any], aliases: Mapping[int, int]) -> Mapping[Executable, BoundOutputs]:
        """Who may compute outputs in these buffers. `aliases` has the input that an output shares its memory with.

        One executable must give them all, since only it can see that all fit before it writes any. It must also be the
        only reader of each input that it may overwrite.
        """
        forwards = [each for each in self._instructions if isinstance(each.executable, Forwarding)]
        origins = {each.writes[0]: each.reads[0] for each in forwards}
        slots = {output: origins.get(self._outputs[output], self._outputs[output]) for output in buffers}
        wanted = set(slots.values())
        giver = next((each for each in self._instructions if wanted.issubset(each.writes)), None)
        if giver is None or len(wanted) < len(buffers):
            return {}
        executable = unchecked(giver.executable)
        takes_any = executable.takes_any_buffer
        if not takes_any and any(isinstance(buffer, DeviceTensor) for buffer in buffers.values()):
            return {}
        written, read = ({slot: at for at, slot in enumerate(each)} for each in (giver.writes, giver.reads))
        readers = Counter(chain(self._outputs, *(each.reads for each in self._instructions)))
        shared = {written[slots[output]]: self._inputs.start + at for output, at in aliases.items()}
        if any(readers[slot] > 1 for slot in shared.values()):
            return {}
        moves = {
            each.reads[0]: each for each in self._instructions if takes_any and isinstance(each.executable, Moving)
        }
        spared = {at: moves[slot] for at, slot in shared.items() if slot in moves}
        shared |= {at: move.writes[0] for at, move in spared.items()}
        # An output that stays where the caller bound it may not be on the device of a later reader.
        ends = [*shared.values(), *(giver.writes[at] for at in spared)]
        if any(slot not in read for slot in shared.values()) or any(readers[slot] > 1 for slot in ends):
            return {}
        by_slot = {slots[output]: buffer for output, buffer in buffers.items()}
        pairs = tuple(sorted((at, read[slot]) for at, slot in shared.items()))
        bound = {move.executable: BoundOutputs([None]) for move in spared.values()}
        return {**bound, executable: BoundOutputs([by_slot.get(slot) for slot in giver.writes], pairs)}

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        slots = self._initial.copy()
        slots[self._inputs] = inputs
        for executable, reads, writes, frees, _ in self._instructions:
            context.check()
            for slot, result in zip(writes, executable.run([slots[slot] for slot in reads], context)):
                slots[slot] = result
            for slot in frees:
                slots[slot] = None
        return [slots[slot] for slot in self._outputs]

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        slots = self._initial.copy()
        slots[self._inputs] = inputs
        for executable, reads, writes, frees, provider in self._instructions:
            context.check()
            results = yield from _labelled(executable.launches([slots[slot] for slot in reads], context), provider)
            for slot, result in zip(writes, results):
                slots[slot] = result
            for slot in frees:
                slots[slot] = None
        return [slots[slot] for slot in self._outputs]


def _labelled(launches: Launches, provider: str) -> Launches:
    try:
        while True:
            launch = next(launches)
            yield launch if launch.provider else replace(launch, provider=provider, nodes=tuple(launch.nodes))
    except StopIteration as finished:
        return finished.value
    finally:
        launches.close()
