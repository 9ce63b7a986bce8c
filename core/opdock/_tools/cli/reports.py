"""What the commands that look inside a model share: progress, and a report as text or as JSON."""

import contextlib
import dataclasses
import json
import shutil
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

from opdock._escaping import printable
from opdock._tools.cli.text import show

_LEAST_SECONDS_BETWEEN_COUNTS = 0.05
_LEAST_WIDTH = 120


def add_report_arguments(parser: ArgumentParser, abridged: bool) -> None:
    parser.add_argument("--json", action="store_true", help="print everything as JSON")
    if abridged:
        parser.add_argument("--all", action="store_true", help="print every row, in full")
    else:
        parser.set_defaults(all=True)


@contextlib.contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """One line on standard error that is rewritten and then erased. Only a terminal gets it."""
    shown, shown_at = "", 0.0

    def rewrite(stage: str) -> None:
        nonlocal shown, shown_at
        stage = printable(stage)
        is_count = stage.partition(" ")[0] == shown.partition(" ")[0]
        if sys.stderr.isatty() and not (is_count and time.monotonic() < shown_at + _LEAST_SECONDS_BETWEEN_COUNTS):
            print(f"\r{stage.ljust(len(shown))}\r", end="", file=sys.stderr, flush=True)
            shown, shown_at = stage, time.monotonic()

    try:
        yield rewrite
    finally:
        rewrite("")


def print_report(result: Any, paragraphs: Iterable[str], arguments: Namespace, stream: TextIO | None = None) -> None:
    if arguments.json:
        print(json.dumps(dataclasses.asdict(result), indent=2))
        return
    width = sys.maxsize if arguments.all else max(_LEAST_WIDTH, shutil.get_terminal_size().columns)
    lines = "\n\n".join(paragraphs).split("\n")
    show((line if len(line) <= width else f"{line[: width - 3]}..." for line in lines), stream)
