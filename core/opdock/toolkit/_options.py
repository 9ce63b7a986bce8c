"""A provider's options, from a dataclass that declares them."""

import difflib
from collections.abc import Mapping
from typing import Any, TypeVar, get_args, get_type_hints

from opdock._contract.provider import ProviderContext
from opdock.errors import InvalidArgument

_Options = TypeVar("_Options")
_SWITCH = {"true": True, "1": True, "false": False, "0": False}


def parse_options(kind: type[_Options], context: ProviderContext) -> _Options:
    """Each field of `kind` is a bool, a str or a Literal. Any value may come as text, and None is the default."""
    fields, values = get_type_hints(kind), {}
    for name, value in context.options.items():
        if name not in fields:
            nearest = "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(str(name), fields, 1))
            raise InvalidArgument(f"{context.name} has no option {name!r}. It has {', '.join(fields)}.{nearest}")
        if value is not None:
            values[name] = _parsed(value, fields[name], f"{context.name}'s option {name}")
    return kind(**values)


def _parsed(value: Any, field: Any, subject: str) -> Any:
    if field is str:
        return str(value)
    choices: Mapping[str, Any] = _SWITCH if field is bool else {str(each).lower(): each for each in get_args(field)}
    if str(value).lower() not in choices:
        raise InvalidArgument(f"{subject} is {value!r}, and must be one of {', '.join(choices)}.")
    return choices[str(value).lower()]
