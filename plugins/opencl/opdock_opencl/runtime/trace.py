"""The record of some kernel launches."""

import math
import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from opdock.toolkit import recording
from opdock.toolkit.recording import Buffer, CallSite, Output, Tensor, if_less, round_up, sample
from opdock_opencl.codegen.routine import Parameter, Routine
from opdock_opencl.codegen.terms import Complaint
from opdock_opencl.schedules import Schedule

_MOST_ELEMENTS = 2**31 - 2**16
"""Kernels count in 32 bits, which GPUs do much faster than in 64."""
WORDS = range(-(2**31), 2**31)
ROUND = object()
"""As an argument of a launch that is `repeated`: the number of the round, from 0."""


def check_count(elements: int) -> None:
    if elements > _MOST_ELEMENTS:
        raise MemoryError(f"a tensor has {elements:,} elements, and kernels can count {_MOST_ELEMENTS:,}")


class Choices(NamedTuple):
    """What tuning may decide."""

    channels_last: bool
    tiles: Mapping[str, int] = {}
    """The position among the schedule's tiles, for some sizes of product."""
    every_tile: int | None = None


class Call(NamedTuple):
    routine: Routine
    words: list[int]
    """Its arguments, of which any may be a `Size`. The round is not among them, and follows them."""
    takes_round: bool
    buffers: list[Buffer]
    """The first is its result."""
    also_written: list[Buffer]
    overread: list[Buffer]
    """Those that need the slack after each of the device's own buffers, and so cannot be the caller's memory."""
    items: int
    name: str
    site: CallSite
    complaints: Sequence[Complaint]
    """What each code means that the kernel may leave in the run's flag."""
    product: str
    """The size of the product that it belongs to, if it does."""


class Loop(NamedTuple):
    calls: range
    """Their positions in the trace."""
    rounds: int


class Trace(recording.Trace):
    calls: list[Call]

    def __init__(self, schedule: Schedule, choices: Choices, shapes_vary: bool) -> None:
        super().__init__()
        self.schedule, self.choices, self.shapes_vary = schedule, choices, shapes_vary
        self.channels_last = choices.channels_last
        self.anticipated: list[Routine] = []
        """What other shapes may need. It is built now, so that no later run waits for a build."""
        self.loops: list[Loop] = []

    def empty(self, shape: Sequence[int], dtype: str = "float32", order: Sequence[int] | None = None) -> Tensor:
        check_count(math.prod(shape))
        return super().empty(shape, dtype, order)

    def launch(
        self,
        name: str,
        file: str,
        items: int,
        output: Output,
        arguments: Mapping[str, Any],
        *,
        defines: Mapping[str, Any] = {},
        incoming: str = "float32",
        lanes: int | None = None,
        group: int | None = None,
        complaint: Complaint | None = None,
        product: str = "",
        writes: Collection[str] = (),
        stays_inside: Collection[str] = (),
    ) -> None:
        """Record a run of `file` on `items` work-items. Its values of type `incoming` go to `output`, of rank 5.

        The kernel finds a tensor argument `x` as the pointer `x`, with `a.x_strides`. Numbers, and tuples of
        integers, are fields of `a`. It may write to the tensors that `writes` names, as well as to `y`, and read a
        vector's worth beyond any but those that `stays_inside` names.
        """
        if not items:
            return
        tensors = {"y": output.views[0], **{f"leaf{at}": view for at, view in enumerate(output.views[1:])}}
        tensors |= {f"uniform{at}": tensor.restrided((), ()) for at, tensor in enumerate(output.uniforms)}
        parameters, words, buffers = _flattened({**tensors, "items": items, **arguments}, {"y", *writes})
        lanes, group = lanes or self.schedule.lanes, group or self.schedule.group
        settings = (("ON_GPU", int(self.schedule.on_gpu)), *defines.items())
        routine = Routine(file, settings, lanes, group, parameters, output.formulas, incoming, bool(complaint))
        complaints = ([complaint] if complaint else []) + routine.epilogue_complaints
        takes_round, items = any(value is ROUND for value in arguments.values()), round_up(items, group)
        names = [each.name for each in parameters if each.kind == "tensor"]
        overread = [buffer for each, buffer in zip(names, buffers) if each not in stays_inside]
        memory = buffers, [arguments[each].buffer for each in writes], overread
        self.calls.append(Call(routine, words, takes_round, *memory, items, name, self.site, complaints, product))

    def with_dense_rows(self, x: Tensor) -> Tensor:
        return x if x.has_dense_rows else self.relayout(x)

    @contextmanager
    def anticipating(self) -> Iterator[Self]:
        """A trace whose launches are only built."""
        yield (others := type(self)(self.schedule, self.choices, False))
        self.anticipated += (call.routine for call in others.calls)

    @contextmanager
    def repeated(self, rounds: int) -> Iterator[None]:
        """The launches that are recorded inside run `rounds` times, which is at least once."""
        first = len(self.calls)
        yield
        self.loops.append(Loop(range(first, len(self.calls)), rounds))


def _flattened(
    arguments: Mapping[str, Any], written: Collection[str]
) -> tuple[tuple[Parameter, ...], list[int], list[Buffer]]:
    parameters, buffers, words = [], [], list[int]()
    for name, value in sorted(arguments.items(), key=lambda argument: argument[1] is ROUND):
        if type(value) is Tensor:
            parameters.append(Parameter(name, "tensor", value.dtype, value.rank, name in written))
            check_count(value.buffer.size // value.item_size)
            buffers.append(value.buffer)
            words += value.start // value.item_size, *map(_stride, value.shape, value.strides)
        elif isinstance(value, tuple | list):
            parameters.append(Parameter(name, "integers", "", len(value)))
            words += value
        elif isinstance(value, float):
            parameters.append(Parameter(name, "float"))
            words += struct.unpack("<i", struct.pack("<f", value))
        else:
            parameters.append(Parameter(name, "int"))
            words += [] if value is ROUND else [value]
    if not all(WORDS.start <= sample(word) < WORDS.stop for word in words):
        raise ValueError("a size, a stride or an attribute does not fit in the 32 bits that kernels use")
    return tuple(parameters), words, buffers


def _stride(size: int, stride: int) -> int:
    """That of an axis with one position is never used, and may be too large for a word."""
    return stride if sample(size) > 1 else if_less(1, size, stride, 0)
