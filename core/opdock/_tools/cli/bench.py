"""`opdock bench`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from opdock._tools.cli.arguments import (
    add_input_arguments,
    add_model_arguments,
    add_threads_argument,
    provider_list,
)
from opdock._tools.cli.hub import model_path
from opdock._tools.cli.progress import progress_line
from opdock._tools.cli.reports import add_report_arguments, print_report
from opdock._tools.cli.text import FIXED_SHAPES, byte_size, counted, duration, table
from opdock._tools.cli.timings import case_rows, timed_settings

if TYPE_CHECKING:
    from opdock._tools.cli.feeds import FeedArguments
    from opdock._tools.diagnostics.bench import Benchmark, BenchSide

_ROWS: Mapping[str, Callable[[BenchSide], str]] = {
    "time, against the first": lambda side: f"{side.ratio:.2f}",
    "runs": lambda side: f"{side.runs:,}",
    "start-up: import": lambda side: duration(side.import_seconds),
    "start-up: load": lambda side: duration(side.load_seconds),
    "start-up: first run": lambda side: duration(side.first_run_seconds),
    "peak memory": lambda side: byte_size(side.peak_bytes),
    "nodes that fell back": lambda side: "-" if side.fallen_back is None else f"{side.fallen_back:,}",
}


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser, timed=True)
    add_input_arguments(parser)
    parser.add_argument(
        "--providers",
        type=provider_list,
        action="append",
        metavar="A,B",
        help="the priority list of one side; repeat it for more sides (default: cpu-jit,cpu-numpy)",
    )
    add_threads_argument(parser)
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each side (default: 2)")
    parser.add_argument("--no-onnxruntime", dest="onnxruntime", action="store_false", help="leave onnxruntime out")
    add_report_arguments(parser, abridged=False)


def main(arguments: Namespace) -> int:
    from opdock._tools.cli.feeds import FeedArguments
    from opdock._tools.diagnostics.bench import bench

    path = model_path(arguments.model)
    given = FeedArguments.of_file(path, arguments)
    timed, labels = timed_settings(given, arguments)
    settings = {name: getattr(arguments, name) for name in ("threads", "seconds", "onnxruntime")}
    with progress_line() as progress:
        result = bench(path, provider_lists=arguments.providers, progress=progress, **timed, **settings)
    print_report(result, _paragraphs(result, labels, given), arguments)
    return int(any(side.error for side in result.sides if side.runtime == "opdock"))


def _paragraphs(result: Benchmark, labels: Sequence[str], given: FeedArguments) -> Iterator[str]:
    if sides := [side for side in result.sides if not side.error]:
        latencies = [side.latency_seconds or {} for side in sides]
        of_one_run = [(f"latency: {name}", *(duration(each[name]) for each in latencies)) for name in latencies[0]]
        rows = [
            (f"on {counted(result.threads, 'thread')}", *map(_label, sides)),
            *(case_rows(labels, [side.cases for side in sides]) or of_one_run),
            *((name, *map(cell, sides)) for name, cell in _ROWS.items()),
        ]
        yield table(rows, range(1, len(sides) + 1))
    for side in result.sides:
        if side.error:
            yield "\n".join([f"{_label(side)} failed: {side.error}", *given.advice(side.error)])
        elif side.fixed_shapes:
            yield f"{_label(side)}: {FIXED_SHAPES}"


def _label(side: BenchSide) -> str:
    if side.runtime != "opdock":
        return f"{side.runtime} {side.version or ''}".strip()
    options = {name: side.provider_options.get(name, {}).items() for name in side.providers}
    return ",".join(name + "".join(f":{key}={value}" for key, value in each) for name, each in options.items())
