"""onnxruntime's severities, as levels of the logger "opdock"."""

import contextlib
import logging
from collections.abc import Callable
from typing import TypeVar

from opdock._session.arguments import integer
from opdock._session.process_state import temporarily
from opdock.errors import InvalidArgument

log = logging.getLogger("opdock")

_LEVELS = dict(enumerate((logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)))
_OWN = object()
_borrowed: dict[object, int] = {}
"""The logger's own level, then those that loading sessions have asked for. Empty while none has."""

_Result = TypeVar("_Result")


class _Console(logging.Handler):
    """Shows what was asked for in a program that has not set logging up, where Python shows only warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        if log.handlers == [self] and not logging.root.handlers and logging.lastResort:
            logging.lastResort.emit(record)


_console = _Console()


def set_default_logger_severity(severity: int, /) -> None:
    """Log from this severity up: 0 verbose, 1 information, 2 warnings, 3 errors, 4 fatal errors."""
    _ask(_OWN, _level(severity))
    _give_back(None)


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """No effect: severity 0 already shows everything."""


def at_severity(severity: int, work: Callable[[], _Result]) -> _Result:
    """Log at a session's own severity while it loads. -1 keeps the default."""
    if severity == -1:
        return work()
    level, borrower = _level(severity), object()
    return temporarily(lambda: _ask(borrower, level), lambda: _give_back(borrower), work)


def _ask(borrower: object, level: int) -> None:
    with _console.lock or contextlib.nullcontext():  # logging renews its locks after a fork
        _borrowed.setdefault(_OWN, log.level)
        _borrowed[borrower] = level
        log.setLevel(level)
        if _console not in log.handlers:
            log.addHandler(_console)


def _give_back(borrower: object) -> None:
    with _console.lock or contextlib.nullcontext():
        _borrowed.pop(borrower, None)
        if _borrowed:
            log.setLevel([*_borrowed.values()][-1])
        if len(_borrowed) == 1:
            _borrowed.clear()


def _level(severity: int) -> int:
    if integer(severity, "A log severity") not in _LEVELS:
        raise InvalidArgument(f"A log severity is 0 (verbose) to 4 (fatal), not {severity!r}.")
    return _LEVELS[severity]
