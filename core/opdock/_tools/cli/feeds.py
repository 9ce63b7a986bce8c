"""A run's inputs: those that the command line names, or else seeded ones."""

import os
import sys
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path
from typing import Any

from opdock._ir.types import TensorType
from opdock._load.source import Source
from opdock._tools.cli.input_files import read_inputs
from opdock._tools.cli.text import listed, show
from opdock._tools.diagnostics.inputs import ModelInputs
from opdock.errors import InvalidArgument

_MOST_NAMED = 6


class FeedArguments:
    def __init__(self, model: Path, arguments: Namespace) -> None:
        self.outline = Source(model).outline()
        self._arguments, self._inputs = arguments, ModelInputs(self.outline)
        self._given = [_split(argument, self._inputs.declared) for argument in arguments.input]
        self.files = {path: "an input file" for _, path in self._given}

    def gather(self) -> dict[str, Any]:
        """All feeds. Standard error is told of the generated ones."""
        feeds, seed = self._read(), self._arguments.seed
        if self._given and not self._arguments.generate_missing and (missing := self._inputs.missing(feeds)):
            several = len(missing) > 1
            raise InvalidArgument(
                f"The input{'s' * several} {listed(map(repr, missing), _MOST_NAMED)} {'were' if several else 'was'} not"
                f" given. Add --input {missing[0]}=FILE, or --generate-missing to run on generated values."
            )
        complete = self._inputs.complete(feeds, self._arguments.size, seed)
        notes = [
            f"Input {name!r} was not given: generated as {TensorType(array.dtype, array.shape)} from seed {seed}."
            for name, array in complete.items()
            if name not in feeds
        ]
        if len(notes) > _MOST_NAMED:
            notes[_MOST_NAMED:] = [f"{len(notes)} inputs were generated in all."]
        show(notes, sys.stderr)
        return complete

    def _read(self) -> dict[str, Any]:
        feeds: dict[str, Any] = {}
        for name, path in self._given:
            for name_read, value in read_inputs(path, name, self._inputs).items():
                if name_read in feeds:
                    raise InvalidArgument(f"The input {name_read!r} is given twice.")
                feeds[name_read] = value
        return feeds


def _split(argument: str, inputs: Collection[str]) -> tuple[str | None, Path]:
    """An argument is NAME=FILE, or a FILE that names its own inputs. Both a name and a path may hold "="."""
    name = max((name for name in inputs if argument.startswith(f"{name}=")), key=len, default=None)
    file = argument if name is None else argument.removeprefix(f"{name}=")
    if not file:
        raise InvalidArgument(f"--input {argument!r} names no file.")
    if name is None and "=" in argument and not os.path.lexists(argument):
        names = ", ".join(map(repr, inputs)) or "none"
        raise InvalidArgument(f"The model has no input {argument.partition('=')[0]!r}. Its inputs are {names}.")
    return name, Path(os.path.expanduser(file))  # noqa: PTH111, since Path's raises for an unknown user
