"""Inputs from JSON. It has no element types, so the model's are used, provided that every element has a value there."""

import json
import math
from typing import Any

import numpy as np

from opdock._ir.types import MapType, OptionalType, SequenceType, TensorType, ValueType
from opdock._session.feeds import convert


def parse_json(data: bytes) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_without_repeats, parse_float=_number)
    except json.JSONDecodeError as error:
        found = error.doc[error.pos :][:20].partition("\n")[0]
        if not found:
            raise ValueError("it is empty or cut short") from None
        where = f"{found!r} at line {error.lineno}, column {error.colno}"
        raise ValueError(f"{where} is not JSON, which allows no comments and no trailing commas") from None
    except RecursionError:
        raise ValueError("its lists are nested too deeply") from None


def from_json(value: Any, kind: ValueType | None) -> Any:
    if isinstance(kind, OptionalType):
        return None if value is None else from_json(value, kind.element)
    if isinstance(kind, SequenceType) and isinstance(value, list):
        return [from_json(item, kind.element) for item in value]
    if isinstance(kind, MapType) and isinstance(value, dict):
        return _without_repeats([(_key(key, kind), item) for key, item in value.items()])
    return _tensor(value, kind) if isinstance(kind, TensorType) else value


def _tensor(value: Any, kind: TensorType) -> Any:
    for place, item in np.ndenumerate(np.array(value, object)):
        if isinstance(item, list):
            raise ValueError("its lists differ in length, so they are not a tensor")
        if not isinstance(item, str if kind.dtype.hasobject else int | float):
            where = f"at {list(place)}, " * bool(place)
            raise ValueError(f"{where}{json.dumps(item)[:40]} is not a value of {kind.name}")
    return convert(value, TensorType(kind.dtype), "it")


def _key(text: str, kind: MapType) -> str | int:
    """JSON's keys are always in quotes."""
    if kind.key.hasobject:
        return text
    if not text.removeprefix("-").isdecimal():
        raise ValueError(f"the key {text[:40]!r} is not a whole number, and the model takes {kind}")
    return int(text)


def _number(text: str) -> float | int:
    number = float(text)
    if math.isinf(number):
        raise ValueError(f"{text[:40]} is outside the range of every type. If you mean infinity, write Infinity")
    whole, _, fraction = text.partition(".")
    is_long_integer = abs(number) >= 2**53 and set(fraction) == {"0"}  # a float would round its last digits
    return int(whole) if is_long_integer else number


def _without_repeats(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return entries
