"""Where a run's time goes."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from opdock._load.source import ModelLike, Source
from opdock._plan.account import Account
from opdock._session.loader import Loader
from opdock._session.options import SessionOptions
from opdock._session.planner import Planner
from opdock._session.profiling import Profiler
from opdock._session.providers import ProviderList
from opdock._session.request import Feeds
from opdock._tools.diagnostics.destinations import Destination, check_destinations, check_not_read, file_path, save
from opdock._tools.diagnostics.inputs import ModelInputs, Sizes
from opdock._tools.diagnostics.measuring import Measurements, measure, time_cycles
from opdock._tools.diagnostics.model_files import data_locations, model_files
from opdock._tools.diagnostics.page import is_page, render_page
from opdock._tools.diagnostics.peak import measure_peaks
from opdock._tools.diagnostics.records import Profile, ProfileLaunch, SetupCost
from opdock._tools.diagnostics.rows import profile_rows
from opdock._tools.diagnostics.sizes import concrete_types
from opdock._tools.diagnostics.static_shapes import fixed_if_needed, has_fixed_shapes
from opdock._tools.diagnostics.steps import TRANSFER, TimedStep
from opdock._tools.diagnostics.subject import (
    Progress,
    begin,
    check_count,
    chosen_providers,
    describe_feeds,
    naming_lack_of_memory,
    silent,
)
from opdock._tools.diagnostics.trace import is_trace
from opdock._tools.diagnostics.workload import Workload

_MOST_DECODER_LOOPS = 3


@naming_lack_of_memory()
def profile(
    model: ModelLike,
    feeds: Feeds | Sequence[Feeds] | None = None,
    providers: ProviderList | None = None,
    *,
    sizes: Sizes | Sequence[Sizes] | None = None,
    tokens: int = 0,
    seed: int = 0,
    threads: int = 0,
    runs: int = 10,
    html: str | os.PathLike[str] | None = None,
    trace: str | os.PathLike[str] | None = None,
    progress: Progress = silent,
) -> Profile:
    """Time each step of a model. `html` and `trace` name files for a page and for a trace in onnxruntime's format.

    Lists of `feeds` or `sizes`, and `tokens`, are as for `bench`. The steps are then those of the last run.
    """
    check_count("runs", runs, 1)
    page_file, trace_file = profile_destinations(html, trace)
    begin(progress)
    source, opened = Source(model), chosen_providers(providers, threads)
    if (page_file or trace_file) and isinstance(model, str | os.PathLike):
        check_not_read(
            filter(None, (page_file, trace_file)), model_files(Path(model), data_locations(source.outline()))
        )
    inputs = ModelInputs.of(source.outline())
    workload = Workload(inputs, feeds, sizes, seed, tokens)
    feeds, is_one_run = workload.last_feeds, len(workload.turns) == 1
    shapes, profiler = inputs.shapes(feeds, None), Profiler()

    def load(options: SessionOptions) -> tuple[Planner, float]:
        start = time.perf_counter()
        return Planner(Loader(source, opened, options)), time.perf_counter() - start

    planner, loading = fixed_if_needed(
        load, lambda each: each[0].main.placements, shapes if sizes and is_one_run else {}
    )
    profiler.record_loading()
    measured = measure(planner, feeds, runs, profiler, progress)
    cycles = min(runs, _MOST_DECODER_LOOPS) if tokens else runs
    times = [measured.whole_seconds] if is_one_run else time_cycles(planner, workload.turns, cycles, progress)

    progress("Measuring the machine's peak")
    devices = {provider.name: provider.device.name for provider in opened.everyone}
    used = dict.fromkeys(devices[step.first.provider] for step in measured.steps if step.kind != TRANSFER)
    peaks = {peak.device: peak for peak in measure_peaks(opened, list(used))}
    progress("Working out sizes")
    types = concrete_types(planner, shapes, planner.description.overridden(feeds))
    result = Profile(
        providers=tuple(provider.name for provider in opened.in_order),
        inputs=describe_feeds(feeds),
        runs=runs,
        seconds=measured.whole_seconds,
        steps=profile_rows(
            measured, types, {name: peaks[device] for name, device in devices.items() if device in peaks}
        ),
        timeline=_timeline(measured.steps),
        setup=_setup(loading, planner.main.account, measured),
        peaks=tuple(peaks.values()),
        cut=tuple(measured.cut),
        shapes_vary=measured.shapes_vary,
        fixed_shapes=has_fixed_shapes(planner),
        cases=workload.timings(times),
        tokens=tokens,
    )
    files = {trace_file: profiler.serialized()} if trace_file else {}
    if page_file:
        title = Path(model).name if isinstance(model, str | os.PathLike) else planner.description.metadata.graph_name
        files[page_file] = render_page(result, title).encode("ascii")
    save(files)
    return result


def profile_destinations(
    html: str | os.PathLike[str] | None, trace: str | os.PathLike[str] | None
) -> tuple[Destination | None, Destination | None]:
    """Where the page and the trace go, provided that they may."""
    page_file = None if html is None else Destination(file_path(html, "the page"), "the page", is_page)
    trace_file = None if trace is None else Destination(file_path(trace, "the trace"), "the trace", is_trace)
    check_destinations(filter(None, (page_file, trace_file)))
    return page_file, trace_file


def _timeline(steps: Sequence[TimedStep]) -> tuple[ProfileLaunch, ...]:
    launches = sorted(
        (start, at, launch.kernel, seconds) for at, step in enumerate(steps) for launch, start, seconds, _ in step.timed
    )
    return tuple(
        ProfileLaunch(step=at, kernel=kernel, start=start - launches[0][0], seconds=seconds)
        for start, at, kernel, seconds in launches
    )


def _setup(loading: float, account: Account, measured: Measurements) -> tuple[SetupCost, ...]:
    compiling: dict[str, float] = {}
    for each in account.partitions:
        if each.provider:
            compiling[each.provider.name] = compiling.get(each.provider.name, 0) + each.seconds
    stages = {
        "loading": {"core": loading - sum(compiling.values())},
        "compiling": compiling,
        "compiling in the first run": measured.first_run_seconds,
    }
    return tuple(
        SetupCost(stage=stage, provider=provider, seconds=seconds)
        for stage, costs in stages.items()
        for provider, seconds in costs.items()
    )
