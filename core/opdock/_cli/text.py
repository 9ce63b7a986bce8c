"""Laying out what the commands print."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[object]]) -> str:
    """Rows in aligned columns."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def printable(item: object) -> str:
    """Text from a model, with escapes for what would act on a terminal."""
    text = str(item)
    return text if text.isprintable() else repr(text)[1:-1]
