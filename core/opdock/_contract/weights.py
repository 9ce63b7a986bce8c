"""Sharing packed or uploaded weights between the plans of one provider."""

import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from opdock._ir.types import Array

_Form = TypeVar("_Form")


class WeightCache:
    """Remembers what was made from constant arrays, for as long as they and it are both in use elsewhere.

    Arrays are the same if they are the same view of the same memory. Their contents are never read.
    """

    def __init__(self) -> None:
        self._forms: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()

    def get(self, arrays: Iterable[Array | None], recipe: Hashable, make: Callable[[], _Form]) -> _Form:
        """What `make` gave for these arrays and an equal `recipe`, or else its result now.

        `recipe` holds everything else that the result depends on. The result must allow weak references.
        """
        key = recipe, *(None if array is None else _View(array) for array in arrays)
        form: _Form | None = self._forms.get(key)
        if form is None:
            form = self._forms[key] = make()
        return form


class _View:
    """An array's identity. An address alone is not enough: a dead array's is soon another's."""

    def __init__(self, array: Array) -> None:
        self._layout = array.ctypes.data, array.shape, array.strides, array.dtype
        while isinstance(array.base, np.ndarray):
            array = array.base
        self._owner = weakref.ref(array)

    def __hash__(self) -> int:
        return hash(self._layout)

    def __eq__(self, other: object) -> bool:
        owner = self._owner()
        if owner is None or not isinstance(other, _View):
            return False
        return other._owner() is owner and other._layout == self._layout
