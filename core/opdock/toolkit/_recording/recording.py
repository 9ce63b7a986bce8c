"""The launches of a partition, for all the inputs that its guards pass."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from opdock._ir.types import Array
from opdock.toolkit._recording.size_arrays import SizeArray
from opdock.toolkit._recording.sizes import Size, Tape, restored_sizes, saved_sizes
from opdock.toolkit._recording.tape import evaluate
from opdock.toolkit._recording.tensors import Buffer, Tensor

Aliases: TypeAlias = tuple[tuple[int, int], ...]


class Recording(NamedTuple):
    """Any integer in it may be a `Size`."""

    traces: Sequence[Any]
    """In running order."""
    homes: dict[Buffer, int]
    """The place of each temporary that is the memory of an output. The outputs' places follow the inputs'."""
    results: list[tuple[tuple[int, ...], Any]]
    """The shape and NumPy dtype of each output that the launches fill."""
    known: list[tuple[int, Array | SizeArray]]
    """The outputs that follow from shapes alone, with their positions among all outputs."""
    tape: Tape
    in_place: frozenset[int] = frozenset()
    """The positions of the outputs that are an input, updated. `homes` has those inputs too."""
    check: Callable[[], None] = lambda: None
    """Raises if the run that asked for this recording is cancelled. Call it while you compile."""

    def sizes_for(self, arguments: Sequence[int]) -> "Sizes | None":
        """None if the recording does not serve a run with these arguments."""
        registers = evaluate(self.tape.words, arguments)
        return None if registers is None else Sizes(self, registers)


class Sizes:
    """The values that a recording's sizes have in one run."""

    def __init__(self, recording: Recording, registers: Sequence[int]) -> None:
        self.recording, self._registers = recording, registers
        keys = list(map(id, recording.results))
        actual = {key: (self._each(shape), dtype) for key, (shape, dtype) in dict(zip(keys, recording.results)).items()}
        self.results = [actual[key] for key in keys]
        self.known = [(position, _frozen(self(array))) for position, array in recording.known]

    def __call__(self, item: Any) -> Any:
        """The item with plain integers in place of sizes, also within tensors, tuples, lists and dataclasses."""
        if type(item) is Size:
            return self._registers[item.register]
        if type(item) is Tensor:
            return Tensor(item.buffer, item.dtype, self._each(item.shape), self._each(item.strides), self(item.start))
        if type(item) is SizeArray:
            return item.holding(self._each(item.elements))
        if isinstance(item, tuple | list):
            return getattr(item, "_make", type(item))(map(self, item))
        if dataclasses.is_dataclass(item) and not isinstance(item, type) and item.__dataclass_params__.frozen:  # type: ignore[attr-defined]
            fields = {field.name: self(getattr(item, field.name)) for field in dataclasses.fields(item)}
            return dataclasses.replace(item, **fields)
        return item

    def _each(self, sizes: Sequence[Any]) -> tuple[int, ...]:
        registers = self._registers
        return tuple([registers[size.register] if type(size) is Size else size for size in sizes])


def saved_outputs(recording: Recording) -> list[Any]:
    """What a replay needs of it besides its launches, as plain data."""
    results = [(saved_sizes(shape), dtype) for shape, dtype in recording.results]
    known = [
        (at, (saved_sizes(array), array.shape, array.dtype) if isinstance(array, SizeArray) else array)
        for at, array in recording.known
    ]
    return [results, known, sorted(recording.in_place)]


def restored_outputs(results: Any, known: Any, in_place: Any) -> Recording:
    """A recording with no traces and no tape."""
    arrays = [
        (at, SizeArray(restored_sizes(array[0]), tuple(array[1]), array[2]) if isinstance(array, list) else array)
        for at, array in known
    ]
    kinds = interned((restored_sizes(shape), dtype) for shape, dtype in results)
    return Recording((), {}, kinds, arrays, Tape(), frozenset(in_place))


def interned(kinds: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Equal shapes and types become one object, which a run evaluates once: a decoder has dozens."""
    seen: dict[Any, tuple[Any, Any]] = {}
    return [
        seen.setdefault((dtype, *[(size.register,) if type(size) is Size else size for size in shape]), (shape, dtype))
        for shape, dtype in kinds
    ]


def _frozen(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
