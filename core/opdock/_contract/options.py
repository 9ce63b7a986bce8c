"""A provider's options, from the dataclass that declares them."""

import dataclasses
from collections.abc import Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from opdock.errors import InvalidArgument, PluginError

_SWITCH = {"true": True, "false": False, "1": True, "0": False}
_KINDS = {bool: "true or false", int: "an integer", float: "a number", str: "text", Any: "anything"}


class Option(NamedTuple):
    kind: Any
    """A key of `_KINDS`, or a Literal."""
    default: Any
    description: str

    @property
    def takes(self) -> str:
        return _KINDS.get(self.kind) or f"one of {', '.join(self._choices)}"

    @property
    def _choices(self) -> Mapping[str, Any]:
        return _SWITCH if self.kind is bool else {str(each).lower(): each for each in get_args(self.kind)}

    def converted(self, value: Any) -> Any:
        """It raises ValueError or KeyError for a value of another kind."""
        if self.kind is Any:
            return value
        return self.kind(str(value)) if self.kind in (int, float, str) else self._choices[str(value).lower()]


@cache
def declared_options(declaration: type) -> Mapping[str, Option]:
    if not (isinstance(declaration, type) and dataclasses.is_dataclass(declaration)):
        raise PluginError(f"a provider's options must be declared as a dataclass, not as {declaration!r}")
    hints = get_type_hints(declaration, include_extras=True)
    return {field.name: _option(field, hints[field.name]) for field in dataclasses.fields(declaration)}


def public_options(declaration: type) -> Mapping[str, Option]:
    return {name: option for name, option in declared_options(declaration).items() if not name.startswith("_")}


def checked_options(provider: str, declaration: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given options in their declared types. Any value may come as text, and None stands for the default."""
    options, values = declared_options(declaration), {}
    for name, value in given.items():
        if name not in options:
            known = list(public_options(declaration))
            listed = ", ".join(known) or "none"
            raise InvalidArgument(f"{provider} has no option {name!r}. It has {listed}.{suggestion(name, known)}")
        try:
            if value is not None:
                values[name] = options[name].converted(value)
        except (ValueError, KeyError):
            takes = options[name].takes
            raise InvalidArgument(f"{provider}'s option {name} is {value!r}, and must be {takes}.") from None
    return values


def suggestion(name: object, known: list[str]) -> str:
    """A sentence to append to an error, if one of the names is near."""
    import difflib

    return "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(str(name), known, 1))


def _option(field: dataclasses.Field[Any], hint: Any) -> Option:
    kind, description = get_args(hint)[:2] if get_origin(hint) is Annotated else (hint, "")
    if get_origin(kind) in (Union, UnionType) and len(others := set(get_args(kind)) - {NoneType}) == 1:
        (kind,) = others
    if kind not in _KINDS and get_origin(kind) is not Literal:
        raise PluginError(f"the option {field.name} is a {kind}, and must be a bool, int, float, str, Literal or Any")
    if field.default is dataclasses.MISSING:
        raise PluginError(f"the option {field.name} needs a default")
    return Option(kind, field.default, str(description))
