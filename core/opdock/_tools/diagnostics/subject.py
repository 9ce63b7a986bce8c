"""What the tools share: checking their arguments, opening a model, and saying how far they are."""

import contextlib
import numbers
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opdock._ir.types import TensorType
from opdock._plan.plan import Providers
from opdock._session.arguments import items
from opdock._session.providers import ProviderList, open_exactly, open_providers
from opdock._session.request import Feeds
from opdock.errors import Fail, InvalidArgument

FORMAT_VERSION = 1
Progress = Callable[[str], object]
"""Is told each stage of long work, in a few words."""


def silent(stage: str) -> None:
    """Shows no progress."""


@contextlib.contextmanager
def naming_lack_of_memory() -> Iterator[None]:
    """A tool holds more than a session does: generated inputs, and the values inside the model."""
    try:
        yield
    except MemoryError as error:
        raise Fail(f"There is not enough memory. {error}".strip()) from None


def chosen_providers(providers: ProviderList | None, threads: int = 0) -> Providers:
    """A session skips a provider that is unusable. Here that is an error, since the answer would be about another."""
    check_count("threads", threads, 0)
    listed = () if providers is None else items(providers, "providers")
    if not listed:
        return open_providers(None, None, threads, True)[0]
    return replace(open_exactly(listed, threads), fallback=True)


def check_count(name: str, count: int, least: int) -> None:
    if not isinstance(count, int) or count < least:
        raise InvalidArgument(f"{name} must be a whole number from {least} up, not {count!r}.")


def check_number(name: str, number: float, below: float) -> None:
    if not isinstance(number, numbers.Real) or not 0 <= number < below:
        limit = "up" if below == float("inf") else f"to below {below}"
        raise InvalidArgument(f"{name} must be a number from 0 {limit}, not {number!r}.")


def begin(progress: Progress) -> None:
    if not callable(progress):
        raise InvalidArgument(f"progress must be a function, not {type(progress).__name__}.")
    progress("Loading")


def describe_feeds(feeds: Feeds) -> dict[str, str]:
    def describe(value: Any) -> str:
        is_array = isinstance(getattr(value, "dtype", None), np.dtype)  # another library's tensor has its own kind
        return str(TensorType(value.dtype, value.shape)) if is_array else type(value).__name__

    return {name: describe(value) for name, value in feeds.items()}
