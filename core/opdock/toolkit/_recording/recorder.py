"""From a run's inputs to a recording.

A new set of shapes often changes little, as when a decoder's cache grows by a token. So only the stages whose
inputs differ from the previous recording's are recorded again.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from opdock._contract.executable import RunContext, compile_error
from opdock._contract.provider import Partition
from opdock._ir.float16 import is_float16
from opdock._ir.graph import Value
from opdock._ir.types import Array, DType, TensorType, dtype_name
from opdock.errors import Fail, InvalidArgument, OpdockError
from opdock.toolkit._recording.epilogues import CannotFuse
from opdock.toolkit._recording.primitives import CallSite
from opdock.toolkit._recording.stages import Stage, Values
from opdock.toolkit._recording.tensors import Buffer, Tensor, dense_strides
from opdock.toolkit._recording.trace import Trace

_MOST_RECORDINGS = 64
_MOST_RECORDED_BYTES = 64 << 20
_BYTES_PER_LAUNCH = 2000

_Prepared = TypeVar("_Prepared")


class Recording(NamedTuple):
    """A whole run for one set of shapes."""

    traces: Sequence[Any]
    """In running order."""
    homes: dict[Buffer, int]
    """The place of each temporary that is the memory of an output. The outputs' places follow the inputs'."""
    results: list[tuple[tuple[int, ...], Any]]
    """The shape and NumPy dtype of each output that the launches fill."""
    known: list[tuple[int, Array]]
    """The outputs that follow from shapes alone, with their positions among all outputs."""


class _Piece(NamedTuple):
    trace: Trace
    created: Buffer | None
    """The buffer of the stage's only result, if that is new and not a view of an input."""


class Recorder(Generic[_Prepared]):
    """Records a partition for each new set of shapes, and keeps what `prepare` makes of the recent recordings."""

    def __init__(
        self,
        graph: Partition,
        stages: Sequence[Stage],
        new_trace: Callable[[], Trace],
        prepare: Callable[[Recording], _Prepared],
    ) -> None:
        self._provider = graph.name
        self._feeds = [Value(value.name) for value in graph.inputs]
        self._on_host = [index for index, value in enumerate(graph.inputs) if value in graph.host_values]
        receiving = [
            Stage([feed], [value], partial(_receive, feed, value, index))
            for index, (feed, value) in enumerate(zip(self._feeds, graph.inputs))
        ]
        self._stages = [*receiving, *stages]
        writers = {value: index for index, stage in enumerate(self._stages) for value in stage.writes}
        self._filled = [
            (value, writers[value], np.dtype(np.float32) if value in graph.unrounded else value.dtype)
            for value in graph.outputs
            if value not in graph.host_values
        ]
        self._known = [(at, value) for at, value in enumerate(graph.outputs) if value in graph.host_values]
        self._host_values, self._new_trace, self._prepare = graph.host_values, new_trace, prepare
        # These two are replaced whole and never changed, so that threads need no lock.
        self._previous: tuple[Values, list[_Piece]] = {}, []
        self._kept: dict[Hashable, tuple[_Prepared, int]] = {}

    def prepared(self, inputs: Sequence[Any], context: RunContext | None = None) -> _Prepared:
        """The prepared recording for these shapes, and for the contents of the inputs that the host reads.

        Making a new one may build code, so it ends early if the run's `context` is cancelled.
        """
        key: list[Any] = []
        for tensor in inputs:
            key += tensor.shape, tensor.dtype
        for index in self._on_host:
            key.append(inputs[index].tobytes())
        if found := self._kept.get(tuple(key)):
            return found[0]
        try:
            return self._remember(tuple(key), *self._record(inputs, context or RunContext()))[0]
        except OpdockError:
            raise
        except MemoryError as error:
            raise Fail(f"There is not enough memory to prepare the run. {error}".strip()) from error
        except Exception as error:  # a node's refusal of its inputs has become an OpdockError by now
            raise compile_error(self._provider, error) from error

    def _remember(self, key: Hashable, recording: Recording, size: int) -> tuple[_Prepared, int]:
        kept = {key: (self._prepare(recording), size)}
        for old_key, old in reversed(self._kept.items()):
            size += old[1]
            if len(kept) == _MOST_RECORDINGS or size > _MOST_RECORDED_BYTES:
                break
            kept[old_key] = old
        self._kept = dict(reversed(kept.items()))
        return kept[key]

    def _record(self, inputs: Sequence[Any], context: RunContext) -> tuple[Recording, int]:
        values, pieces = self._update(inputs, context)
        traces = [piece.trace for piece in pieces if piece.trace.calls]
        pinned = {buffer for trace in traces for buffer in trace.pinned}
        homes: dict[Buffer, int] = {}
        for place, (value, writer, dtype) in enumerate(self._filled, Buffer.FIRST_INPUT + len(inputs)):
            traces.append(trace := self._new_trace())
            trace.site = pieces[writer].trace.site
            buffer = values[value].buffer
            homes[_deliver(trace, values[value], dtype, buffer not in pinned and buffer not in homes)] = place
        results = [(values[value].shape, dtype) for value, _, dtype in self._filled]
        known = [(position, _frozen(values[value])) for position, value in self._known]
        held = sum(values[value].nbytes for value in self._host_values)
        launches = sum(len(trace.calls) for trace in traces)
        return Recording(traces, homes, results, known), held + _BYTES_PER_LAUNCH * launches

    def _update(self, inputs: Sequence[Any], context: RunContext) -> tuple[Values, list[_Piece]]:
        old_values, old_pieces = self._previous
        values, pieces, changed = old_values.copy(), [], set[Value | None]()
        for index, (feed, given) in enumerate(zip(self._feeds, inputs)):
            fed = given.copy() if index in self._on_host else TensorType(given.dtype, given.shape)
            if not _is_same(fed, values.get(feed)):
                values[feed] = fed
                changed.add(feed)
        for stage, old in zip_longest(self._stages, old_pieces):
            if old is not None and changed.isdisjoint(stage.reads):
                pieces.append(old)
                continue
            context.check()
            trace, results = self._record_stage(stage, values)
            created = _created(results, stage, values)
            before = old and old.created
            # Writing to the same buffer as before keeps the change from spreading to the readers.
            if created and before and before.size == created.size and trace.replace_buffer(created, before):
                trace.pinned = {before if buffer is created else buffer for buffer in trace.pinned}
                results[0].buffer = created = before
            pieces.append(_Piece(trace, created))
            for value, result in zip(stage.writes, results):
                if value is not None and not _is_same(result, values.get(value)):
                    values[value] = result
                    changed.add(value)
        self._previous = values, pieces
        return values, pieces

    def _record_stage(self, stage: Stage, values: Values) -> tuple[Trace, Sequence[Any]]:
        try:
            return (trace := self._new_trace()), stage.record(trace, values)
        except CannotFuse:
            if stage.record_apart is None:
                raise
        return (trace := self._new_trace()), stage.record_apart(trace, values)  # what the attempt recorded is dropped


