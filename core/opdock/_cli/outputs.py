"""Showing and saving a run's outputs."""

import json
import reprlib
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opdock._ir.types import Array, TensorType, in_numpy_types

_SHOWN = 10


def describe(value: Any) -> str:
    """A value's type, shape and first elements."""
    if isinstance(value, np.ndarray):
        first = _portable(value.flat[:_SHOWN]).tolist()
        shown = [f"{item:.6g}" if isinstance(item, float | complex) else reprlib.repr(item) for item in first]
        return f"{TensorType(value.dtype, value.shape)} {' '.join(shown)}{' ...' * (value.size > _SHOWN)}".rstrip()
    if isinstance(value, list):
        return f"sequence of {len(value)}" + "".join(f", starting with {describe(item)}" for item in value[:1])
    if isinstance(value, dict):
        first = [f"{key!r}: {item}" for key, item in list(value.items())[:_SHOWN]]
        return f"map of {len(value)} {{{', '.join(first)}{', ...' * (len(value) > _SHOWN)}}}"
    return "no value"


def save(outputs: Mapping[str, Any], path: Path) -> None:
    """Write an .npz that loads without pickle. `np.savez` would take outputs named "file" for its own arguments."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in _arrays(outputs).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _arrays(values: Mapping[str, Any]) -> dict[str, Array]:
    arrays = {}
    for name, value in values.items():
        if isinstance(value, list):
            arrays.update(_arrays({f"{name}.{index}": item for index, item in enumerate(value)}))
        elif isinstance(value, dict):
            arrays[name] = np.array(json.dumps(value, default=np.generic.item))
        elif value is not None:
            arrays[name] = _portable(value)
    return arrays


def _portable(array: Array) -> Array:
    """The same elements, in a type that loads without pickle and without ml_dtypes."""
    return array.astype(str) if array.dtype.hasobject else in_numpy_types(array)
