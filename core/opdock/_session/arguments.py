"""Taking a call's arguments: a wrong one is refused by name, and nothing that the caller does later reaches them."""

import operator
from collections.abc import Container, Iterable, Mapping
from typing import Any, TypeVar

from opdock.errors import InvalidArgument

_Kind = TypeVar("_Kind")


def wrong_type(name: str, wanted: str, value: object) -> InvalidArgument:
    return InvalidArgument(f"{name} must be {wanted}, not {'None' if value is None else type(value).__name__}.")


def instance(value: object, kind: type[_Kind], name: str) -> _Kind:
    if not isinstance(value, kind):
        raise wrong_type(name, f"of type {kind.__name__}", value)
    return value


def integer(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise wrong_type(name, "an integer", value) from None


def flag(value: Any, name: str) -> bool:
    try:
        return bool(value)
    except (TypeError, ValueError):
        raise wrong_type(name, "True or False", value) from None


def items(values: Any, name: str) -> tuple[Any, ...]:
    """What a list, a generator or the like has now."""
    if isinstance(values, str):
        raise InvalidArgument(f"{name} must be a list, such as [{values!r}].")
    try:
        iterator = iter(values)
    except TypeError:
        raise wrong_type(name, "a list", values) from None
    return tuple(iterator)


def rows(**columns: Iterable[Any]) -> list[tuple[Any, ...]]:
    """Lists that go side by side."""
    lists = [items(values, name) for name, values in columns.items()]
    if len(set(map(len, lists))) > 1:
        lengths = ", ".join(f"{name} has {len(values)}" for name, values in zip(columns, lists))
        raise InvalidArgument(f"The lists must be equally long, but {lengths}.")
    return list(zip(*lists))


def sizes(shape: Any) -> tuple[int, ...]:
    numbers = tuple(integer(size, "Each size of a shape") for size in items(shape, "A shape"))
    if min(numbers, default=0) < 0:
        raise InvalidArgument(f"The shape {list(numbers)} has a negative size.")
    return numbers


def asked_outputs(names: Any) -> tuple[Any, ...]:
    """None, or anything else that is empty, asks for the model's own outputs."""
    if isinstance(names, str | int | None) and not names:
        return ()
    return tuple(map(_decoded, items(names, "The output names")))


def given_feeds(feeds: Any, inputs: Container[str]) -> Any:
    """A feed of None counts as not given, unless it is for one of the model's `inputs` that have no default."""
    if not isinstance(feeds, Mapping):
        return feeds
    return {_decoded(name): value for name, value in feeds.items() if value is not None or name in inputs}


def _decoded(name: Any) -> Any:
    return name.decode(errors="replace") if isinstance(name, bytes) else name
