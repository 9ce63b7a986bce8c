"""`opdock compare`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from opdock._escaping import printable
from opdock._tools.cli.arguments import add_input_arguments, add_model_arguments, add_providers_argument
from opdock._tools.cli.hub import model_path
from opdock._tools.cli.progress import progress_line
from opdock._tools.cli.reports import add_report_arguments, print_report
from opdock._tools.cli.text import FIXED_SHAPES, counted, listed, ran_on, shortened, table

if TYPE_CHECKING:
    from opdock._tools.diagnostics.compare import Comparison
    from opdock._tools.diagnostics.search import Departure

_FINDINGS = {
    "wrong": "is wrong: on the same inputs, cpu-numpy gives another result.",
    "wrong when fused": "is wrong when it is fused with the nodes before it. Apart, each of them is right.",
    "rounding": "is the first to depart, but is not at fault: it passes on or amplifies rounding.",
}
_MOST_NAMES, _NAME_WIDTH = 4, 28


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser)
    add_providers_argument(parser)
    parser.add_argument(
        "--tolerance",
        type=float,
        help="the error to allow, as a fraction of a result's largest element (default: 1e-4 for float32)",
    )
    add_report_arguments(parser, abridged=False)


def main(arguments: Namespace) -> int:
    from opdock._tools.cli.feeds import FeedArguments, combinations
    from opdock._tools.diagnostics.compare import compare

    path = model_path(arguments.model)
    given = FeedArguments.of_file(path, arguments)
    (feeds,), (sizes,) = given.gather(), combinations(arguments.size)
    with progress_line() as progress, given.advising():
        result = compare(
            path, feeds, arguments.providers, sizes=sizes, tolerance=arguments.tolerance, progress=progress
        )
    print_report(result, _paragraphs(result), arguments)
    return int(result.first_wrong is not None)


def _paragraphs(result: Comparison) -> Iterator[str]:
    opening = (
        f"{ran_on(result.nodes_by_provider)} Compared {counted(result.values_compared, 'value')} with cpu-numpy's."
    )
    if result.unchecked:
        opening += f"\nTaken on trust, being random or unknown to cpu-numpy: {listed(result.unchecked, _MOST_NAMES)}."
    yield f"{FIXED_SHAPES}\n" * result.fixed_shapes + opening
    if result.first_departure is not None and result.first_departure != result.first_wrong:
        yield _departure(result.first_departure)
    if result.first_wrong is not None:
        yield _departure(result.first_wrong)
    else:
        yield "No node is wrong." if result.first_departure else "All are within the tolerance."
    worst = sorted(result.output_errors.items(), key=lambda item: -item[1])
    yield f"Errors of the outputs: {listed((f'{name} {error:.2g}' for name, error in worst), _MOST_NAMES)}."


def _departure(found: Departure) -> str:
    inputs = (f"{shortened(name, _NAME_WIDTH)} {kind}" for name, kind in found.inputs.items())
    rows = [
        ("", "ran on", f"{found.provider} ({listed(found.kernels, None) or 'no kernel of its own'})"),
        ("", "its step", listed((shortened(name, _NAME_WIDTH) for name in found.fused[::-1]), 3)),
        ("", "the step's inputs", listed(inputs, 2)),
        ("", "their error", f"{found.input_error:.2g}"),
        ("", "the result's error", f"{found.error:.2g} of its largest element, where {found.tolerance:.2g} is allowed"),
        ("", "on the same inputs", f"{found.own_error:.2g}"),
    ]
    if found.cause == "rounding" and found.own_error > found.tolerance:
        rows.append(("", "which comes from", "rounding inside the step"))
    return f"Node {found.node!r} ({printable(found.op_type)})\n{_FINDINGS[found.cause]}\n{table(rows)}"
