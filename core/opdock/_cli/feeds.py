"""A run's inputs: those that the command line names, and seeded ones for the rest."""

import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opdock._cli.input_files import read_inputs
from opdock._diagnostics.inputs import ModelInputs
from opdock._ir.types import TensorType
from opdock._load.source import Source
from opdock.errors import InvalidArgument

_MOST_ANNOUNCED = 6


def gather_feeds(model: Path, arguments: Namespace) -> dict[str, Any]:
    """All feeds. Standard error is told of the generated ones."""
    inputs = ModelInputs(Source(model))
    feeds: dict[str, Any] = {}
    for argument in arguments.input:
        name, path = _split(argument, {**inputs.required, **inputs.overridable})
        for name_read, value in read_inputs(path, name, inputs.required, inputs.overridable).items():
            if name_read in feeds:
                raise InvalidArgument(f"The input {name_read!r} is given twice.")
            feeds[name_read] = value
    complete = inputs.complete(feeds, dict(arguments.size), arguments.seed)
    generated = {name: array for name, array in complete.items() if name not in feeds}
    for name, array in list(generated.items())[:_MOST_ANNOUNCED]:
        kind = TensorType(array.dtype, array.shape)
        print(f"Input {name!r} was not given: generated as {kind} from seed {arguments.seed}.", file=sys.stderr)
    if len(generated) > _MOST_ANNOUNCED:
        print(f"{len(generated)} inputs were generated in all.", file=sys.stderr)
    return complete


def _split(argument: str, inputs: Mapping[str, object]) -> tuple[str | None, Path]:
    """An argument is NAME=FILE, or a FILE that names its own inputs. Both a name and a path may hold "="."""
    for name in sorted(inputs, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, Path(argument.removeprefix(f"{name}=")).expanduser()
    if "=" in argument and not Path(argument).exists():
        names = ", ".join(map(repr, inputs)) or "none"
        raise InvalidArgument(f"The model has no input {argument.partition('=')[0]!r}. Its inputs are {names}.")
    return None, Path(argument)
