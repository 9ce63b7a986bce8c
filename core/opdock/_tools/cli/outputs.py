"""Showing a run's outputs."""

import reprlib
from typing import Any

import numpy as np

from opdock._ir.types import TensorType, in_numpy_types

_SHOWN = 10


def describe(value: Any) -> str:
    """A value's type, shape and first elements."""
    if isinstance(value, np.ndarray):
        first = in_numpy_types(value.flat[:_SHOWN]).tolist()
        shown = [f"{item:.6g}" if isinstance(item, float | complex) else reprlib.repr(item) for item in first]
        return f"{TensorType(value.dtype, value.shape)} {' '.join(shown)}{' ...' * (value.size > _SHOWN)}".rstrip()
    if isinstance(value, list):
        return f"sequence of {len(value)}" + "".join(f", starting with {describe(item)}" for item in value[:1])
    if isinstance(value, dict):
        first = [f"{key!r}: {item}" for key, item in list(value.items())[:_SHOWN]]
        return f"map of {len(value)} {{{', '.join(first)}{', ...' * (len(value) > _SHOWN)}}}"
    return "no value"
