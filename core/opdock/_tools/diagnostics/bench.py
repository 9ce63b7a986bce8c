"""Timing whole runs, side by side."""

import contextlib
import importlib.util
import os
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from opdock._contract.device import HOST, move
from opdock._load.source import ModelLike, Source
from opdock._session.arguments import items
from opdock._session.cores import usable_cores
from opdock._session.providers import CPU_ALIAS, ProviderList, provider_requests
from opdock._session.request import Feeds
from opdock._tools.diagnostics.inputs import ModelInputs, Sizes
from opdock._tools.diagnostics.placements import fallen_back
from opdock._tools.diagnostics.roles import Shapes
from opdock._tools.diagnostics.runner import Turn, cycled
from opdock._tools.diagnostics.sides import Side, take_turns
from opdock._tools.diagnostics.static_shapes import has_fixed_shapes, planner_for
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
from opdock._tools.diagnostics.workload import CaseTiming, Workload
from opdock.errors import OpdockError

_ROUNDS, _DECODER_ROUNDS = 10, 3
_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


@dataclass(frozen=True, kw_only=True)
class BenchSide:
    """One runtime with one list of providers. If it has an `error`, it has no measurements."""

    runtime: str
    providers: tuple[str, ...]
    provider_options: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Of the providers that were given any, as text."""
    fixed_shapes: bool = False
    """Whether the inputs' shapes were fixed at load, since its providers then take more nodes."""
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
    cases: tuple[CaseTiming, ...] = ()
    fallen_back: int | None = None
    """For opdock, how many nodes its first provider did not take."""


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    format_version: int = FORMAT_VERSION
    inputs: Mapping[str, str]
    """Of the first case."""
    threads: int
    sides: tuple[BenchSide, ...]
    tokens: int = 0


@naming_lack_of_memory()
def bench(
    model: ModelLike,
    feeds: Feeds | Sequence[Feeds] | None = None,
    provider_lists: Sequence[ProviderList] | None = None,
    *,
    sizes: Sizes | Sequence[Sizes] | None = None,
    tokens: int = 0,
    seed: int = 0,
    threads: int = 0,
    seconds: float = 2,
    onnxruntime: bool = True,
    progress: Progress = silent,
) -> Benchmark:
    """Time a model on each list of providers, and on onnxruntime if it is installed, for about `seconds` each.

    With a list of `feeds` or of `sizes`, the runs take them in turn. With `tokens`, each is a decoder's prompt, which
    so many runs of one token follow.
    """
    check_count("threads", threads, 0)
    check_number("seconds", seconds, float("inf"))
    lists = () if provider_lists is None else items(provider_lists, "provider_lists")
    begin(progress)
    source, threads = Source(model), threads or usable_cores()
    opened = [(providers, chosen_providers(providers, threads)) for providers in lists or [()]]
    inputs = ModelInputs.of(source.outline())
    workload = Workload(inputs, feeds, sizes, seed, tokens)
    shipped = os.fspath(model) if isinstance(model, str | os.PathLike) else source.serialized()
    turns = [Turn({name: move(x, HOST) for name, x in fed.items()}, carried) for fed, carried in workload.turns]
    stream, period = partial(cycled, turns), len(turns)
    shapes = inputs.shapes(workload.last_feeds, None) if sizes and period == 1 else {}

    def side_of(runtime: str, providers: ProviderList, fixed: Shapes) -> Side:
        return Side(runtime, shipped, stream, threads, providers, {"OPDOCK_PROVIDERS": ""}, period, fixed)

    sides = {}
    for providers, chosen in opened:
        names, is_static = tuple(provider.name for provider in chosen.listed), False
        with contextlib.suppress(OpdockError):  # its own process will meet the same error
            is_static = bool(shapes) and has_fixed_shapes(planner_for(source, chosen, shapes))
        sides[side_of("opdock", providers or names, shapes if is_static else {})] = names
    if onnxruntime and importlib.util.find_spec("onnxruntime"):
        sides[side_of("onnxruntime", [CPU_ALIAS], {})] = (CPU_ALIAS,)
    with contextlib.ExitStack() as processes:
        for side, names in sides.items():  # one at a time, since starting is timed too
            progress(f"Starting {side.runtime} on {','.join(names)}")
            processes.enter_context(side.started())
        rounds = _DECODER_ROUNDS if tokens else _ROUNDS
        take_turns(list(sides), rounds, seconds / rounds, progress=progress)
        baseline = min(sides, key=lambda side: bool(side.error))
        summaries = tuple(_summary(side, names, baseline, workload) for side, names in sides.items())
    return Benchmark(inputs=describe_feeds(workload.cases[0]), threads=threads, sides=summaries, tokens=tokens)


def _summary(side: Side, providers: tuple[str, ...], baseline: Side, workload: Workload) -> BenchSide:
    peak = side.call("peak_bytes")
    placements = side.call("placement") if side.runtime == "opdock" else None
    given = {name: options for name, (options, _) in provider_requests(side.providers, None, ()).items() if options}
    summary = partial(
        BenchSide,
        runtime=side.runtime,
        providers=providers,
        provider_options={name: {key: str(value) for key, value in each.items()} for name, each in given.items()},
        fixed_shapes=bool(side.shapes),
    )
    if side.error:
        return summary(error=side.error)
    times = [seconds for each in side.rounds for seconds in each]
    return summary(
        runs=len(times),
        latency_seconds={name: float(np.percentile(times, rank)) for name, rank in _PERCENTILES.items()},
        ratio=side.ratio(baseline, statistics.median if side.period == 1 else statistics.fmean),
        peak_bytes=peak,
        cases=workload.timings(times),
        fallen_back=None if placements is None else len(fallen_back(placements)),
        **side.startup,
    )
