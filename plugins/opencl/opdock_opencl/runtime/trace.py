"""The record of some kernel launches."""

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opdock.toolkit import recording
from opdock.toolkit.recording import Buffer, CallSite, Output, Tensor, round_up
from opdock_opencl.codegen.routine import Parameter, Routine
from opdock_opencl.codegen.terms import Complaint
from opdock_opencl.schedules import Schedule

_MOST_ELEMENTS = 2**31 - 2**16
"""Kernels count in 32 bits, which GPUs do much faster than in 64."""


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
    words: bytes
    buffers: list[Buffer]
    items: int
    name: str
    site: CallSite
    complaints: Sequence[Complaint]
    """What each code means that the kernel may leave in the run's flag."""
    product: str
    """The size of the product that it belongs to, if it does."""


class Trace(recording.Trace):
    calls: list[Call]

    def __init__(self, schedule: Schedule, choices: Choices, shapes_vary: bool) -> None:
        super().__init__()
        self.schedule, self.choices, self.shapes_vary = schedule, choices, shapes_vary
        self.channels_last = choices.channels_last
        self.anticipated: list[Routine] = []
        """What other shapes may need. It is built now, so that no later run waits for a build."""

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
        complaint: str = "",
        product: str = "",
    ) -> None:
        """Record a run of `file` on `items` work-items. Its values of type `incoming` go to `output`, of rank 5.

        The kernel finds a tensor argument `x` as the pointer `x`, with `a.x_strides`. Numbers, and tuples of
        integers, are fields of `a`.
        """
        if not items:
            return
        tensors = {"y": output.views[0], **{f"leaf{at}": view for at, view in enumerate(output.views[1:])}}
        tensors |= {f"uniform{at}": tensor.restrided((), ()) for at, tensor in enumerate(output.uniforms)}
        parameters, words, buffers = _packed({**tensors, **arguments, "items": items})
        lanes, group = lanes or self.schedule.lanes, group or self.schedule.group
        settings = (("ON_GPU", int(self.schedule.on_gpu)), *defines.items())
        routine = Routine(file, settings, lanes, group, parameters, output.formulas, incoming, bool(complaint))
        complaints = [Complaint("", complaint)] * bool(complaint) + routine.epilogue_complaints
        self.calls.append(Call(routine, words, buffers, round_up(items, group), name, self.site, complaints, product))

    def replace_buffer(self, old: Buffer, new: Buffer) -> bool:
        for call in self.calls:
            call.buffers[:] = [new if buffer is old else buffer for buffer in call.buffers]
        return True


def _packed(arguments: Mapping[str, Any]) -> tuple[tuple[Parameter, ...], bytes, list[Buffer]]:
    parameters, buffers, words, formats = [], [], list[Any](), ""
    for name, value in arguments.items():
        if type(value) is Tensor:
            parameters.append(Parameter(name, "tensor", value.dtype, value.rank))
            check_count(value.buffer.size // value.item_size)
            buffers.append(value.buffer)
            # The stride of an axis with one position is never used, and can be any number.
            words += (
                value.start // value.item_size,
                *(step * (size > 1) for size, step in zip(value.shape, value.strides)),
            )
        elif isinstance(value, tuple | list):
            parameters.append(Parameter(name, "integers", "", len(value)))
            words += value
        else:
            parameters.append(Parameter(name, "float" if isinstance(value, float) else "int"))
            words.append(value)
        formats += ("f" if isinstance(value, float) else "i") * (len(words) - len(formats))
    try:
        return tuple(parameters), struct.pack(f"<{formats}", *words), buffers
    except (struct.error, OverflowError):
        raise ValueError("a size, a stride or an attribute does not fit in the 32 bits that kernels use") from None
