"""State that belongs to the whole process, kept sound through Ctrl-C and forks."""

import gc
import os
import threading
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")

_pending: dict[object, tuple[int, Callable[[], object]]] = {}
"""What must still be undone, and by which thread."""


def per_process(make: Callable[[], _Result]) -> Callable[[], _Result]:
    """Gives each process an object of its own, since a fork copies no thread, and may copy a lock that is held."""
    made: dict[int, _Result] = {}
    return lambda: made.get(os.getpid()) or made.setdefault(os.getpid(), make())


def temporarily(change: Callable[[], object], undo: Callable[[], object], work: Callable[[], _Result]) -> _Result:
    """Change the process for the length of a call. `undo` may be called twice, or before `change` has finished.

    This is no context manager, since Ctrl-C can come between the end of a block and the start of its `__exit__`.
    """
    token = object()
    try:
        try:
            _pending[token] = threading.get_ident(), undo
            change()
            return work()
        finally:
            _undo(token)
    finally:
        _undo(token)  # in case that was interrupted


def without_collecting(work: Callable[[], _Result]) -> _Result:
    """Loading makes many objects and little garbage, so collecting would only slow it, and more than linearly."""
    return temporarily(gc.disable, gc.enable, work) if gc.isenabled() else work()


def _undo(token: object) -> None:
    if token in _pending:
        _pending[token][1]()
        del _pending[token]


def _undo_for_lost_threads() -> None:
    for token, (thread, _) in list(_pending.items()):
        if thread != threading.get_ident():
            _undo(token)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_undo_for_lost_threads)
