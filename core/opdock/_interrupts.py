"""Short stretches of work that neither Ctrl-C nor a fork may leave half done."""

import logging  # noqa: F401  # so that a fork takes its lock after ours, as a block that logs does
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Generic, TypeVar

_Result = TypeVar("_Result")

_lock = threading.RLock()  # one for all, since a fork would take several in no safe order
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class lazy_property(Generic[_Result]):
    """`functools.cached_property` without the lock that it has in Python 3.11, which a fork may copy while held."""

    def __init__(self, compute: Callable[[Any], _Result]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _Result:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C, a fork, and other threads' use of this all wait until the block ends. It can be nested."""
    with _postponing_ctrl_c(), _lock:
        yield


@contextmanager
def _postponing_ctrl_c() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield  # nothing is raised on this thread
        return
    presses: list[FrameType | None] = []

    def postpone(_: int, frame: FrameType | None) -> None:
        presses.append(frame)

    signal.signal(signal.SIGINT, postpone)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is postpone:  # or a library that was imported meanwhile has set its own
            signal.signal(signal.SIGINT, handler)
        if presses:
            handler(signal.SIGINT, presses.pop())
