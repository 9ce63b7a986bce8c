"""What `bench` and `profile` share: several sets of inputs that are timed in turn, and a decoder's loop."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from opdock._tools.cli.text import duration, number, show

if TYPE_CHECKING:
    from opdock._tools.cli.feeds import FeedArguments
    from opdock._tools.diagnostics.workload import CaseTiming


def timed_settings(given: FeedArguments, arguments: Namespace) -> tuple[dict[str, Any], list[str]]:
    """The tool's arguments, and for each set of inputs the sizes in which it differs from the others."""
    from opdock._tools.cli.feeds import combinations

    feeds, cases = given.gather(bool(arguments.tokens)), combinations(arguments.size)
    if not arguments.tokens and given.inputs.carried():
        show(["The model is a decoder. To time its loop in tokens a second, add --tokens 32."], sys.stderr)
    varying = [name for name, sizes in arguments.size.items() if len(sizes) > 1]
    labels = [" ".join(f"{name}={_spelled(case[name])}" for name in varying) for case in cases]
    return {"feeds": feeds, "sizes": None if varying else cases[0], "tokens": arguments.tokens}, labels


def case_rows(labels: Sequence[str], columns: Sequence[Sequence[CaseTiming]]) -> list[tuple[str, ...]]:
    """There are none if the same run was repeated."""
    rows: list[tuple[str, ...]] = []
    for label, cases in zip(labels, zip(*columns)):
        start = f"{label}: " if label else ""
        if cases[0].tokens_per_second is not None:
            rows.append((f"{start}prompt", *(duration(each.seconds) for each in cases)))
            rows.append((f"{start}prompt, tokens/s", *(number(each.prompt_tokens_per_second) for each in cases)))
            rows.append((f"{start}decoding, tokens/s", *(number(each.tokens_per_second) for each in cases)))
        elif label:
            rows.append((f"{start}latency", *(duration(each.seconds) for each in cases)))
    return rows


def _spelled(size: int | Sequence[int]) -> str:
    return str(size) if isinstance(size, int) else "x".join(map(str, size))
