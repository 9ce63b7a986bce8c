"""Showing a terminal what a command is doing."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator

from opdock._escaping import printable

_LEAST_SECONDS_BETWEEN_COUNTS = 0.05


class _Forwarding(logging.Handler):
    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        self._show(record.getMessage())


@contextlib.contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """One line on standard error that is rewritten and then erased. Only a terminal gets it.

    It also shows what loading and compiling report to the logger "opdock.progress".
    """
    shown, shown_at = "", 0.0

    def rewrite(stage: str) -> None:
        nonlocal shown, shown_at
        stage = printable(stage)
        is_count = stage.partition(" ")[0] == shown.partition(" ")[0]
        if sys.stderr.isatty() and not (is_count and time.monotonic() < shown_at + _LEAST_SECONDS_BETWEEN_COUNTS):
            print(f"\r{stage.ljust(len(shown))}\r", end="", file=sys.stderr, flush=True)
            shown, shown_at = stage, time.monotonic()

    log, handler = logging.getLogger("opdock.progress"), _Forwarding(rewrite)
    if sys.stderr.isatty():
        log.addHandler(handler)
        log.setLevel(logging.DEBUG)
        log.propagate = False
    try:
        yield rewrite
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
        log.propagate = True
        rewrite("")
