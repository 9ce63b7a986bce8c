"""Which columns feed a model's inputs, and which take its outputs."""

import difflib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opdock._ir.types import TensorType, ValueType
from opdock._session.description import ModelDescription
from opdock._session.request import check_names
from opdock.errors import InvalidArgument


@dataclass(frozen=True)
class Feed:
    name: str
    type: TensorType
    columns: Sequence[str]

    @property
    def subject(self) -> str:
        return f"Input {self.name!r} (from {', '.join(map(repr, self.columns))})"


@dataclass(frozen=True)
class Columns:
    feeds: Sequence[Feed]
    outputs: Mapping[str, str]
    """The column for each value."""
    keep: Sequence[str] | None
    fixed_rows: int | None
    """The size of the inputs' first axis, if the model fixes it."""

    def kept(self, present: Sequence[str]) -> Sequence[str]:
        return present if self.keep is None else self.keep

    def check(self, present: Sequence[str]) -> None:
        """Raise unless a dataset with these columns will do."""
        for feed in self.feeds:
            for column in feed.columns:
                fix = f"Name one with inputs={{{feed.name!r}: COLUMN}}."
                _require(column, present, f"for the input {feed.name!r}", fix)
        for column in self.keep or ():
            _require(column, present, "to keep")
        for column, count in Counter([*self.kept(present), *self.outputs.values()]).items():
            if count > 1:
                raise InvalidArgument(
                    f"The result would have two columns {column!r}. "
                    "Rename an output with outputs={OUTPUT: COLUMN}, or leave a column out of keep."
                )


def map_columns(
    model: ModelDescription,
    inputs: Mapping[str, str | Sequence[str]] | None,
    outputs: Sequence[str] | Mapping[str, str] | None,
    keep: Sequence[str] | None,
) -> Columns:
    types = model.inputs
    if not types:
        raise InvalidArgument("The model has no inputs, so it cannot be applied to rows.")
    inputs = {} if inputs is None else inputs
    if not isinstance(inputs, Mapping):
        raise InvalidArgument(f"inputs must be a dict such as {{{next(iter(types))!r}: COLUMN}}, not {inputs!r}.")
    check_names(inputs, types, "input", types)
    feeds = [_feed(name, kind, inputs.get(name, name)) for name, kind in types.items()]

    if not isinstance(outputs, Mapping):
        outputs = {name: name for name in (model.output_names if outputs is None else _names(outputs, "outputs"))}
    model.check_outputs(outputs)
    if not _names(outputs.values(), "The columns in outputs"):
        raise InvalidArgument("outputs is empty. Name a value, or pass None for the model's own outputs.")
    return Columns(feeds, dict(outputs), None if keep is None else _names(keep, "keep"), _fixed_rows(feeds))


def _feed(name: str, kind: ValueType | None, given: str | Sequence[str]) -> Feed:
    if not isinstance(kind, TensorType) or kind.shape == ():
        raise InvalidArgument(f"Input {name!r} is {kind or 'untyped'}, but a column needs a tensor with a batch axis.")
    columns = [given] if isinstance(given, str) else _names(given, f"The columns for {name!r}")
    if not columns:
        raise InvalidArgument(f"The list of columns for the input {name!r} is empty.")
    return Feed(name, kind, columns)


def _fixed_rows(feeds: Sequence[Feed]) -> int | None:
    sizes = {feed.type.shape[0] for feed in feeds if feed.type.shape and isinstance(feed.type.shape[0], int)}
    if len(sizes) > 1 or 0 in sizes:
        listed = ", ".join(f"{feed.name!r} is {feed.type}" for feed in feeds)
        raise InvalidArgument(f"The first axis of every input must be the batch, but {listed}.")
    return sizes.pop() if sizes else None


def _names(given: Any, subject: str) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Collection) or not all(isinstance(n, str) for n in given):
        raise InvalidArgument(f"{subject} must be a list of names, not {given!r}.")
    return list(given)


def _require(column: str, present: Sequence[str], purpose: str, fix: str = "") -> None:
    if column not in present:
        nearest = difflib.get_close_matches(column, present, 1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Its columns are: {', '.join(map(repr, present))}."
        raise InvalidArgument(f"The dataset has no column {column!r} {purpose}. {hint} {fix}".rstrip())