def _created(results: Sequence[Any], stage: Stage, values: Values) -> Buffer | None:
    if len(results) != 1 or type(results[0]) is not Tensor or results[0].buffer.place != Buffer.TEMPORARY:
        return None
    buffer = results[0].buffer
    return None if any(getattr(values[value], "buffer", None) is buffer for value in stage.reads) else buffer


def _is_same(new: Any, old: Any) -> bool:
    if old is None or new.shape != old.shape or new.dtype != old.dtype:
        return False
    if type(new) is Tensor:
        return new.buffer is old.buffer and new.strides == old.strides and new.start == old.start
    return type(new) is TensorType or new.tobytes() == old.tobytes()


def _receive(feed: Value, value: Value, index: int, trace: Trace, values: Values) -> list[Any]:
    fed = values[feed]
    is_unrounded = is_float16(value) and fed.dtype == np.float32
    if value.dtype is not None and fed.dtype != value.dtype and not is_unrounded:
        raise InvalidArgument(f"The value {value.name!r} is {fed.dtype}, but the model says that it is {value.dtype}.")
    if type(fed) is not TensorType or fed.dtype.kind in "OUS":  # the host reads it, or its shape
        return [fed]
    shape: Any = fed.shape
    buffer = Buffer(math.prod(shape) * fed.dtype.itemsize, Buffer.FIRST_INPUT + index)
    tensor = Tensor(buffer, dtype_name(fed.dtype), shape, dense_strides(shape))
    trace.site = CallSite((), [tensor], [tensor])
    return [trace.copy(tensor, trace.empty(shape), "widen") if tensor.dtype == "float16" else tensor]


def _deliver(trace: Trace, tensor: Tensor, dtype: DType | None, movable: bool) -> Buffer:
    """The buffer to be the caller's. Where it can, that is the one that the result is computed in."""
    buffer, narrow = tensor.buffer, dtype == np.float16
    whole = tensor.is_contiguous and tensor.size * tensor.item_size == buffer.size
    if movable and whole and buffer.place == Buffer.TEMPORARY and not narrow:
        return buffer
    try:
        result = trace.empty(tensor.shape, "float16" if narrow else tensor.dtype)
    except MemoryError as error:
        raise trace.site.error(error) from None
    is_reordered = tensor.size * tensor.item_size == buffer.size and not tensor.is_contiguous
    return trace.copy(tensor, result, "narrow" if narrow else "relayout" if is_reordered else "copy").buffer


def _frozen(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
