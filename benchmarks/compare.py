"""Time opdock beside onnxruntime, and print the tables of docs/performance.md. Run it on an idle Linux machine.

Each runtime has a process of its own. They take turns in short bursts over the same feeds, with a pause for
spinning threads to rest, so that noise hits both alike. A ratio is the median over the rounds.
"""

import argparse
import importlib
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from chart import draw_ratios
from workloads import WORKLOADS, Feeds, tensors

from opdock._tools.diagnostics.runner import peak_bytes

BURST_SECONDS, PAUSE_SECONDS = 0.2, 0.1

_session: Any = None


def load(runtime: str, path: Path, feeds: Feeds, threads: int) -> float:
    """The seconds to import the runtime, load the model and run it once."""
    global _session
    start = time.perf_counter()
    module = importlib.import_module(runtime)
    options = module.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    _session = module.InferenceSession(str(path), options)
    _session.run(None, feeds)
    return time.perf_counter() - start


def burst(batch: Sequence[Feeds]) -> float:
    start = time.perf_counter()
    for feeds in batch:
        _session.run(None, feeds)
    return (time.perf_counter() - start) / len(batch)


def idle_cpu_seconds() -> float:
    start = time.process_time()
    time.sleep(1)
    return time.process_time() - start


class Runner:
    """A runtime with a loaded model, in a new process."""

    def __init__(self, runtime: str, path: Path, feeds: Feeds, threads: int) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.start_seconds = self.call(load, runtime, path, feeds, threads)

    def call(self, function: Callable[..., Any], *arguments: Any) -> float:
        time.sleep(PAUSE_SECONDS)
        return self._process.submit(function, *arguments).result()

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.shutdown()


def duel(one: Runner, other: Runner, streams: Sequence[Any], rounds: int) -> tuple[float, float, float]:
    """Each one's seconds for a run, and their ratio."""
    count, rows = 2, []
    for _ in range(rounds + 1):
        first, second = (
            runner.call(burst, [*itertools.islice(feeds, count)]) for runner, feeds in zip((one, other), streams)
        )
        rows.append((first, second, first / second))
        count = max(4, int(BURST_SECONDS / max(first, second)))
    first, second, ratio = map(statistics.median, zip(*rows[1:]))
    return first, second, ratio


def compare(name: str, folder: Path, threads: int, rounds: int) -> float:
    workload = WORKLOADS[name]
    path, streams = workload.model(folder), [workload.feeds(), workload.feeds()]
    feeds, _ = map(next, streams)
    os.environ["OPDOCK_CACHE_DIR"] = str(folder / f"cache-{name}")
    with Runner("opdock", path, feeds, threads) as cold:
        pass
    with Runner("opdock", path, feeds, threads) as ours, Runner("onnxruntime", path, feeds, threads) as peer:
        mine, theirs, ratio = duel(ours, peer, streams, rounds)
        starts = " | ".join(f"{runner.start_seconds:.1f}" for runner in (cold, ours, peer))
        peaks = " | ".join(f"{runner.call(peak_bytes) / 1e6:.0f}" for runner in (ours, peer))
    print(f"| {name} | {mine * 1e3:.3g} | {theirs * 1e3:.3g} | **{ratio:.2f}** | {starts} | {peaks} |", flush=True)
    return ratio


def scaling(folder: Path, threads: int, rounds: int) -> None:
    path, one, ten = WORKLOADS["resnet50"].model(folder), tensors(1, 3, 224, 224)(), tensors(10, 3, 224, 224)()
    print("\n| On resnet50 | |\n|---|---|")
    with Runner("opdock", path, next(one), threads) as shared:
        with Runner("opdock", path, next(one), 1) as alone:
            print(
                f"| Speed on {threads} threads, against one | {duel(alone, shared, [one, one], rounds)[2]:.2f} times |"
            )
        print(f"| Time for ten times the batch | {duel(shared, shared, [ten, one], rounds)[2]:.1f} times |")
        print(f"| CPU time in an idle second | {shared.call(idle_cpu_seconds) * 1e3:.1f} ms |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(WORKLOADS)}")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--chart", type=Path, help="write the ratios to this SVG file")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    print(
        "| Workload | opdock, ms | onnxruntime, ms | Ratio | Cold start, s | Warm start, s | onnxruntime's, s ", end=""
    )
    print("| Peak, MB | onnxruntime's, MB |\n|---" + "|--:" * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        settings = Path(scratch), arguments.threads, arguments.rounds
        ratios = {name: compare(name, *settings) for name in arguments.names or WORKLOADS}
        if not arguments.names:
            scaling(*settings)
    if arguments.chart:
        arguments.chart.write_text(draw_ratios(ratios))


if __name__ == "__main__":
    main()
