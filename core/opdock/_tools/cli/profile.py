"""`opdock profile`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from opdock._escaping import printable
from opdock._tools.cli.arguments import (
    Once,
    add_input_arguments,
    add_model_arguments,
    add_providers_argument,
    add_threads_argument,
    whole_number,
)
from opdock._tools.cli.hub import model_path
from opdock._tools.cli.progress import progress_line
from opdock._tools.cli.reports import add_report_arguments, print_report
from opdock._tools.cli.text import FIXED_SHAPES, counted, duration, listed, number, shortened, table, text_stream
from opdock._tools.cli.timings import case_rows, timed_settings
from opdock.errors import InvalidArgument

if TYPE_CHECKING:
    from opdock._tools.diagnostics.records import Profile, ProfileStep

_MOST_STEPS, _MOST_KINDS, _NAME_WIDTH = 10, 6, 28
_VARYING = "\nShapes change from run to run, so each partition's first step includes preparing for the new ones."


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser, timed=True)
    add_input_arguments(parser)
    add_providers_argument(parser)
    add_threads_argument(parser)
    parser.add_argument("--runs", type=whole_number, default=10, metavar="N", help="the runs to time (default: 10)")
    parser.add_argument("--html", action=Once, metavar="FILE", help="write a page with the graph and a timeline")
    parser.add_argument("--trace", action=Once, metavar="FILE", help="write a trace in onnxruntime's format")
    add_report_arguments(parser, abridged=True)


def main(arguments: Namespace) -> int:
    from opdock._tools.cli.feeds import FeedArguments
    from opdock._tools.diagnostics.profile import profile, profile_destinations

    profile_destinations(arguments.html, arguments.trace)
    stream = text_stream(arguments.html, arguments.trace)
    if arguments.json and stream is not sys.stdout:
        raise InvalidArgument("Standard output cannot hold both the JSON and a page or a trace.")
    path = model_path(arguments.model)
    given = FeedArguments.of_file(path, arguments)
    timed, labels = timed_settings(given, arguments)
    settings = {name: getattr(arguments, name) for name in ("threads", "runs", "html", "trace")}
    with progress_line() as progress, given.advising():
        result = profile(path, providers=arguments.providers, progress=progress, **timed, **settings)
    print_report(result, filter(None, _paragraphs(result, labels, arguments.all)), arguments, stream)
    return 0


def _paragraphs(result: Profile, labels: Sequence[str], in_full: bool) -> Iterator[str]:
    if rows := case_rows(labels, [result.cases]):
        last = [f"token {result.tokens:,}"] * bool(result.tokens) + [labels[-1]] * bool(labels[-1])
        yield f"{table(rows, (1,))}\nThe rest is of the last run: {' with '.join(last)}."
    yield FIXED_SHAPES * result.fixed_shapes
    stepped = duration(sum(step.seconds for step in result.steps))
    yield (
        (
            f"A run takes {duration(result.seconds)} on {','.join(result.providers)} (the median of {result.runs:,})."
            f" Timed one by one, its {counted(len(result.steps), 'step')} took {stepped}."
        )
        + "".join(
            f"\n{name} runs a partition as one launch, so it was cut before each product to time the steps."
            for name in result.cut
        )
        + _VARYING * result.shapes_vary
    )
    ranked = sorted(result.steps, key=lambda step: -step.seconds)
    if in_full or len(ranked) <= _MOST_STEPS + _MOST_KINDS // 2:  # a summary of the rest would be no shorter
        yield _steps(result.steps if in_full else ranked, in_full)
    else:
        yield _steps(ranked[:_MOST_STEPS], in_full)
        rest = sum(step.share for step in ranked[_MOST_STEPS:])
        others = f"The other {len(ranked) - _MOST_STEPS:,} take {rest:.1%}, and --all shows them."
        yield f"{others} All steps together:\n{_kinds(ranked)}"
    yield _verdict(result, [step for step in ranked if step.slow])
    yield "Once:\n" + table([("", duration(each.seconds), each.provider, each.stage) for each in result.setup], (1,))


def _steps(steps: Sequence[ProfileStep], in_full: bool) -> str:
    """Two lines for each, since shapes and names would make one too wide."""
    rows = [
        (
            "!" * step.slow,
            duration(step.seconds),
            f"{step.share:.1%}",
            number(step.gflops),
            number(step.gigabytes_per_second),
            "-" if step.of_peak is None else f"{step.of_peak:.0%}",
            step.provider,
            _operation(step) + f" x{step.calls:,}" * (step.calls > 1),
            ", ".join(step.kernels),
        )
        for step in steps
    ]
    header = ("", "time", "share", "GFLOP/s", "GB/s", "of peak", "provider", "step", "kernel")
    heading, *lines = table([header, *rows], range(1, 6)).split("\n")
    indent = " " * heading.index("time")
    details = (indent + _details(step, in_full) for step in steps)
    return "\n".join([heading, *(line for pair in zip(lines, details) for line in pair)]) if steps else ""


def _details(step: ProfileStep, in_full: bool) -> str:
    shapes = f"{listed(step.inputs, None if in_full else 2)} -> {listed(step.outputs, None if in_full else 1)}"
    names = listed(step.nodes, None) if in_full else listed((shortened(name, _NAME_WIDTH) for name in step.nodes), 2)
    return f"{shapes}  {names}".rstrip()


def _operation(step: ProfileStep) -> str:
    if not step.operators:
        return {"layout": "layout change", "compute": step.name}.get(step.kind, step.kind)
    return "+".join(step.operators[:3]) + f"+{len(step.operators) - 3} more" * (len(step.operators) > 3)


def _kinds(steps: Sequence[ProfileStep]) -> str:
    groups = defaultdict(list)
    for step in steps:
        groups[step.provider, step.operators[0] if step.operators else _operation(step)].append(step)
    ranked = sorted(groups.items(), key=lambda item: -sum(step.seconds for step in item[1]))
    rows = [
        (
            "",
            duration(sum(step.seconds for step in group)),
            f"{sum(step.share for step in group):.1%}",
            *label,
            counted(len(group), "step"),
        )
        for rank, (label, group) in enumerate(ranked)
        if rank < _MOST_KINDS or group[0].kind != "compute"
    ]
    return table(rows, (1, 2, 5))


def _verdict(result: Profile, slow: Sequence[ProfileStep]) -> str:
    lines = [
        f"The measured peak of {printable(peak.device)} is {number(peak.gflops)} GFLOP/s"
        f" and {number(peak.gigabytes_per_second)} GB/s."
        for peak in result.peaks
    ]
    if slow:
        names = listed((shortened(step.name, _NAME_WIDTH) for step in slow), 2)
        lines.append(f"! Far below it, with {sum(step.share for step in slow):.0%} of the time: {names}.")
    return "\n".join(lines)
