"""Compiled work, and the state of one run of it."""

from __future__ import annotations

import ctypes
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from opdock._ir.graph import Node
from opdock._ir.types import TensorType
from opdock.errors import EPFail, Fail, InvalidArgument, OpdockError, RuntimeException


class BoundOutputs(NamedTuple):
    """The caller's memory for an executable's outputs. Use none unless each array has its output's shape and type."""

    buffers: Sequence[Any]
    """For each output, a contiguous array or None. Return that very array, or else the result is copied into it."""
    aliases: tuple[tuple[int, int], ...] = ()
    """An output's position and an input's, where the two are one array. No other buffer overlaps anything."""


class RunContext:
    """What one run shares with all of its executables."""

    __slots__ = ("_bound", "_flag", "cancel_address")

    def __init__(self) -> None:
        self._flag = ctypes.c_int32()
        self.cancel_address = ctypes.addressof(self._flag)
        """For native code: the address of an int32 that is not 0 once the run is cancelled."""
        self._bound: Mapping[Executable, BoundOutputs] = {}

    def bound_outputs(self, executable: Executable) -> BoundOutputs | None:
        """Where the caller would like this executable's outputs to be computed."""
        return self._bound.get(executable) if self._bound else None

    def _binding(self, bound: Mapping[Executable, BoundOutputs]) -> RunContext:
        """The context for one run. Many may share this one, to be cancelled together."""
        context = RunContext.__new__(RunContext)
        context._flag, context.cancel_address, context._bound = self._flag, self.cancel_address, bound
        return context

    @property
    def cancelled(self) -> bool:
        return bool(self._flag.value)

    @cancelled.setter
    def cancelled(self, value: bool) -> None:
        self._flag.value = bool(value)

    def check(self) -> None:
        """Raise if the run is cancelled. Call it between launches."""
        if self._flag.value:
            raise Fail("The run was cancelled: its terminate flag is set.")


@dataclass(frozen=True, slots=True)
class Launch:
    """One piece of work that an executable has started: a kernel, a transfer or a change of layout."""

    kernel: str
    """The variant that ran, such as "conv.winograd"."""
    nodes: tuple[Node, ...] = ()
    inputs: tuple[TensorType, ...] = ()
    outputs: tuple[TensorType, ...] = ()
    provider: str = ""
    """Filled in by the core."""
    starts_body: bool = False
    """Set by the core on the first launch of each call of a subgraph, which tells a loop's trips apart."""


@dataclass(frozen=True)
class Specialization:
    """A size that a recording serves only one value of."""

    value: str
    """The name of an input of the partition."""
    axis: int | None
    """None for an element of its contents."""
    size: int
    node: str
    """The first node that needed it fixed."""


@dataclass(frozen=True)
class Recordings:
    count: int = 0
    """How many have been made. Each costs milliseconds."""
    specializations: Sequence[Specialization] = ()
    """Those of the latest."""


Launches: TypeAlias = Generator[Launch, None, Sequence[Any]]


class Executable:
    """A compiled partition. Many threads may run it at once. It writes to no input but those of its `BoundOutputs`.

    Inputs and outputs follow the order of the partition's, and the outputs belong to the caller.
    A subclass defines `run`, `launches` or both.
    """

    weight_bytes: int = 0
    """The device memory that it holds between runs. If it gives none, the size of its partition's constants counts."""
    takes_any_buffer: bool = False
    """Whether its `BoundOutputs` may hold tensors of devices. An input among their `aliases` then comes just as the
    caller bound it, on whichever device that is."""

    @property
    def recordings(self) -> Recordings:
        """What it has had to prepare for the shapes that it has met."""
        return Recordings()

    def prepare(self, inputs: Sequence[Any], context: RunContext) -> None:
        """Make the recording that a run on these NumPy arrays would, and run nothing."""

    def save(self) -> Any:
        """Plain data from which `Provider.load` makes this again in another process. None declines.

        It is called on another thread, while runs may be in progress. The arrays in it must never change.
        """
        return None

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        """Run a piece at a time: yield after starting each, and return the outputs. By default `run` is one piece."""
        outputs = self.run(inputs, context)
        yield Launch(type(self).__name__)
        return outputs

    @property
    def _has_launches(self) -> bool:
        return getattr(self.launches, "__func__", None) is not Executable.launches

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        """Run whole. By default that is launch by launch."""
        launches = self.launches(inputs, context)
        try:
            while True:
                context.check()
                next(launches)
        except StopIteration as finished:
            return finished.value


def tensor_types(values: Sequence[Any]) -> tuple[TensorType, ...]:
    """The types of those run-time values that are tensors."""
    return tuple(TensorType(value.dtype, tuple(value.shape)) for value in values if hasattr(value, "shape"))


def error_class(cause: BaseException) -> type[OpdockError]:
    """Ours for an exception in a run."""
    if isinstance(cause, OpdockError):
        return type(cause)
    if isinstance(cause, MemoryError):
        return Fail
    return InvalidArgument if isinstance(cause, ValueError | LookupError | ArithmeticError) else RuntimeException


def node_error(node: Node, inputs: Sequence[Any], cause: BaseException) -> OpdockError:
    """The error to raise when `node` fails on `inputs`, which need only have a shape and a dtype."""
    shapes = ", ".join(map(str, tensor_types(inputs))) or "no tensors"
    reason = str(cause).strip().rstrip(".") or type(cause).__name__
    return error_class(cause)(f"Node {node.name!r} ({node.operator}) failed on {shapes}: {reason}.")


def reason_of(cause: BaseException) -> str:
    """An engine's message on one line, for a log or a table."""
    return " ".join(str(cause).split()) or type(cause).__name__


class CompileFailure(EPFail):
    """A provider could not build code that it had put off until a run."""

    provider: str
    reason: str


def compile_error(provider: str, cause: BaseException) -> OpdockError:
    """The error to raise when code cannot be built in a run. A session then goes on with its other providers."""
    error = CompileFailure(*f"{provider} failed to compile: {str(cause).strip() or reason_of(cause)}".splitlines())
    error.provider, error.reason = provider, reason_of(cause)
    return error
