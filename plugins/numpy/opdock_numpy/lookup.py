"""Finding many elements at once in a list of numbers or strings."""

from itertools import repeat

import numpy as np

from opdock.plugin import Array, dtype_name


class Lookup:
    """Maps elements to their positions among `keys`, or to -1. The last of equal keys wins, and NaN finds NaN."""

    def __init__(self, keys: Array) -> None:
        self._dtype = keys.dtype
        if keys.dtype == object:
            self._positions = {key: position for position, key in enumerate(keys.tolist())}
        else:
            self._order = np.argsort(keys, kind="stable")
            self._sorted = keys[self._order]

    def __call__(self, x: Array) -> Array:
        if (x.dtype.kind == "O") != (self._dtype.kind == "O"):
            raise ValueError(f"cannot look up {dtype_name(x.dtype)} among keys of {dtype_name(self._dtype)}")
        if x.dtype == object:
            return np.fromiter(map(self._positions.get, x.flat, repeat(-1)), np.int64, x.size).reshape(x.shape)
        if not self._sorted.size:
            return np.full(x.shape, -1)
        nearest = np.searchsorted(self._sorted, x, side="right") - 1
        key = self._sorted[nearest]
        return np.where((key == x) | (np.isnan(key) & np.isnan(x)), self._order[nearest], -1)
