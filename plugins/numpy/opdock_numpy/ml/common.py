"""What the operators of ai.onnx.ml share: their declaration, rows of features, and typed lists."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock_numpy.registry import kernel

ml_kernel = partial(kernel, domain="ai.onnx.ml")

_LIST_TYPES = {"strings": object, "string": object, "int64s": np.int64, "ints": np.int64, "int64": np.int64}


def feature_rows(x: Array, width: int | None = None) -> Array:
    """The input as [rows, features], where a vector is one row."""
    if x.ndim not in (1, 2):
        raise ValueError(f"the features have rank {x.ndim}; expected 1 or 2")
    if width is not None and x.shape[-1] != width:
        raise ValueError(f"each row has {x.shape[-1]} features; the model takes {width}")
    return np.atleast_2d(x)


def matrix(values: Any, rows: int, name: str) -> Array:
    """A flat attribute as float64 with that many rows."""
    if rows < 1 or not len(values) or len(values) % rows:
        raise ValueError(f"{name} has {len(values)} values, which do not make {rows} rows")
    return np.array(values, np.float64).reshape(rows, -1)


def typed_list(attributes: Mapping[str, Any], *names: str) -> Array:
    """The one that is given among attributes that differ in type, such as `cats_strings` and `cats_int64s`."""
    given = [name for name in names if name in attributes]
    given = [name for name in given if len(attributes[name])] or given[:1]
    if len(given) != 1:
        raise ValueError(f"exactly one of {', '.join(names)} must be given")
    name = given[0]
    if isinstance(attributes[name], np.ndarray):
        return attributes[name].reshape(-1)
    return np.array(attributes[name], next((_LIST_TYPES[w] for w in name.split("_") if w in _LIST_TYPES), np.float32))
