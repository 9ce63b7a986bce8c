"""The harness of `opdock bench` and of the project's benchmarks.

Each side has a process of its own. They take turns in short bursts, so that noise hits all alike.
"""

import contextlib
import os
import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opdock._session.providers import ProviderList
from opdock._tools.diagnostics.runner import FeedStream
from opdock._tools.diagnostics.subject import Progress, silent

_PAUSE_SECONDS = 0.1
"""For one side's spinning threads to rest before the next side starts."""


@dataclass(eq=False)
class Side:
    """A runtime with a model. Once a request to its process has failed, the rest give None."""

    runtime: str
    model: str | bytes
    stream: Callable[[], FeedStream]
    """It is pickled, so the process must be able to import it."""
    threads: int
    providers: ProviderList | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    period: int = 1
    """The runs after which the stream repeats. A turn holds whole cycles, and the first cycle is not timed."""
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Those of the inputs to fix at load."""
    error: str | None = None
    startup: dict[str, Any] = field(default_factory=dict)
    rounds: list[list[float]] = field(default_factory=list)
    """The times of the runs in each."""

    @contextlib.contextmanager
    def started(self) -> Iterator[None]:
        environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **self.environment}
        command = [sys.executable, "-P", "-m", "opdock._tools.diagnostics.runner"]
        # In a session of its own, Ctrl-C reaches only this process, which ends it.
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
        )
        try:
            stream = pickle.dumps(self.stream)
            model = self.runtime, self.model, self.providers, self.threads, self.shapes
            self.startup = self.call("load", *model, stream)
            self.call("burst", max(1, self.period - 1), 0)
            yield
        finally:
            self._process.kill()
            self._process.communicate()

    def call(self, *request: Any) -> Any:
        """A method of the process's `Runner`, by its name."""
        if self.error:
            return None
        try:
            self._process.stdin.write(pickle.dumps(request))
            self._process.stdin.flush()
            result, self.error = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            result, self.error = None, f"Its process ended with status {self._process.wait()}."
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            result, self.error = None, f"Its options cannot be sent to another process: {error}."
        return result

    def ratio(self, other: "Side", average: Callable[[list[float]], float]) -> float:
        """Its time over the other's: the median over the rounds, in each of which the runs are averaged."""
        return statistics.median(average(own) / average(theirs) for own, theirs in zip(self.rounds, other.rounds))


def take_turns(
    sides: Sequence[Side], rounds: int, seconds: float, *, in_step: bool = False, progress: Progress = silent
) -> None:
    """A turn lasts `seconds`. With `in_step` the others make as many runs as the first, and so see the same feeds."""
    for index in range(rounds):
        progress(f"Round {index + 1} of {rounds}")
        length = 1, seconds
        for side in sides:
            time.sleep(min(_PAUSE_SECONDS, seconds) if len(sides) > 1 else 0)
            side.rounds.append(times := side.call("burst", *length, side.period))
            if in_step and times:
                length = len(times), 0
