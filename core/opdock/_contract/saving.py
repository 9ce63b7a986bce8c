"""Calling a provider to save or load its work. A failure costs only time, and a warning says whose it was."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from opdock._cache.records import check_plain
from opdock._contract.executable import Executable, reason_of
from opdock._contract.provider import Provider

log = logging.getLogger("opdock")


def saved_work(provider: Provider, executable: Executable) -> Any:
    """None if it declines or fails. The graph is then saved without it."""
    try:
        saved = executable.save()
        if provider.checks_results:
            check_plain(saved)
    except Exception as error:
        _warn(f"{provider.name} failed to save its work, so the next start compiles it again", error)
        return None
    return saved


@contextlib.contextmanager
def reporting_load(provider: Provider) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _warn(f"{provider.name} failed to load its saved work, so it is compiled again", error)
        raise


def _warn(what: str, error: Exception) -> None:
    log.warning("%s: %s", what, reason_of(error), exc_info=log.isEnabledFor(logging.DEBUG))
