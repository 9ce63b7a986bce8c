"""Timing whole runs, side by side."""

import contextlib
import importlib.util
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdock._contract.device import HOST, move
from opdock._load.source import ModelLike, Source
from opdock._session.cores import usable_cores
from opdock._session.feeds import convert
from opdock._session.providers import CPU_ALIAS, ProviderList
from opdock._session.request import Feeds
from opdock._tools.diagnostics.inputs import ModelInputs, Sizes
from opdock._tools.diagnostics.subject import (
    FORMAT_VERSION,
    Progress,
    begin,
    check_count,
    check_list,
    check_number,
    chosen_providers,
    describe_feeds,
    naming_lack_of_memory,
    silent,
)

_ROUNDS = 10
_PAUSE_SECONDS = 0.1
"""For one side's spinning threads to rest before the next side starts."""
_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


@dataclass(frozen=True, kw_only=True)
class BenchSide:
    """One runtime with one list of providers. If it has an `error`, it has no measurements."""

    runtime: str
    providers: tuple[str, ...]
    error: str | None = None
    version: str | None = None
    runs: int = 0
    latency_seconds: Mapping[str, float] | None = None
    """By "min", "p50", "p90", "p99" and "max"."""
    ratio: float | None = None
    """Its time over that of the first side that works: the median over the rounds."""
    import_seconds: float | None = None
    load_seconds: float | None = None
    first_run_seconds: float | None = None
    peak_bytes: int | None = None
    """Of the process's resident memory, on Linux and macOS."""


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    format_version: int = FORMAT_VERSION
    inputs: Mapping[str, str]
    threads: int
    sides: tuple[BenchSide, ...]


class _Side:
    """A runner's process. Once a request has failed, the rest give None."""

    def __init__(self, runtime: str, providers: ProviderList, names: Sequence[str]) -> None:
        self.runtime, self.providers, self.names = runtime, providers, tuple(names)
        self.error: str | None = None
        self.startup: dict[str, Any] = {}
        self.rounds: list[list[float]] = []

    def __enter__(self) -> "_Side":
        environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "OPDOCK_PROVIDERS": ""}
        command = [sys.executable, "-P", "-m", "opdock._tools.diagnostics.runner"]
        # In a session of its own, Ctrl-C reaches only this process, which ends it.
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def call(self, *request: Any) -> Any:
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

    def summary(self, baseline: "_Side") -> BenchSide:
        peak = self.call("peak_bytes")
        if self.error:
            return BenchSide(runtime=self.runtime, providers=self.names, error=self.error)
        times = np.concatenate(self.rounds)
        ratios = [np.median(own) / np.median(other) for own, other in zip(self.rounds, baseline.rounds)]
        return BenchSide(
            runtime=self.runtime,
            providers=self.names,
            runs=len(times),
            latency_seconds={name: float(np.percentile(times, rank)) for name, rank in _PERCENTILES.items()},
            ratio=float(np.median(ratios)),
            peak_bytes=peak,
            **self.startup,
        )


@naming_lack_of_memory()
def bench(
    model: ModelLike,
    feeds: Feeds | None = None,
    provider_lists: Sequence[ProviderList] | None = None,
    *,
    sizes: Sizes | None = None,
    seed: int = 0,
    threads: int = 0,
    seconds: float = 2,
    onnxruntime: bool = True,
    progress: Progress = silent,
) -> Benchmark:
    """Time a model on each list of providers, and on onnxruntime if it is installed, for about `seconds` each.

    Each side has a process of its own. They take turns in short bursts, so that noise hits all alike.
    """
    check_count("threads", threads, 0)
    check_number("seconds", seconds, float("inf"))
    check_list("provider_lists", provider_lists)
    begin(progress)
    source, threads, sides = Source(model), threads or usable_cores(), []
    for providers in provider_lists or [()]:
        names = [provider.name for provider in chosen_providers(providers, threads).listed]
        sides.append(_Side("opdock", providers or names, names))
    if onnxruntime and importlib.util.find_spec("onnxruntime"):
        sides.append(_Side("onnxruntime", [CPU_ALIAS], [CPU_ALIAS]))
    inputs = ModelInputs(source)
    feeds = inputs.for_tool(feeds, sizes, seed)
    on_host = {name: move(convert(feeds[name], inputs.declared[name], f"Input {name!r}"), HOST) for name in feeds}
    shipped = os.fspath(model) if isinstance(model, str | os.PathLike) else source.read().SerializeToString()
    with contextlib.ExitStack() as processes:
        for side in sides:  # one at a time, since starting is timed too
            progress(f"Starting {side.runtime} on {','.join(side.names)}")
            processes.enter_context(side)
            side.startup = side.call("load", side.runtime, shipped, side.providers, threads, pickle.dumps(on_host))
            side.call("burst", 1, 0)
        for index in range(_ROUNDS):
            progress(f"Round {index + 1} of {_ROUNDS}")
            for side in sides:
                time.sleep(min(_PAUSE_SECONDS, seconds / _ROUNDS) if len(sides) > 1 else 0)
                side.rounds.append(side.call("burst", 1, seconds / _ROUNDS))
        baseline = next((side for side in sides if not side.error), sides[0])
        summaries = tuple(side.summary(baseline) for side in sides)
    return Benchmark(inputs=describe_feeds(feeds), threads=threads, sides=summaries)
