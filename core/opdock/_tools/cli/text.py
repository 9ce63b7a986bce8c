"""Laying out what the commands print."""

import contextlib
import os
import stat
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from opdock._escaping import printable

FIXED_SHAPES = "The shapes of the inputs were fixed at load, since the providers then take more nodes."


def show(lines: Iterable[str], stream: TextIO | None = None) -> None:
    """Print lines that may hold a model's text."""
    for line in lines:
        print(printable(line), file=stream)


def text_stream(*files: str | None) -> TextIO:
    """Standard output, unless one of the command's files goes there and the text would spoil it."""
    for file in filter(None, files):
        with contextlib.suppress(OSError, ValueError):
            status = os.fstat(sys.stdout.fileno())
            if os.path.samestat(Path(file).stat(), status) and not stat.S_ISCHR(status.st_mode):
                return sys.stderr
    return sys.stdout


def table(rows: Sequence[Sequence[object]], right: Collection[int] = ()) -> str:
    """Rows in aligned columns. `right` holds the positions of the columns of numbers."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    aligners = [str.rjust if column in right else str.ljust for column in range(len(widths))]
    padded = ([align(cell, width) for align, cell, width in zip(aligners, row, widths)] for row in cells)
    return "\n".join("  ".join(row).rstrip() for row in padded)


def shortened(item: object, width: int) -> str:
    """The end of a name tells more than its start."""
    text = printable(item)
    return text if len(text) <= width else f"...{text[3 - width :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Iterable[object], most: int | None) -> str:
    texts = list(map(printable, items))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if most and len(texts) > most else "")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    size, unit = next(((size, unit) for size, unit in ((1, "s"), (1e-3, "ms")) if seconds >= size), (1e-6, "us"))
    return f"{number(seconds / size)} {unit}"


def byte_size(count: int | None) -> str:
    if count is None:
        return "?"
    units = (1e9, "GB"), (1e6, "MB"), (1e3, "kB")
    return next((f"{number(count / size)} {unit}" for size, unit in units if count >= size), f"{count} B")


def number(value: float | None) -> str:
    """With about three digits."""
    return "-" if value is None else f"{value:,.{(value < 99.95) + (value < 9.995)}f}"


def ran_on(nodes_by_provider: Mapping[str, int]) -> str:
    shares = [f"{name} ({counted(count, 'node')})" for name, count in nodes_by_provider.items()]
    return f"Ran on {', '.join(shares) or 'no provider: only constants and shapes are left to compute'}."
