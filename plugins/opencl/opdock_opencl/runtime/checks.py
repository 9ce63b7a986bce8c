"""Errors that may still be waiting behind a tensor. Work is only queued, so they come when the host reads it."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyopencl as cl

from opdock.errors import OpdockError

_MOST_CHECKS = 64
_COMPLETE = cl.command_execution_status.COMPLETE


class Check:
    """The commands of one run or transfer.

    A driver may end any of them, as a watchdog does, and tell only that command's event. Later commands then go on
    with whatever the buffers held before.
    """

    def __init__(
        self,
        blame: Callable[[int, str], OpdockError],
        events: Iterable[cl.Event] = (),
        bad_data: Callable[[], OpdockError | None] | None = None,
    ) -> None:
        """`blame` takes a command's position and what befell it. `bad_data` asks what the kernels have reported."""
        self.events = list(events)
        self._blame, self._bad_data = blame, bad_data

    def error(self) -> OpdockError | None:
        """Waits for the commands."""
        bad_data = self._bad_data
        error = self._termination() or (bad_data() if bad_data else None)
        if error is None:
            self.events, self._bad_data = [], None
        return error

    def is_known_good(self) -> bool:
        """Never waits."""
        return not self._bad_data and all(map(is_done, self.events[-1:])) and not self.error()

    def _termination(self) -> OpdockError | None:
        first = None
        for position, event in enumerate(self.events):  # to the end, so that none outlives the error
            if (status := _final_status(event)) != _COMPLETE and first is None:
                name = cl.status_code.to_string(status, "status %d")  # type: ignore[operator]
                first = self._blame(position, f"the OpenCL driver ended it with {name}")
        return first


def raise_first(checks: Sequence[Check]) -> None:
    for error in [check.error() for check in checks]:
        if error:
            raise error


def inherited_checks(inputs: Sequence[Any]) -> list[Check]:
    distinct = dict.fromkeys(check for tensor in inputs for check in getattr(tensor, "checks", ()))
    checks = [check for check in distinct if not check.is_known_good()]
    if len(checks) > _MOST_CHECKS:  # outputs that are fed back for ever must not pile them up
        return [check for check in checks if check.error()][:1]
    return checks


def is_done(event: cl.Event) -> bool:
    return _status(event) <= _COMPLETE


def _final_status(event: cl.Event) -> int:
    if (status := _status(event)) > _COMPLETE:
        with contextlib.suppress(cl.Error):  # it says only that something failed, and the status says what
            event.wait()
        status = _status(event)
    return status


def _status(event: cl.Event) -> int:
    try:
        return event.command_execution_status
    except cl.Error as error:  # a device that is lost answers nothing
        return int(error.code)
