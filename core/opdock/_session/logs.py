"""onnxruntime's severities, as levels of the logger "opdock"."""

import contextlib
import logging
from collections.abc import Iterator

from opdock.errors import InvalidArgument

log = logging.getLogger("opdock")

_LEVELS = dict(enumerate((logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)))
_borrowed: list[int] = []
"""The logger's own level, then those that loading sessions have asked for. Empty while none has."""


class _Console(logging.Handler):
    """Shows what was asked for in a program that has not set logging up, where Python shows only warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        if log.handlers == [self] and not logging.root.handlers and logging.lastResort:
            logging.lastResort.emit(record)


_console = _Console()


def set_default_logger_severity(severity: int, /) -> None:
    """Log from this severity up: 0 verbose, 1 information, 2 warnings, 3 errors, 4 fatal errors."""
    log.setLevel(_level(severity))
    log.addHandler(_console)


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """No effect: severity 0 already shows everything."""


@contextlib.contextmanager
def session_severity(severity: int) -> Iterator[None]:
    """Log at a session's own severity while it loads. -1 keeps the default."""
    if severity == -1:
        yield
        return
    level = _level(severity)
    with _console.lock or contextlib.nullcontext():  # logging renews its locks after a fork
        _borrowed.extend([level] if _borrowed else [log.level, level])
        set_default_logger_severity(severity)
    try:
        yield
    finally:
        with _console.lock or contextlib.nullcontext():
            del _borrowed[_borrowed.index(level, 1)]
            log.setLevel(_borrowed.pop() if len(_borrowed) == 1 else _borrowed[-1])


def _level(severity: int) -> int:
    if severity not in _LEVELS:
        raise InvalidArgument(f"A log severity is 0 (verbose) to 4 (fatal), not {severity!r}.")
    return _LEVELS[severity]
