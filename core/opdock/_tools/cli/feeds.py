"""A run's inputs: those that the command line names, or else seeded ones."""

import contextlib
import itertools
import math
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from opdock._ir.types import TensorType
from opdock._session.options import SessionOptions
from opdock._session.shelf import open_model
from opdock._tools.cli.input_files import read_inputs
from opdock._tools.cli.text import listed, show
from opdock._tools.diagnostics.inputs import ModelInputs, Sizes
from opdock._tools.diagnostics.roles import Shapes
from opdock.errors import InvalidArgument, OpdockError

_MOST_NAMED, _MOST_CASES = 6, 256


class FeedArguments:
    def __init__(self, inputs: ModelInputs, arguments: Namespace) -> None:
        self._arguments, self.inputs = arguments, inputs
        self._given = [_split(argument, inputs.declared) for argument in arguments.input]
        self._guesses: Mapping[str, str] = {}
        self.files = {path: "an input file" for _, path in self._given}

    @classmethod
    def of_file(cls, model: Path, arguments: Namespace) -> Self:
        source, _ = open_model(model, SessionOptions(), {})  # the cache's copy, if it has one
        return cls(ModelInputs.of(source.outline()), arguments)

    def gather(self, is_prompt: bool = False) -> list[dict[str, Any]]:
        """All feeds, for each combination of the sizes. Standard error is told of the generated ones."""
        feeds, seed, cases = self._feeds, self._arguments.seed, combinations(self._arguments.size)
        if self._given and not self._arguments.generate_missing and (missing := self.inputs.missing(feeds)):
            several = len(missing) > 1
            can_generate = all(self.inputs.required[name] for name in missing)
            raise InvalidArgument(
                f"The input{'s' * several} {listed(map(repr, missing), _MOST_NAMED)} {'were' if several else 'was'} not"
                f" given. Add --input {shlex.quote(missing[0])}=FILE{' and so on' * several}"
                f"{', or --generate-missing to run on generated values' * can_generate}."
            )
        complete = [self.inputs.complete(feeds, sizes, seed, is_prompt) for sizes in cases]
        self._guesses = self.inputs.guesses(feeds, cases[0], is_prompt)
        notes = [
            f"Input {name!r} was not given: generated as {TensorType(array.dtype, array.shape)} from seed {seed}."
            for name, array in complete[0].items()
            if name not in feeds
        ]
        if len(notes) > _MOST_NAMED:
            notes[_MOST_NAMED:] = [f"{len(notes)} inputs were generated in all."]
        show(notes, sys.stderr)
        return complete

    def shapes(self) -> Shapes:
        (sizes,) = combinations(self._arguments.size)
        return self.inputs.shapes(self._feeds, sizes)

    def advice(self, failure: str) -> list[str]:
        """A line to add if a node has refused its inputs, and some of their sizes were guesses."""
        if not (self._guesses and failure.startswith("Node ")):
            return []
        guesses = (f"--size {shlex.quote(f'{name}={size}')}" for name, size in self._guesses.items())
        return [f"These sizes were guessed, and the model may need others: {listed(guesses, _MOST_NAMED)}."]

    @contextlib.contextmanager
    def advising(self) -> Iterator[None]:
        try:
            yield
        except OpdockError as error:
            error.args = (*error.args, *self.advice(str(error)))
            raise

    @cached_property
    def _feeds(self) -> dict[str, Any]:
        feeds: dict[str, Any] = {}
        for name, path in self._given:
            for name_read, value in read_inputs(path, name, self.inputs).items():
                if name_read in feeds:
                    raise InvalidArgument(f"The input {name_read!r} is given twice.")
                feeds[name_read] = value
        return feeds


def combinations(sizes: Mapping[str, Sequence[Any]]) -> list[Sizes]:
    if (count := math.prod(map(len, sizes.values()))) > _MOST_CASES:
        raise InvalidArgument(f"The sizes make {count:,} combinations, and at most {_MOST_CASES} can be timed.")
    return [dict(zip(sizes, chosen)) for chosen in itertools.product(*sizes.values())]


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
