"""Mapping categories to other labels and to one-hot rows."""

from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import label_mapping, typed_list
from opdock_numpy.lookup import Lookup
from opdock_numpy.ml.common import ml_kernel


class _Translation:
    def __init__(self, keys: Array, values: Array, default: Any) -> None:
        if len(keys) != len(values):
            raise ValueError(f"there are {len(keys)} keys and {len(values)} values")
        self._find = Lookup(keys)
        self._values = np.append(values, np.array(default, values.dtype))  # where position -1 finds it

    def __call__(self, x: Array) -> Array:
        return self._values[self._find(x), ...]


@ml_kernel("CategoryMapper")
class CategoryMapper:
    def __init__(
        self, *, default_int64: int, default_string: str, cats_strings: Any = (), cats_int64s: Any = ()
    ) -> None:
        strings, integers = np.array(cats_strings, object), np.array(cats_int64s, np.int64)
        self._to_integers = _Translation(strings, integers, default_int64)
        self._to_strings = _Translation(integers, strings, default_string)

    def __call__(self, x: Array) -> Array:
        return self._to_integers(x) if x.dtype == object else self._to_strings(x)


@ml_kernel("LabelEncoder", until=1)
class ClassIndexEncoder(CategoryMapper):
    """At version 1, a string's number is its position."""

    def __init__(self, *, classes_strings: Any = (), **defaults: Any) -> None:
        super().__init__(cats_strings=classes_strings, cats_int64s=range(len(classes_strings)), **defaults)


@ml_kernel("LabelEncoder", since=2)
class LabelEncoder(_Translation):
    def __init__(self, **attributes: Any) -> None:
        super().__init__(*label_mapping(attributes))


@ml_kernel("OneHotEncoder")
class OneHotEncoder:
    def __init__(self, *, zeros: int, **attributes: Any) -> None:
        categories = typed_list(attributes, "cats_strings", "cats_int64s")
        self._find, self._count, self._allows_unknown = Lookup(categories), len(categories), zeros

    def __call__(self, x: Array) -> Array:
        positions = self._find(x if x.dtype == object else x.astype(np.int64))
        if not self._allows_unknown and (positions < 0).any():
            raise ValueError(f"{x[positions < 0].tolist()[0]!r} is not among the categories, and zeros is 0")
        return positions[..., None] == np.arange(self._count)
