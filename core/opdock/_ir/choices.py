"""Attributes that name one of a few choices."""

from collections.abc import Mapping
from typing import TypeVar

_Choice = TypeVar("_Choice")


def choose(choices: Mapping[str, _Choice], value: str, name: str) -> _Choice:
    """What the value of the attribute `name` stands for."""
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; expected one of {', '.join(map(repr, choices))}")
    return choices[value]
