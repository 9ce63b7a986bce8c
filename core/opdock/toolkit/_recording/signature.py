"""What a recording depends on: the shapes of a partition's inputs, and the contents of those that the host reads."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from opdock._contract.executable import Specialization
from opdock._contract.provider import Partition
from opdock._ir.types import TensorType
from opdock.toolkit._recording.size_arrays import LONGEST, size_array
from opdock.toolkit._recording.sizes import Integer, Size, Tape

_LARGEST_SYMBOL = 1 << 48
"""A fed integer beyond this means "to the end"."""


class Signature:
    """A run's arguments are its inputs' sizes, then the elements of the short integer arrays that the host reads."""

    def __init__(self, graph: Partition, on_host: list[int] | None = None) -> None:
        """Given the positions of the inputs that the host reads, only a new recording looks at the graph."""
        self._graph = graph
        self.on_host = (
            [at for at, x in enumerate(graph.inputs) if x in graph.host_values] if on_host is None else on_host
        )

    def of(self, inputs: Sequence[Any], shapes: Sequence[Sequence[int]]) -> tuple[list[Any], list[int]]:
        """What a recording needs to be equal besides the inputs' types, and the arguments for its tape."""
        kind: list[Any] = [tuple(map(len, shapes))]
        arguments = list(chain.from_iterable(shapes))
        for index in self.on_host:
            array = inputs[index]
            if _holds_sizes(array):
                arguments += array.ravel().tolist()
            kind += array.shape, _holds_sizes(array) or array.tobytes()
        return kind, arguments

    def elements(self, inputs: Sequence[Any]) -> dict[int, int | None]:
        """For each input that the host reads, where its elements start among the arguments, if they are there."""
        found, start = dict[int, int | None](), sum(len(tensor.shape) for tensor in inputs)
        for index in self.on_host:
            found[index] = start if _holds_sizes(inputs[index]) else None
            start += inputs[index].size if _holds_sizes(inputs[index]) else 0
        return found

    def symbolic(self, inputs: Sequence[Any]) -> tuple[Tape, list[Any]]:
        """A new tape, and for each input its type, or its contents if the host reads them."""
        tape, symbols = Tape(), dict[int, Size]()

        def argument(value: int, varies: bool = True) -> Integer:
            """0 and 1 change how tensors broadcast. Equal sizes are usually equal by design."""
            size = tape.argument(value)
            if not varies or not 1 < value < _LARGEST_SYMBOL:
                return int(size)
            if value in symbols and size == symbols[value]:
                return symbols[value]
            return symbols.setdefault(value, size) if size > 1 else value

        fed: list[Any] = []
        for index, (value, tensor) in enumerate(zip(self._graph.inputs, inputs)):
            declared = value.shape if value.rank == len(tensor.shape) else (None,) * len(tensor.shape)
            varying = (not isinstance(size, int) and index not in self.on_host for size in declared or ())
            fed.append(TensorType(tensor.dtype, tuple(map(argument, tensor.shape, varying))))
        for index in self.on_host:
            array = fed[index] = inputs[index].copy()
            if _holds_sizes(array):
                fed[index] = size_array(list(map(argument, array.ravel().tolist())), array.shape, array.dtype)
        return tape, fed

    def specializations(self, tape: Tape, inputs: Sequence[Any]) -> list[Specialization]:
        """The arguments that nodes have fixed, each with the first node that did."""
        found, seen = [], 0
        for size, node in tape.fixed:
            if node is not None and size.sources & ~seen:
                arguments = enumerate(self._arguments(inputs))
                found += [
                    Specialization(*each, node.name) for at, each in arguments if (size.sources & ~seen) >> at & 1
                ]
                seen |= size.sources
        return found

    def _arguments(self, inputs: Sequence[Any]) -> Iterator[tuple[str, int | None, int]]:
        for value, tensor in zip(self._graph.inputs, inputs):
            yield from ((value.name, axis, size) for axis, size in enumerate(tensor.shape))
        for index in self.on_host:
            if _holds_sizes(array := inputs[index]):
                yield from ((self._graph.inputs[index].name, None, number) for number in array.ravel().tolist())


def _holds_sizes(array: Any) -> bool:
    return array.dtype.kind == "i" and array.itemsize >= 4 and array.size <= LONGEST
