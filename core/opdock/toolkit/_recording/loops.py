"""A Loop or a Scan that a provider has taken whole."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from opdock._contract.device import HOST
from opdock._contract.executable import Executable, Launches, Recordings, RunContext
from opdock._contract.provider import Partition
from opdock._ir.float16 import is_float16
from opdock._plan.builder import ProgramBuilder
from opdock._plan.control import CONTROL_FLOW_CLASSES
from opdock._plan.trips import Trips


class WholeLoop(Executable):
    """It runs the executable that `compile_body` gives, a trip at a time wherever `repeat` does not.

    `repeat(body, given, trips, context)` may make some of the next trips at once, and returns whether it has. `given`
    are the positions among a trip's results of those that the body gives. The others are its inputs, unchanged.
    """

    def __init__(
        self,
        graph: Partition,
        compile_body: Callable[[Partition], Executable],
        repeat: Callable[[Any, Sequence[int], Trips, RunContext], bool],
    ) -> None:
        (node,) = graph.nodes
        body = graph.bodies[node]["body"]
        inputs = [value for value in body.inputs if value.const is None]
        given = [position for position, value in enumerate(body.outputs) if value not in inputs]
        outputs = [body.outputs[position] for position in given]
        self._body = compile_body(replace(body, inputs=inputs, outputs=outputs))
        self.weight_bytes = self._body.weight_bytes

        trip, whole = ProgramBuilder(HOST), ProgramBuilder(HOST)
        trip.add(self._body, inputs, outputs, graph.name)
        bodies = {"body": trip.program(inputs, body.outputs)}
        loop = CONTROL_FLOW_CLASSES[node.op_type](node, bodies, partial(repeat, self._body, given))
        whole.unrounded.update(filter(is_float16, graph.inputs))
        state = [value and whole.rounded(value) for value in node.inputs]
        whole.add(loop, [*state, *(value for value in node.captures if value.const is None)], node.outputs, graph.name)
        self._program = whole.program(graph.inputs, graph.outputs)

    @property
    def recordings(self) -> Recordings:
        return self._body.recordings

    def save(self) -> Any:
        """What its body saves."""
        return self._body.save()

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        return self._program.run(inputs, context)

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        return self._program.launches(inputs, context)
