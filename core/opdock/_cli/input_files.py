"""Reading inputs from .npy, .npz, .pb and .json files."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from opdock._ir.types import Array, DType, TensorType, dtype_name
from opdock._load.external import ExternalData
from opdock._load.tensors import read_tensor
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
            with np.lib.npyio.NpzFile(path) as archive:
                return dict(archive)
        case ".pb":
            tensor = onnx.TensorProto.FromString(path.read_bytes())
            return {tensor.name: read_tensor(tensor, ExternalData([path.parent]))}
        case ".json":
            return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    raise ValueError("its name must end in .npy, .npz, .pb or .json")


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
    items = np.array(value, object)
    elements = [_element(item, kind.dtype) for item in items.flat]
    if kind.dtype.hasobject:
        return items
    array: Array = np.array(elements).reshape(items.shape)
    with np.errstate(all="ignore"):
        converted = np.array(elements, kind.dtype if kind.dtype.kind in "iu" else None).astype(kind.dtype)
    converted = converted.reshape(items.shape)
    if "float" in dtype_name(kind.dtype):
        lost = np.isfinite(array.astype(float)) & ~np.isfinite(converted)
    else:
        lost = converted != array
    if lost.any():
        raise ValueError(f"{array[lost].tolist()[0]} is not a value of {kind.name}")
    return converted


def _element(item: Any, dtype: DType) -> Any:
    if isinstance(item, list):
        raise ValueError("its lists differ in length, so they are not a tensor")
    if not isinstance(item, str if dtype.hasobject else int | float):
        raise ValueError(f"{json.dumps(item)[:40]} is not a value of {dtype_name(dtype)}")
    return item
