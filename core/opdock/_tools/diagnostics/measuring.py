"""Running a model for a profile."""

import itertools
import statistics
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opdock._contract.device import HOST
from opdock._contract.executable import Launches
from opdock._ir.graph import Node
from opdock._plan.plan import Plan
from opdock._plan.transfers import Transfer
from opdock._session.options import NEVER_CANCELLED
from opdock._session.planner import Planner
from opdock._session.profiling import Profiler
from opdock._session.request import Feeds, Request
from opdock._session.results import owned
from opdock._session.timing import Timed
from opdock._tools.diagnostics.cost import PRODUCTS, is_product
from opdock._tools.diagnostics.runner import Turn, cycled
from opdock._tools.diagnostics.steps import TimedStep, gather
from opdock._tools.diagnostics.subject import Progress


@dataclass(frozen=True)
class Measurements:
    plan: Plan
    """The plan that `steps` are of."""
    cut: Collection[str]
    steps: Sequence[TimedStep]
    """Those of the median run."""
    step_seconds: Sequence[float]
    """Each one's median, or if `shapes_vary` its time in that run."""
    shapes_vary: bool
    first_run_seconds: dict[str, float]
    """For each provider, how much longer it took in the first run than in the second."""
    whole_seconds: float


def measure(planner: Planner, feeds: Feeds, runs: int, profiler: Profiler, progress: Progress) -> Measurements:
    def timed_run(request: Request) -> list[Timed]:
        launches = _with_downloads(request.plan, request.inputs(feeds))
        return profiler.run(launches, NEVER_CANCELLED, planner.providers.everyone)[1]

    progress("First run")
    request = planner.request(None, feeds)
    first, second = timed_run(request), timed_run(request)
    extra = dict.fromkeys((each.launch.provider for each in first if each.launch.provider != "core"), 0.0)
    for sign, run in (1, first), (-1, second):
        for each in run:  # a device may compile on the host, or in its own queue
            if each.launch.provider in extra:
                extra[each.launch.provider] += sign * max(each.seconds, each.host_seconds)
    stepped, cut = request, _opaque_providers(request.plan, first)
    if cut:
        progress(f"Cutting up the partitions of {', '.join(cut)}")
        providers = replace(planner.providers, cut_before=set(itertools.product(cut, PRODUCTS)))
        timed_run(stepped := Planner(replace(planner.loader, providers=providers)).request(None, feeds))
    gathered, whole = [], []
    for index in range(runs):
        progress(f"Run {index + 1} of {runs}")
        gathered.append(gather(timed_run(stepped)))
        whole.append(_whole_run(request, feeds)[0])
    extra = {name: max(seconds, 0) for name, seconds in extra.items()}
    typical = sorted(gathered, key=lambda run: sum(step.seconds for step in run.values()))[(runs - 1) // 2]
    shapes_vary = len({tuple(step.first.outputs for step in run.values()) for run in gathered}) > 1
    alike = [typical] if shapes_vary else gathered
    medians = [statistics.median(run[key].seconds for run in alike if key in run) for key in typical]
    return Measurements(
        stepped.plan, cut, list(typical.values()), medians, shapes_vary, extra, statistics.median(whole)
    )


def time_cycles(planner: Planner, turns: Sequence[Turn], cycles: int, progress: Progress) -> list[float]:
    """The time of each run of so many cycles, after one that is not timed."""
    stream, times = cycled(turns), []
    feeds = next(stream)
    for index in range((cycles + 1) * len(turns)):
        progress(f"Run {index + 1} of {(cycles + 1) * len(turns)}, in turn")
        seconds, outputs = _whole_run(planner.request(None, feeds), feeds)
        times.append(seconds)
        feeds = stream.send(outputs)
        del outputs
    return times[len(turns) :]


def _whole_run(request: Request, feeds: Feeds) -> tuple[float, list[Any]]:
    start, inputs = time.perf_counter(), request.exact_inputs(feeds) or request.inputs(feeds)
    outputs = owned(request.pick(request.plan.executable.run(inputs, NEVER_CANCELLED)), inputs)
    return time.perf_counter() - start, outputs


def _with_downloads(plan: Plan, inputs: Sequence[Any]) -> Launches:
    """Fetching the outputs is no part of a plan, but a caller waits for it."""
    outputs = yield from plan.executable.launches(inputs, NEVER_CANCELLED)
    for output in outputs:
        for launch in Transfer(HOST).launches([output], NEVER_CANCELLED):
            yield replace(launch, provider="core")
    return outputs


def _opaque_providers(plan: Plan, run: Sequence[Timed]) -> list[str]:
    """Those that run a partition of several products as one launch, which says nothing of where the time goes."""

    def products(nodes: Sequence[Node]) -> frozenset[Node]:
        return frozenset(filter(is_product, nodes))

    partitions = {found for each in plan.account.partitions if len(found := products(each.nodes)) > 1}
    return sorted({each.launch.provider for each in run if products(each.launch.nodes) in partitions})
