"""Time opdock beside onnxruntime, and print the tables of docs/performance.md. Run it on an idle Linux machine."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

from chart import draw_ratios
from streams import tensors
from workloads import WORKLOADS

from opdock._tools.diagnostics.sides import Side, take_turns

BURST_SECONDS, SAVING_SECONDS = 0.2, 3
HEADINGS = "opdock, ms | onnxruntime, ms | Ratio | Peak, MB"


def duel(one: Side, other: Side, rounds: int, ask: Callable[[Side], Any]) -> tuple[float, list[Any]]:
    """The ratio of their times, and what `ask` then finds of each. Means count the runs that meet a new shape too."""
    with one.started(), other.started():
        take_turns([one, other], rounds, BURST_SECONDS, in_step=True)
        for side in one, other:
            if side.error:
                raise SystemExit(f"{side.runtime} failed on {side.model}: {side.error}")
        return one.ratio(other, fmean), [ask(one), ask(other)]


def compare(name: str, folder: Path, threads: int, rounds: int) -> float:
    build, stream = WORKLOADS[name]
    path, cache = str(build(folder)), {"OPDOCK_CACHE_DIR": str(folder / f"cache-{name}")}
    cold, ours, peer = (Side(each, path, stream, threads, None, cache) for each in ("opdock", "opdock", "onnxruntime"))
    with cold.started():
        time.sleep(SAVING_SECONDS)  # so that the measured process starts from its plan, as most do
    ratio, peaks = duel(ours, peer, rounds, lambda side: side.call("peak_bytes"))
    times = (f"{median(map(fmean, side.rounds)) * 1e3:.3g}" for side in (ours, peer))
    cells = name, *times, f"**{ratio:.2f}**", *(f"{peak / 1e6:.0f}" for peak in peaks)
    print(f"| {' | '.join(cells)} |", flush=True)
    return ratio


def idle_cpu_seconds(side: Side) -> float:
    time.sleep(0.1)  # its threads spin for a moment after a run
    before = side.call("cpu_seconds")
    time.sleep(1)
    return side.call("cpu_seconds") - before


def scaling(folder: Path, threads: int, rounds: int) -> None:
    resnet = partial(Side, "opdock", str(WORKLOADS["resnet50"].model(folder)))
    one, ten = (partial(tensors, (batch, 3, 224, 224)) for batch in (1, 10))
    speed, (_, idle) = duel(resnet(one, 1), resnet(one, threads), rounds, idle_cpu_seconds)
    growth, _ = duel(resnet(ten, threads), resnet(one, threads), rounds, lambda _: None)
    print("\n| On resnet50 | |\n|---|---|")
    print(f"| Speed on {threads} threads, against one | {speed:.2f} times |")
    print(f"| Time for ten times the batch | {growth:.1f} times |")
    print(f"| CPU time in an idle second | {idle * 1e3:.1f} ms |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(WORKLOADS)}")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--chart", type=Path, help="write the ratios to this SVG file")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in WORKLOADS]:
        parser.error(f"there is no workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    folders = str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))  # each side imports `streams`
    print(f"| Workload | {HEADINGS} | onnxruntime's, MB |\n|---" + "|--:" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        settings = Path(scratch), arguments.threads, arguments.rounds
        ratios = {name: compare(name, *settings) for name in arguments.names or WORKLOADS}
        if not arguments.names:
            scaling(*settings)
    if arguments.chart:
        arguments.chart.write_text(draw_ratios(ratios))


if __name__ == "__main__":
    main()
