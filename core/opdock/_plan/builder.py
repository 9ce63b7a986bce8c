"""The program of one graph, as it is scheduled."""

from collections.abc import Sequence
from dataclasses import replace

from opdock._contract.device import HOST, Device
from opdock._contract.executable import Executable
from opdock._contract.program import Instruction, Program
from opdock._ir.float16 import rounded_constant
from opdock._ir.graph import Value
from opdock._plan.account import Move
from opdock._plan.partitions import Need
from opdock._plan.transfers import Round, ShapeOnly, Transfer


class ProgramBuilder:
    """The instructions so far, and where their values are. A value goes to each device at most once."""

    def __init__(self, roaming_home: Device | None) -> None:
        self._instructions: list[Instruction] = []
        self.homes: dict[Value, Device] = {}
        self.moves: list[Move] = []
        self.read_on: dict[Value, set[Device]] = {}
        """The devices that need each value's contents."""
        self.unrounded: set[Value] = set()
        """The float16 values that may be held as float32."""
        self._rounded: dict[Value, Value] = {}
        self._roaming_home = roaming_home
        self._copies: dict[Need, Value] = {}

    def add(
        self, executable: Executable, inputs: Sequence[Value | None], outputs: Sequence[Value | None], provider: str
    ) -> None:
        self._instructions.append(Instruction(executable, inputs, outputs, provider))

    def program(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Program:
        read = [*outputs, *(value for each in self._instructions for value in each.inputs if value is not None)]
        constants = {value: value.const for value in read if value.const is not None}
        return Program(inputs, self._instructions, outputs, constants)

    def rounded(self, value: Value) -> Value:
        """The value for a reader that takes float16 only as such."""
        if value not in self.unrounded:
            return rounded_constant(value)
        if value not in self._rounded:
            self._rounded[value] = replace(value)
            self.add(Round(), [value], [self._rounded[value]], "core")
        return self._rounded[value]

    def fetch(self, need: Need, shape_only: bool) -> Value:
        if not shape_only:
            self.read_on.setdefault(need.value, set()).add(need.device)
        if self.homes.get(need.value, self._roaming_home) is need.device:
            return need.value
        if need in self._copies:
            return self._copies[need]
        source, copy = need.value, replace(need.value)
        if need.device is not HOST and source in self.homes:
            source = self.fetch(Need(source, HOST), False)  # the way between two devices leads through the host
        self.add(ShapeOnly() if shape_only else Transfer(need.device), [source], [copy], "core")
        if not shape_only:
            self._copies[need] = copy
            if (home := self.homes.get(source, HOST)) is not need.device:
                self.moves.append(Move(need.value, home, need.device))
        return copy
