"""From a run's inputs to a recording.

A new set of shapes often changes little, as when a decoder's cache grows by a token. So only the stages whose
inputs differ from the previous recording's are recorded again.
"""

from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from opdock.errors import InvalidArgument
from opdock.plugin import Array, DType, Partition, Value, dtype_name, node_error
from opdock_jit.codegen.compiler import Compiler
from opdock_jit.codegen.values import Expr
from opdock_jit.lowering import Described, Stage, Values, described
from opdock_jit.operators.registry import ELEMENTS
from opdock_jit.routines.elementwise import copy, evaluate_into, mapped
from opdock_jit.routines.formula import Tail
from opdock_jit.runtime.recording import Recording
from opdock_jit.runtime.tensor import Buffer, Tensor, dense_strides, item_size
from opdock_jit.runtime.trace import Source, Trace

_BYTES_PER_LAUNCH = 2000


class Run(NamedTuple):
    recording: Recording
    results: list[tuple[tuple[int, ...], DType | None]]
    """The shape and dtype of each array that the launches fill."""
    known: list[tuple[int, Array]]
    """The outputs that follow from shapes alone, with their positions."""
    nbytes: int


class _Piece(NamedTuple):
    trace: Trace
    created: Buffer | None
    """The buffer of the stage's only result, if that is new and not a view of an input."""


class Recorder:
    def __init__(self, graph: Partition, stages: Sequence[Stage], compiler: Compiler, threads: int) -> None:
        self._feeds = [Value(value.name) for value in graph.inputs]
        self._on_host = [value in graph.host_values for value in graph.inputs]
        receiving = [
            Stage([feed], [value], partial(_receive, feed, value, index))
            for index, (feed, value) in enumerate(zip(self._feeds, graph.inputs))
        ]
        self._stages = [*receiving, *stages]
        writers = {value: index for index, stage in enumerate(self._stages) for value in stage.writes}
        self._filled = [(value, writers[value]) for value in graph.outputs if value not in graph.host_values]
        self._known = [(at, value) for at, value in enumerate(graph.outputs) if value in graph.host_values]
        self._host_values, self._threads = graph.host_values, threads
        self._new_trace = partial(Trace, compiler, threads)
        self._previous: tuple[Values, list[_Piece]] = {}, []
        """Replaced whole and never changed, so that threads need no lock."""

    def record(self, inputs: Sequence[Array]) -> Run:
        values, pieces = self._update(inputs)
        traces = [piece.trace for piece in pieces if piece.trace.calls]
        overread = {buffer for trace in traces for buffer in trace.overread}
        homes: dict[Buffer, int] = {}
        for base, (value, writer) in enumerate(self._filled, Buffer.FIRST_ARRAY + len(inputs)):
            traces.append(trace := self._new_trace())
            trace.source = pieces[writer].trace.source
            buffer = values[value].buffer
            homes[_deliver(trace, value, values[value], movable=buffer not in overread and buffer not in homes)] = base
        recording = Recording(traces, homes, len(inputs) + len(homes), self._threads)
        results = [(values[value].shape, value.dtype) for value, _ in self._filled]
        known = [(position, _frozen(values[value])) for position, value in self._known]
        held = sum(values[value].nbytes for value in self._host_values)
        return Run(recording, results, known, held + _BYTES_PER_LAUNCH * len(recording.calls))

    def _update(self, inputs: Sequence[Array]) -> tuple[Values, list[_Piece]]:
        old_values, old_pieces = self._previous
        values, pieces, changed = old_values.copy(), [], set[Value | None]()
        for feed, on_host, array in zip(self._feeds, self._on_host, inputs):
            fed = array.copy() if on_host else Described(array.shape, array.dtype)
            if not _is_same(fed, values.get(feed)):
                values[feed] = fed
                changed.add(feed)
        for stage, old in zip_longest(self._stages, old_pieces):
            if old is not None and changed.isdisjoint(stage.reads):
                pieces.append(old)
                continue
            trace = self._new_trace()
            results = stage.record(trace, values)
            created = _created(results, stage, values)
            if created is not None and old is not None and old.created is not None and old.created.size == created.size:
                # Writing to the same buffer as before keeps the change from spreading to the readers.
                trace.replace_buffer(created, old.created)
                results[0].buffer = created = old.created
            pieces.append(_Piece(trace, created))
            for value, result in zip(stage.writes, results):
                if value is not None and not _is_same(result, values.get(value)):
                    values[value] = result
                    changed.add(value)
        self._previous = values, pieces
        return values, pieces


def _created(results: Sequence[Any], stage: Stage, values: Values) -> Buffer | None:
    if len(results) != 1 or type(results[0]) is not Tensor or results[0].buffer.base != Buffer.ARENA:
        return None
    buffer = results[0].buffer
    return None if any(getattr(values[value], "buffer", None) is buffer for value in stage.reads) else buffer


def _is_same(new: Any, old: Any) -> bool:
    if old is None or new.shape != old.shape or new.dtype != old.dtype:
        return False
    if type(new) is Tensor:
        return new.buffer is old.buffer and new.strides == old.strides and new.start == old.start
    return type(new) is Described or new.tobytes() == old.tobytes()


def _receive(feed: Value, value: Value, index: int, trace: Trace, values: Values) -> list[Any]:
    fed = values[feed]
    if value.dtype is not None and fed.dtype != value.dtype:
        raise InvalidArgument(f"The value {value.name!r} is {fed.dtype}, but the model says that it is {value.dtype}.")
    if type(fed) is not Described or dtype_name(fed.dtype) not in ELEMENTS:  # the host reads it, or its shape
        return [fed]
    tensor = Tensor(Buffer(0, Buffer.FIRST_ARRAY + index), dtype_name(fed.dtype), fed.shape, dense_strides(fed.shape))
    trace.source = Source((), [tensor], [tensor])
    return [mapped(trace, _widen, tensor) if tensor.dtype == "float16" else tensor]


def _deliver(trace: Trace, value: Value, tensor: Tensor, movable: bool) -> Buffer:
    """The buffer to put in the caller's array. Where it can, that is the one that the result is computed in."""
    buffer, narrow = tensor.buffer, value.dtype == np.float16
    whole = tensor.is_contiguous and tensor.size * item_size(tensor.dtype) == buffer.size
    if movable and whole and buffer.base == Buffer.ARENA and not narrow:
        return buffer
    try:
        result = trace.empty(tensor.shape, "float16" if narrow else tensor.dtype)
    except MemoryError as error:
        raise node_error(trace.source.nodes[0], described(trace.source.inputs), error) from None
    if narrow:
        evaluate_into(trace, Tail().after(_narrow, tensor, dtype="float16", incoming=False), result)
    else:
        copy(trace, tensor, result)
    return result.buffer


def _widen(x: Expr) -> Expr:
    return x.to("float32")


def _narrow(x: Expr) -> Expr:
    return x.to("float16")


def _frozen(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
