"""`opdock explain`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from opdock._tools.cli.arguments import add_model_arguments, add_providers_argument
from opdock._tools.cli.hub import model_path
from opdock._tools.cli.progress import progress_line
from opdock._tools.cli.reports import add_report_arguments, print_report
from opdock._tools.cli.text import FIXED_SHAPES, byte_size, counted, listed, shortened, table

if TYPE_CHECKING:
    from opdock._tools.diagnostics.explain import Explanation

_MOST_ROWS = 4


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_providers_argument(parser)
    add_report_arguments(parser, abridged=True)


def main(arguments: Namespace) -> int:
    from opdock._tools.cli.feeds import combinations
    from opdock._tools.diagnostics.explain import explain

    path, (sizes,) = model_path(arguments.model), combinations(arguments.size)
    with progress_line() as progress:
        result = explain(path, arguments.providers, sizes=sizes, progress=progress)
    print_report(result, _paragraphs(result, None if arguments.all else _MOST_ROWS), arguments)
    return 0


def _paragraphs(result: Explanation, most: int | None) -> Iterator[str]:
    sections = _passes, _partitions, _specializations, _transfers, _memory, _fallbacks
    yield from [FIXED_SHAPES] * result.fixed_shapes
    yield from (section(result, most) for section in sections)


def _passes(result: Explanation, most: int | None) -> str:
    left = result.nodes_loaded - sum(result.removed.values())
    lines = [f"Passes: {counted(result.nodes_loaded, 'node')} loaded, {left:,} left after simplifying"]
    removals = [f"{count:,} by {name}" for name, count in result.removed.items()]
    return "\n".join(lines + [f"  {', '.join(removals[at : at + 4])}" for at in range(0, len(removals), 4)])


def _partitions(result: Explanation, most: int | None) -> str:
    """In full there is a row for each, and otherwise one for each provider."""
    title = f"Partitions: {len(result.partitions):,}, for the list {','.join(result.providers)}"
    if result.shape_nodes:
        title += f", without {counted(result.shape_nodes, 'node')} of shape arithmetic on the host"
    groups: dict[object, list[int]] = {}
    for position, partition in enumerate(result.partitions):
        groups.setdefault(partition.provider if most else position, []).append(position)
    rows = []
    for positions in groups.values():
        members = [result.partitions[position] for position in positions]
        operators = sum((Counter(each.operators) - Counter(each.shape_operators) for each in members), Counter[str]())
        label = counted(len(members), "partition") if most else f"#{positions[0]}"
        summary = _operators(operators, most and 4) or "only shape arithmetic"
        rows.append((members[0].provider, label, counted(operators.total(), "node"), summary))
    return _section(title, rows, None, right=(1, 2))


def _specializations(result: Explanation, most: int | None) -> str:
    rows = [
        (
            f"#{position}",
            shortened(each.value, 48 if most else 1000),
            f"holds {each.size:,}" if each.axis is None else f"axis {each.axis} is {each.size:,}",
            f"for node {each.node}",
        )
        for position, partition in enumerate(result.partitions)
        for each in partition.specializations
    ]
    title = f"Specialised sizes: {len(rows):,}, of which each new value is recorded anew"
    return _section(title if rows else "Specialised sizes: none found", rows, most, ())


def _transfers(result: Explanation, most: int | None) -> str:
    transfers = sorted(result.transfers, key=lambda each: -(each.bytes or 0)) if most else result.transfers
    total = byte_size(sum(each.bytes or 0 for each in transfers))
    least = "at least " * any(each.bytes is None for each in transfers)
    rows = [
        (
            f"{each.source} -> {each.target}",
            byte_size(each.bytes),
            shortened(each.value, 48 if most else 1000),
            each.type,
        )
        for each in transfers
    ]
    return _section(
        f"Transfers: {len(rows):,} in a run, {least}{total}" if rows else "Transfers: none", rows, most, (1,)
    )


def _memory(result: Explanation, most: int | None) -> str:
    inputs = listed((f"{name} {kind}" for name, kind in result.inputs.items()), most and 2)
    rows = [
        (
            each.device,
            f"{byte_size(each.weight_bytes)} of weights",
            f"about {byte_size(each.value_bytes)} of values at once",
            f"and {counted(each.unsized_values, 'value')} whose sizes only a run shows" * bool(each.unsized_values),
        )
        for each in result.memory
    ]
    return _section(f"Memory, for {inputs}" if inputs else "Memory", rows, None, (1, 2))


def _fallbacks(result: Explanation, most: int | None) -> str:
    total = sum(len(each.nodes) for each in result.fallbacks)
    rows = [
        (
            counted(len(each.nodes), "node"),
            f"to {each.provider}",
            _operators(each.operators, most and 2),
            each.reason if most else f"{each.reason} ({listed(each.nodes, None)})",
        )
        for each in result.fallbacks
    ]
    title = f"Fallbacks: {counted(total, 'node')}, for {counted(len(rows), 'reason')}" if rows else "Fallbacks: none"
    return _section(title, rows, most and 2 * most, (0,))


def _operators(counts: Mapping[str, int], most: int | None) -> str:
    ranked = Counter(counts).most_common()
    return listed((f"{name} {count:,}" if len(ranked) > 1 else name for name, count in ranked), most)


def _section(title: str, rows: Sequence[Sequence[object]], most: int | None, right: Sequence[int]) -> str:
    lines = [title, *(f"  {line}" for line in table(rows[:most], right).split("\n") if line)]
    if most and len(rows) > most:
        lines.append(f"  and {len(rows) - most:,} more, which --all shows")
    return "\n".join(lines)
