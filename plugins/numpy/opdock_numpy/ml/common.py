"""What the operators of ai.onnx.ml share: their declaration, and rows of features."""

from functools import partial
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock_numpy.registry import kernel

ml_kernel = partial(kernel, domain="ai.onnx.ml")


def feature_rows(x: Array, width: int | None = None) -> Array:
    """The input as [rows, features], where a vector is one row."""
    if x.ndim not in (1, 2):
        raise ValueError(f"the features have rank {x.ndim}; expected 1 or 2")
    if width is not None and x.shape[-1] != width:
        raise ValueError(f"each row has {x.shape[-1]} features; the model takes {width}")
    return x if x.ndim == 2 else x[None]


def matrix(values: Any, rows: int, name: str) -> Array:
    """A flat attribute as float64 with that many rows."""
    if rows < 1 or not len(values) or len(values) % rows:
        raise ValueError(f"{name} has {len(values)} values, which do not make {rows} rows")
    return np.array(values, np.float64).reshape(rows, -1)
