"""One way of calling a model: the outputs that are asked for, and the plan that gives them."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opdock._contract.device import HOST, move
from opdock._ir.types import Array, OptionalType, TensorType, ValueType
from opdock._plan.plan import Plan
from opdock._session.feeds import convert
from opdock.errors import InvalidArgument

Feeds = Mapping[str, Any]
_MOST_NAMES_SHOWN = 12


class Input:
    """A model's input. It remembers the last shape that passed, since the next is usually the same."""

    __slots__ = ("dtype", "name", "shape", "type")

    def __init__(self, name: str, kind: ValueType | None) -> None:
        self.name, self.type = name, kind
        self.dtype = kind.dtype if isinstance(kind, TensorType) else None
        self.shape: tuple[int, ...] | None = None

    def takes(self, array: Array) -> bool:
        """Whether one of its dtype is as good as the last, though its shape differs."""
        declared: Any = getattr(self.type, "shape", None)
        if self.shape is None or not array.flags.aligned or (declared is not None and len(declared) != array.ndim):
            return False
        for size, wanted in zip(array.shape, declared or ()):  # noqa: SIM110  # a generator takes twice the time
            if size != wanted and type(wanted) is int:
                return False
        return True

    def is_exact(self, value: Any) -> bool:
        """Whether it is an array that needs no conversion and no further check."""
        return (
            type(value) is np.ndarray and value.dtype == self.dtype and (value.shape == self.shape or self.takes(value))
        )

    def accept(self, feed: Any) -> Any:
        value = convert(feed, self.type, f"Input {self.name!r}")
        # The elements of an array of strings always need a look.
        self.shape = None if self.dtype is None or self.dtype.hasobject else getattr(value, "shape", None)
        return value


class Request:
    def __init__(self, plan: Plan, types: Mapping[str, ValueType | None], output_names: Sequence[str]) -> None:
        self.plan = plan
        self.output_names = output_names
        self._inputs = [Input(name, types[name]) for name in plan.input_names]
        positions = {name: position for position, name in enumerate(plan.output_names)}
        self.picks = None if tuple(output_names) == tuple(plan.output_names) else [positions[n] for n in output_names]
        """The positions of the wanted outputs among the plan's, unless they are just those."""

    def exact_inputs(self, feeds: Feeds) -> list[Any] | None:
        """The plan's inputs, if the feeds are just those, as arrays that need no conversion and no further check."""
        if len(feeds) != len(self._inputs):
            return None
        values = []
        for spec in self._inputs:
            value = feeds.get(spec.name)
            if type(value) is not np.ndarray or value.dtype != spec.dtype:
                return None
            if value.shape != spec.shape and not spec.takes(value):
                return None
            values.append(value)
        return values

    def check_complete(self, feeds: Feeds) -> None:
        missing = [
            repr(spec.name)
            for spec in self._inputs
            if spec.name not in feeds and not isinstance(spec.type, OptionalType)
        ]
        if missing:
            raise InvalidArgument(f"The feeds lack the input{'s' * (len(missing) > 1)} {', '.join(missing)}.")

    def inputs(self, feeds: Feeds) -> list[Any]:
        self.check_complete(feeds)
        values = [spec.accept(feeds.get(spec.name)) for spec in self._inputs]
        return move(values, HOST) if self.plan.host_only else values

    def input(self, position: int, feed: Any) -> Any:
        """One of `inputs`. It is the feed itself if that needs no conversion."""
        spec = self._inputs[position]
        if spec.is_exact(feed):
            return feed
        value = spec.accept(feed)
        return feed if spec.is_exact(feed) else move(value, HOST) if self.plan.host_only else value

    def pick(self, results: Sequence[Any]) -> Sequence[Any]:
        return results if self.picks is None else [results[position] for position in self.picks]


def check_names(names: Iterable[Any], known: Collection[str], role: str, listed: Collection[str]) -> None:
    """Refuse a name that is not `known`. `listed` are the ones to show if none is near."""
    for name in names:
        if not isinstance(name, str):
            raise InvalidArgument(f"The name of an {role} must be a str, not {type(name).__name__}.")
        if name not in known:
            nearest = difflib.get_close_matches(name, listed, 1) or difflib.get_close_matches(name, known, 1)
            shown = [*map(repr, listed)][:_MOST_NAMES_SHOWN] + ["..."] * (len(listed) > _MOST_NAMES_SHOWN)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Its {role}s are: {', '.join(shown) or 'none'}."
            raise InvalidArgument(f"The model has no {role} {name!r}. {hint}")
