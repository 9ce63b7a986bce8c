"""Going through a partition's stages once, to make a recording."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opdock._contract.executable import RunContext
from opdock._contract.provider import Partition
from opdock._ir.float16 import is_float16
from opdock._ir.graph import Node, Value
from opdock._ir.traits import SHAPE_READERS
from opdock._ir.types import DType, TensorType, dtype_name
from opdock.errors import InvalidArgument
from opdock.toolkit._recording.epilogues import CannotFuse
from opdock.toolkit._recording.primitives import CallSite
from opdock.toolkit._recording.recording import Aliases, Recording, interned
from opdock.toolkit._recording.size_arrays import SizeArray
from opdock.toolkit._recording.sizes import Tape, coincide
from opdock.toolkit._recording.stages import Choice, Stage, Stages, Values
from opdock.toolkit._recording.tensors import Buffer, Tensor, dense_strides
from opdock.toolkit._recording.trace import Trace


def record(
    graph: Partition,
    stages: Stages,
    new_trace: Callable[[], Trace],
    tape: Tape,
    fed: Sequence[Any],
    aliases: Aliases,
    context: RunContext,
) -> Recording:
    values: Values = {
        value: _received(value, each, index) for index, (value, each) in enumerate(zip(graph.inputs, fed))
    }
    writable = _writable(graph, values, aliases)

    def new_stage_trace() -> Trace:
        trace = new_trace()
        trace.writable = writable
        return trace

    walk = _Walk(values, new_stage_trace, tape, context)
    traces, sites = walk.through(stages), walk.sites
    tape.cause = None

    pinned = {buffer for trace in traces for buffer in trace.pinned}
    homes: dict[Buffer, int] = {}
    in_place = set[Value]()
    filled = [value for value in graph.outputs if value not in graph.host_values]
    results = interned(
        (values[value].shape, np.dtype(np.float32) if value in graph.unrounded else value.dtype) for value in filled
    )
    for place, (value, (_, dtype)) in enumerate(zip(filled, results), Buffer.FIRST_INPUT + len(fed)):
        if writable.get(value) is values[value] and values[value].dtype == dtype_name(dtype):
            homes[values[value].buffer] = place
            in_place.add(value)
            continue
        traces.append(trace := new_trace())
        trace.site, buffer = sites.get(value, trace.site), values[value].buffer
        homes[_deliver(trace, values[value], dtype, buffer not in pinned and buffer not in homes)] = place
    known = [(position, values[value]) for position, value in enumerate(graph.outputs) if value in graph.host_values]
    updated = frozenset(position for position, value in enumerate(graph.outputs) if value in in_place)
    return Recording([trace for trace in traces if trace.calls], homes, results, known, tape, updated, context.check)


def _writable(graph: Partition, values: Values, aliases: Aliases) -> dict[Value | None, Tensor]:
    """The inputs that only the node reads which gives the output in the same memory, by those outputs."""
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in graph.nodes if aliases else ():
        for value in () if node.operator in SHAPE_READERS else node.operands:
            readers[value].append(node)
    pairs = [(graph.outputs[output], graph.inputs[at]) for output, at in aliases]
    return {y: values[x] for y, x in pairs if len(readers[x]) == 1 and y in readers[x][0].outputs}


@dataclass
class _Walk:
    values: Values
    new_trace: Callable[[], Trace]
    tape: Tape
    context: RunContext
    sites: dict[Value | None, CallSite] = field(default_factory=dict)

    def through(self, stages: Stages) -> list[Trace]:
        traces: list[Trace] = []
        for stage in stages:
            self.context.check()
            self.tape.cause = stage.node
            traces += self._choose(stage) if isinstance(stage, Choice) else [self._record(stage)]
        return traces

    def _record(self, stage: Stage) -> Trace:
        try:
            results = stage.record(trace := self.new_trace(), self.values)
        except CannotFuse:
            if stage.record_apart is None:
                raise
            results = stage.record_apart(trace := self.new_trace(), self.values)  # what the attempt recorded is dropped
        self.values.update((value, result) for value, result in zip(stage.writes, results) if value is not None)
        self.sites.update(dict.fromkeys(stage.writes, trace.site))
        return trace

    def _choose(self, choice: Choice) -> list[Trace]:
        """A condition on the host is under a guard already, so only its branch is recorded."""
        condition = choice.condition(fork := self.new_trace(), self.values)
        fork.site = site = CallSite((choice.node,), [condition], [])
        if condition.size != 1:
            raise site.error(ValueError(f"a condition has {condition.size} elements instead of one"))
        if not isinstance(condition, Tensor):
            return self.through(choice.branches[not condition.item()])
        joined: dict[Value, Tensor] = {}
        first, second = (self._branch(stages, site, joined, at == 1) for at, stages in enumerate(choice.branches))
        first[-1].skip_unless(Tensor.scalar(False, "bool"), sum(len(trace.calls) for trace in second))
        fork.skip_unless(condition, sum(len(trace.calls) for trace in first))
        self.values.update(joined)
        return [fork, *first, *second]

    def _branch(self, stages: Stages, site: CallSite, joined: dict[Value, Tensor], is_last: bool) -> list[Trace]:
        """It ends by copying its results to where the other branch does."""
        end, node = self.new_trace(), site.nodes[0]
        end.site = site
        try:
            traces = self.through(stages)
        except InvalidArgument as error:  # that counts only if the branch is taken
            if is_last and not joined:
                raise
            self.tape.cause = node
            for value in node.captures:  # no guard says for which other sizes it would fail too
                _fix_sizes(self.values.get(value))
            end.fail(str(error))
            return [end]
        for value in node.results:
            result = self.values[value]
            if value not in joined:
                joined[value] = end.empty(result.shape, "float32" if is_float16(value) else result.dtype, result.order)
            end.copy(result, joined[value])
        return [*traces, end]


def _fix_sizes(x: Any) -> None:
    for size in x if isinstance(x, SizeArray) else getattr(x, "shape", ()):
        int(size)


def _received(value: Value, fed: Any, index: int) -> Any:
    is_unrounded = is_float16(value) and fed.dtype == np.float32
    if value.dtype is not None and fed.dtype != value.dtype and not is_unrounded:
        raise InvalidArgument(f"The value {value.name!r} is {fed.dtype}, but the model says that it is {value.dtype}.")
    if type(fed) is not TensorType or fed.dtype.kind in "OUS":  # the host reads it, or its shape
        return fed
    shape: Any = fed.shape
    buffer = Buffer(math.prod(shape) * fed.dtype.itemsize, Buffer.FIRST_INPUT + index)
    return Tensor(buffer, dtype_name(fed.dtype), shape, dense_strides(shape))


def _deliver(trace: Trace, tensor: Tensor, dtype: DType, movable: bool) -> Buffer:
    """The buffer to be the caller's. Where it can, that is the one that the result is computed in."""
    buffer, wanted = tensor.buffer, dtype_name(dtype)
    is_whole = coincide(tensor.size * tensor.item_size, buffer.size)
    if movable and is_whole and tensor.is_contiguous and buffer.place == Buffer.TEMPORARY and wanted == tensor.dtype:
        return buffer
    try:
        result = trace.empty(tensor.shape, wanted)
    except MemoryError as error:
        raise trace.site.error(error) from None
    if wanted != tensor.dtype:
        return trace.copy(tensor, result, "narrow" if wanted == "float16" else "widen").buffer
    return trace.copy(tensor, result, "relayout" if is_whole and not tensor.is_contiguous else "copy").buffer
