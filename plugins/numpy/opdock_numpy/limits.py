"""What each element type can hold."""

import math
from functools import cache
from typing import Any

import ml_dtypes

from opdock.plugin import DType, dtype_name


@cache
def type_range(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest finite value of a numeric type, as Python numbers."""
    describe: Any = ml_dtypes.iinfo if "int" in dtype_name(dtype) else ml_dtypes.finfo
    info, number = describe(dtype), float if describe is ml_dtypes.finfo else int
    return number(info.min), number(info.max)


def extremes(dtype: DType) -> tuple[float, float]:
    """What a maximum and a minimum start from."""
    return {"f": (-math.inf, math.inf), "b": (False, True)}.get(dtype.kind) or type_range(dtype)
