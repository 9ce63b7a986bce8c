"""Reading inputs from .npy, .npz, .pb and .json files."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from opdock._ir.types import TensorType
from opdock._load.external import ExternalData
from opdock._load.tensors import read_tensor
from opdock._session.feeds import convert
from opdock.errors import InvalidArgument, InvalidGraph, NoSuchFile

Inputs = Mapping[str, TensorType | None]
"""A model's inputs. The type is None for a sequence or a map."""


def read_inputs(path: Path, name: str | None, required: Inputs, optional: Inputs) -> dict[str, Any]:
    """The input `name`, or with None, those that the file itself names."""
    inputs = {**required, **optional}
    try:
        contents = _read(path)
        if name is None and isinstance(contents, dict) and not contents.keys().isdisjoint(inputs):
            entries = contents
        elif name is None and len(required) != 1:
            raise ValueError(f"it names none of the model's inputs. Write NAME={path}, with one of {list(inputs)}")
        else:
            name = name or next(iter(required))
            entries = {name: _entry(contents, name, inputs[name])}
        if unknown := [key for key in entries if key not in inputs]:
            raise ValueError(f"it holds {unknown}, but the model's inputs are {list(inputs)}")
        typed = path.suffix.lower() != ".json"
        return {key: value if typed else _from_json(value, inputs[key]) for key, value in entries.items()}
    except FileNotFoundError:
        raise NoSuchFile(f"There is no file {str(path)!r}.") from None
    except (
        ValueError,
        OverflowError,
        EOFError,
        RecursionError,
        DecodeError,
        zipfile.BadZipFile,
        InvalidGraph,
    ) as error:
        raise InvalidArgument(f"Cannot read {str(path)!r}: {str(error).rstrip('.')}.") from error


def _read(path: Path) -> Any:
    """One value, or a dict of them by name."""
    match path.suffix.lower():
        case ".npy":
            with path.open("rb") as file:
                return np.lib.format.read_array(file)
        case ".npz":
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                return dict(archive)
        case ".pb":
            tensor = onnx.TensorProto.FromString(path.read_bytes())
            return {tensor.name: read_tensor(tensor, ExternalData([path.parent]))}
        case ".json":
            return _parse_json(path.read_bytes())
    raise ValueError("its name must end in .npy, .npz, .pb or .json")


def _parse_json(data: bytes) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        found = error.doc[error.pos :][:20].partition("\n")[0]
        if not found:
            raise ValueError("it is empty or cut short") from error
        where = f"{found!r} at line {error.lineno}, column {error.colno}"
        raise ValueError(f"{where} is not JSON, which allows no comments and no trailing commas") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return entries


def _entry(contents: Any, name: str, kind: TensorType | None) -> Any:
    if not isinstance(contents, dict) or (kind is None and name not in contents):
        return contents
    if name not in contents and len(contents) != 1:
        raise ValueError(f"it holds {list(contents)}, and none of them is {name!r}")
    return contents[name] if name in contents else next(iter(contents.values()))


def _from_json(value: Any, kind: TensorType | None) -> Any:
    """JSON has no element types, so the model's is used, provided that every element has a value in it."""
    if kind is None:
        return value
    for item in np.array(value, object).flat:
        if isinstance(item, list):
            raise ValueError("its lists differ in length, so they are not a tensor")
        if not isinstance(item, str if kind.dtype.hasobject else int | float):
            raise ValueError(f"{json.dumps(item)[:40]} is not a value of {kind.name}")
    return convert(value, TensorType(kind.dtype), "it")
