"""What each element type can hold."""

import importlib
import math
from functools import cache
from typing import Any

import numpy as np

from opdock.plugin import DType, dtype_name
from opdock.toolkit import uninterrupted


@cache
def type_range(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest finite value of a numeric type, as Python numbers."""
    library: Any = np
    if dtype.type.__module__ != "numpy":
        with uninterrupted():
            library = importlib.import_module("ml_dtypes")
    info, number = (library.iinfo(dtype), int) if "int" in dtype_name(dtype) else (library.finfo(dtype), float)
    return number(info.min), number(info.max)


def extremes(dtype: DType) -> tuple[float, float]:
    """What a maximum and a minimum start from."""
    return {"f": (-math.inf, math.inf), "b": (False, True)}.get(dtype.kind) or type_range(dtype)
