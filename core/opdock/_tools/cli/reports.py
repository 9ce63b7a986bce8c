"""What the commands that look inside a model share: a report as text or as JSON."""

import dataclasses
import json
import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import Any, TextIO

from opdock._tools.cli.text import show

_LEAST_WIDTH = 120


def add_report_arguments(parser: ArgumentParser, abridged: bool) -> None:
    parser.add_argument("--json", action="store_true", help="print everything as JSON")
    if abridged:
        parser.add_argument("--all", action="store_true", help="print every row, in full")
    else:
        parser.set_defaults(all=True)


def print_report(result: Any, paragraphs: Iterable[str], arguments: Namespace, stream: TextIO | None = None) -> None:
    if arguments.json:
        print(json.dumps(dataclasses.asdict(result), indent=2))
        return
    width = sys.maxsize if arguments.all else max(_LEAST_WIDTH, shutil.get_terminal_size().columns)
    lines = "\n\n".join(paragraphs).split("\n")
    show((line if len(line) <= width else f"{line[: width - 3]}..." for line in lines), stream)
