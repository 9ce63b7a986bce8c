"""Timing whole runs, side by side."""

import contextlib
import importlib.util
import os
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from opdock._contract.device import HOST, move
from opdock._load.source import ModelLike, Source
from opdock._session.arguments import items
from opdock._session.cores import usable_cores
from opdock._session.feeds import convert
from opdock._session.providers import CPU_ALIAS, ProviderList
from opdock._session.request import Feeds
from opdock._tools.diagnostics.inputs import ModelInputs, Sizes
from opdock._tools.diagnostics.runner import repeated
from opdock._tools.diagnostics.sides import Side, take_turns
from opdock._tools.diagnostics.subject import (
    FORMAT_VERSION,
    Progress,
    begin,
    check_count,
    check_number,
    chosen_providers,
    describe_feeds,
    naming_lack_of_memory,
    silent,
)

_ROUNDS = 10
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
    """Time a model on each list of providers, and on onnxruntime if it is installed, for about `seconds` each."""
    check_count("threads", threads, 0)
    check_number("seconds", seconds, float("inf"))
    lists = () if provider_lists is None else items(provider_lists, "provider_lists")
    begin(progress)
    source, threads, entries = Source(model), threads or usable_cores(), []
    for providers in lists or [()]:
        names = tuple(provider.name for provider in chosen_providers(providers, threads).listed)
        entries.append(("opdock", providers or names, names))
    if onnxruntime and importlib.util.find_spec("onnxruntime"):
        entries.append(("onnxruntime", [CPU_ALIAS], (CPU_ALIAS,)))
    inputs = ModelInputs(source.outline())
    feeds = inputs.for_tool(feeds, sizes, seed)
    on_host = {name: move(convert(feeds[name], inputs.declared[name], f"Input {name!r}"), HOST) for name in feeds}
    shipped = os.fspath(model) if isinstance(model, str | os.PathLike) else source.serialized()
    sides = {}
    with contextlib.ExitStack() as processes:
        for runtime, providers, names in entries:  # one at a time, since starting is timed too
            progress(f"Starting {runtime} on {','.join(names)}")
            side = Side(runtime, shipped, partial(repeated, on_host), threads, providers, {"OPDOCK_PROVIDERS": ""})
            processes.enter_context(side.started())
            sides[side] = names
        take_turns(list(sides), _ROUNDS, seconds / _ROUNDS, progress=progress)
        baseline = min(sides, key=lambda side: bool(side.error))
        summaries = tuple(_summary(side, names, baseline) for side, names in sides.items())
    return Benchmark(inputs=describe_feeds(feeds), threads=threads, sides=summaries)


def _summary(side: Side, providers: tuple[str, ...], baseline: Side) -> BenchSide:
    peak = side.call("peak_bytes")
    if side.error:
        return BenchSide(runtime=side.runtime, providers=providers, error=side.error)
    times = np.concatenate(side.rounds)
    return BenchSide(
        runtime=side.runtime,
        providers=providers,
        runs=len(times),
        latency_seconds={name: float(np.percentile(times, rank)) for name, rank in _PERCENTILES.items()},
        ratio=side.ratio(baseline, statistics.median),
        peak_bytes=peak,
        **side.startup,
    )
