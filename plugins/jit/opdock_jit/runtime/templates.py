"""Remembering what a launching function recorded, to record it again cheaply.

A model repeats its layers, and a new shape changes only some of them, so most calls have been seen before
with other buffers.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

from opdock.toolkit.recording import Buffer, Tensor
from opdock_jit.runtime.trace import Call, Trace

_MOST_TEMPLATES = 512

_Launcher = TypeVar("_Launcher", bound=Callable[..., None])


class _Template(NamedTuple):
    trace: Trace
    references: list[tuple[int, int, int]]
    """For each word that awaits a buffer: its position, its launch, and the buffer's index."""
    own_buffers: list[Buffer]
    """Indexed after the arguments' buffers: temporaries and tables."""
    overread: list[int]


def templated(launcher: _Launcher) -> _Launcher:
    """For a function of a trace, tensors, lists, named tuples and hashable values that reads no tensor's contents."""
    templates: dict[Hashable, _Template] = {}

    @wraps(launcher)
    def launch(trace: Trace, *arguments: Any) -> None:
        indices: dict[Buffer, int] = {}
        key = trace.compiler, trace.threads, _signature(arguments, indices)
        template = templates.get(key)
        if template is None:
            if len(templates) >= _MOST_TEMPLATES:
                templates.clear()
            draft = type(trace)(trace.compiler, trace.threads)
            launcher(draft, *arguments)
            template = templates[key] = _template(draft, dict(indices))
        _append(trace, template, list(indices))

    return cast(_Launcher, launch)


def _signature(items: Sequence[Any], indices: dict[Buffer, int]) -> tuple[Any, ...]:
    parts: list[Any] = []
    for item in items:
        if type(item) is Tensor:
            index = indices.setdefault(item.buffer, len(indices))
            parts += item.shape, item.strides, item.start, item.dtype, index, item.buffer.place == Buffer.TEMPORARY
        elif type(item) is list or hasattr(item, "_fields"):
            parts.append(_signature(item, indices))
        else:
            parts.append(item)
    return tuple(parts)


def _template(draft: Trace, indices: dict[Buffer, int]) -> _Template:
    given = len(indices)
    references = [(at, launch, indices.setdefault(buffer, len(indices))) for at, launch, buffer in draft.references]
    overread = [indices[buffer] for buffer in draft.pinned if buffer in indices]
    draft.references, draft.pinned = [], set()  # or the template would keep weights alive
    return _Template(draft, references, list(indices)[given:], overread)


def _append(trace: Trace, template: _Template, buffers: list[Buffer]) -> None:
    draft, words, launches = template.trace, len(trace.words), len(trace.calls)
    buffers += (Buffer(own.size) if own.array is None else own for own in template.own_buffers)
    trace.references += [(words + at, launches + launch, buffers[index]) for at, launch, index in template.references]
    trace.pinned.update(buffers[index] for index in template.overread)
    trace.words += draft.words
    for function, first_word, items, cycles, name, _, complaint in draft.calls:
        trace.calls.append(Call(function, words + first_word, items, cycles, name, trace.site, complaint))
    trace.scratch_bytes = max(trace.scratch_bytes, draft.scratch_bytes)
