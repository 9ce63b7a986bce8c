"""A run that the caller advances."""

import time
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from typing import Any

from opdock._contract.executable import Launch, Launches, RunContext
from opdock._session.arguments import wrong_type
from opdock._session.ort_value import OrtValue
from opdock._session.results import owned
from opdock.errors import Fail


class SteppedRun(Iterator[Launch]):
    """Each `next` starts one piece of work, and says what it was. Only reading `outputs` waits for a device."""

    def __init__(
        self, launches: Launches, context: RunContext, finish: Callable[[Sequence[Any]], list[OrtValue]]
    ) -> None:
        self._launches: Launches | None = launches
        self._context = context
        self._finish = finish
        self._values: list[OrtValue] | None = None

    def __next__(self) -> Launch:
        launches, self._launches = self._launches, None  # so that any error ends the run
        if launches is None:
            raise StopIteration
        self._context.check()
        try:
            launch = next(launches)
        except StopIteration as finished:
            self._values = self._finish(finished.value)
            raise StopIteration from None
        self._launches = launches
        return launch

    def advance(self, seconds: float) -> bool:
        """Start at least one piece, and more until this much of the host's time has passed. Returns `done`."""
        if not isinstance(seconds, Real):
            raise wrong_type("seconds", "a number", seconds)
        deadline = time.perf_counter() + seconds
        for _ in self:
            if time.perf_counter() >= deadline:
                break
        return self.done

    @property
    def done(self) -> bool:
        """Whether every piece has been started."""
        return self._values is not None

    @property
    def ort_values(self) -> list[OrtValue]:
        """The outputs, where they were computed. Any pieces that are left are run first."""
        for _ in self:
            pass
        if self._values is None:
            raise Fail("The run has no outputs: it failed or was closed.")
        return self._values

    @property
    def outputs(self) -> list[Any]:
        """The outputs as `run` gives them. Any pieces that are left are run first."""
        return owned([value._contents for value in self.ort_values], ())

    def close(self) -> None:
        """Abandon the run and free its memory."""
        launches, self._launches = self._launches, None
        if launches is not None:
            launches.close()
