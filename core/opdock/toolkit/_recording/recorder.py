"""From a run's inputs to a recording that serves them: one that is kept, or else a new one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from opdock._contract.executable import Recordings, RunContext, Specialization, compile_error
from opdock._contract.provider import Partition
from opdock._interrupts import lazy_property, uninterrupted
from opdock._session.process_state import without_collecting
from opdock.errors import Fail, OpdockError
from opdock.toolkit._recording.recording import Aliases, Recording, restored_outputs, saved_outputs
from opdock.toolkit._recording.signature import Signature

if TYPE_CHECKING:  # a saved recording needs neither
    from opdock.toolkit._recording.stages import Stages
    from opdock.toolkit._recording.trace import Trace

_MOST_RECORDINGS = 64
_MOST_RECORDED_BYTES = 64 << 20
_BYTES_PER_LAUNCH = 4000
_MOST_RECENT_SHAPES = 32

_Prepared = TypeVar("_Prepared")
_shape_of, _dtype_of = attrgetter("shape"), attrgetter("dtype")


class _Kept(NamedTuple):
    kind: list[Any]
    fit: Callable[[Sequence[int]], Any]
    nbytes: int
    recording: Recording


class Recorder(Generic[_Prepared]):
    """`prepare` gets each new recording. It returns a function from a run's arguments to whatever is replayed, or to
    None if a guard fails. The simplest is `recording.sizes_for`.

    `stages` may be a function that gives them, to be called for each new recording. `on_record` is called after each.

    Threads need no lock: what is kept never changes, and at worst two of them record the same.
    """

    def __init__(
        self,
        graph: Partition,
        stages: Stages | Callable[[], Stages],
        new_trace: Callable[[], Trace],
        prepare: Callable[[Recording], Callable[[Sequence[int]], _Prepared | None]],
        on_record: Callable[[], None] = lambda: None,
    ) -> None:
        self._graph, self._stages, self._new_trace, self._prepare = graph, stages, new_trace, prepare
        self._on_record = on_record
        self._kept: Sequence[_Kept] = ()
        """From the last one used."""
        self._recent: dict[Hashable, tuple[tuple[Any, ...], Aliases, _Prepared]] = {}
        self.recordings = Recordings()

    @lazy_property
    def signature(self) -> Signature:
        return Signature(self._graph)

    def save(self, save_prepared: Callable[[Any], Any]) -> Any:
        """The recordings as plain data, with what `save_prepared` makes of each result of `prepare`."""
        kept = [(each.kind, each.nbytes, saved_outputs(each.recording), save_prepared(each.fit)) for each in self._kept]
        return self.signature.on_host, kept, [tuple(vars(each).values()) for each in self.recordings.specializations]

    def restore(self, saved: Any, load_prepared: Callable[[Recording, Any], Any]) -> None:
        """Take what `save` gave. `load_prepared` gets each recording, without its traces and tape, and its data."""
        on_host, kept, specializations = saved
        vars(self)["signature"] = Signature(self._graph, on_host)
        recordings = [restored_outputs(*outputs) for _, _, outputs, _ in kept]
        self._kept = [
            _Kept(list(_as_tuples(kind)), load_prepared(recording, prepared), nbytes, recording)
            for (kind, nbytes, _, prepared), recording in zip(kept, recordings)
        ]
        self.recordings = Recordings(0, [Specialization(*each) for each in specializations])

    def prepared(self, inputs: Sequence[Any], context: RunContext | None = None, aliases: Aliases = ()) -> _Prepared:
        """What to replay for these shapes, and for the contents of the inputs that the host reads.

        With the `aliases` of its `BoundOutputs`, a recording may update inputs: its `in_place` says which.

        Making a new recording may build code, so it ends early if the run's `context` is cancelled.
        """
        shapes, dtypes = tuple(map(_shape_of, inputs)), tuple(map(_dtype_of, inputs))
        on_host, recent = self.signature.on_host, self._recent
        key = (shapes, *[inputs[index].tobytes() for index in on_host]) if on_host else shapes
        if (last := recent.get(key)) is not None and last[0] == dtypes and last[1] == aliases:  # quicker than hashing
            return last[2]
        kind, arguments = self.signature.of(inputs, shapes)
        found = self._fitted(inputs, aliases, [*kind, dtypes, aliases], arguments, context)
        if len(recent) >= _MOST_RECENT_SHAPES:
            with contextlib.suppress(KeyError, RuntimeError, StopIteration):  # another thread is at it too
                del recent[next(iter(recent))]
        self._recent[key] = dtypes, aliases, found
        return found

    def _fitted(
        self, inputs: Sequence[Any], aliases: Aliases, kind: list[Any], arguments: list[int], context: RunContext | None
    ) -> _Prepared:
        for index, each in enumerate(kept := self._kept):
            if each.kind == kind and (found := each.fit(arguments)) is not None:
                if index:
                    self._kept = each, *kept[:index], *kept[index + 1 :]
                return found
        try:
            return without_collecting(lambda: self._record(inputs, aliases, kind, arguments, context or RunContext()))
        except OpdockError:
            raise
        except MemoryError as error:
            raise Fail(f"There is not enough memory to prepare the run. {error}".strip()) from error
        except Exception as error:  # a node's refusal of its inputs has become an OpdockError by now
            raise compile_error(self._graph.name, error) from error

    def _record(
        self, inputs: Sequence[Any], aliases: Aliases, kind: list[Any], arguments: Sequence[int], context: RunContext
    ) -> Any:
        with uninterrupted():
            from opdock.toolkit._recording.walk import record

        stages = self._stages() if callable(self._stages) else self._stages
        tape, fed = self.signature.symbolic(inputs)
        recording = record(self._graph, stages, self._new_trace, tape, fed, aliases, context)
        held = sum(trace.table_bytes + _BYTES_PER_LAUNCH * len(trace.calls) for trace in recording.traces)
        new = _Kept(
            kind, self._prepare(recording), held + sum(8 * array.size for _, array in recording.known), recording
        )
        if (found := new.fit(arguments)) is None:
            raise RuntimeError("a recording does not serve the shapes that it was made for")
        kept = [new, *self._kept][:_MOST_RECORDINGS]
        while len(kept) > 1 and sum(each.nbytes for each in kept) > _MOST_RECORDED_BYTES:
            kept.pop()
        if len(kept) <= len(self._kept):
            self._recent = {}  # or it would keep those that are dropped
        self._kept = kept
        self.recordings = Recordings(self.recordings.count + 1, self.signature.specializations(tape, inputs))
        self._on_record()
        return found


def _as_tuples(item: Any) -> Any:
    return tuple(map(_as_tuples, item)) if isinstance(item, list) else item
