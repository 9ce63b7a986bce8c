"""The operators of ai.onnx.ml that map numeric categories to other labels and to one-hot rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock._ir.graph import Node
from opdock.toolkit._ml.attributes import label_mapping
from opdock.toolkit._operators.arithmetic import converted
from opdock.toolkit._operators.declare import ml_operator
from opdock.toolkit._recording.expressions import Element
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace


def _has_keys_of_its_type(node: Node) -> str | None:
    keys, values, _ = label_mapping(node.attributes)
    fits = len(keys) and (keys.dtype, values.dtype) == (node.operands[0].dtype, node.results[0].dtype)
    return None if fits else "its kernel needs keys of the input's type"


@ml_operator("LabelEncoder", {"T1": None, "T2": None}, since=2, where=_has_keys_of_its_type)
class LabelEncoder:
    """A binary search. The last of equal keys wins, and NaN finds NaN."""

    def __init__(self, **attributes: Any) -> None:
        keys, values, default = label_mapping(attributes)
        self._keys, lasts = np.unique(keys[::-1], return_index=True)
        self._values, self._default = values[::-1][lasts], np.array(default, values.dtype)

    def __call__(self, trace: Trace, x: Tensor) -> Tensor:
        keys, values = trace.table(self._keys), trace.table(self._values)
        found, count = Tensor.scalar(0, "int64"), len(self._keys)
        while count > 1:
            half = count // 2
            middle = trace.gather_in_range(keys.sliced(0, half, len(self._keys) - half), found, 0)
            found = trace.mapped(_advanced, x, middle, found, Tensor.scalar(half, "int64"), dtype="int64")
            count -= half
        key, value = (trace.gather_in_range(table, found, 0) for table in (keys, values))
        return trace.mapped(_if_found, x, key, value, trace.table(self._default), dtype=values.dtype)


def _has_numeric_categories(node: Node) -> str | None:
    is_numeric = not node.attributes.get("cats_strings") and node.attributes.get("cats_int64s")
    return None if is_numeric else "its kernel needs cats_int64s"


@ml_operator("OneHotEncoder", None, needs=["reduction"], where=_has_numeric_categories)
def one_hot_encoder(trace: Trace, x: Tensor, *, cats_int64s: Sequence[int], zeros: int) -> Tensor:
    """The last of equal categories wins."""
    categories, ones = np.array(cats_int64s, np.int64), np.zeros(len(cats_int64s), np.float32)
    ones[-1 - np.unique(categories[::-1], return_index=True)[1]] = 1
    y = trace.mapped(_one_if_equal, x.with_axis(x.rank), trace.table(categories), trace.table(ones))
    if not zeros:
        trace.refuse("a value is not among the categories, and zeros is 0", _is_zero, trace.reduce("max", y, [x.rank]))
    return y


def _is_zero(x: Element) -> Element:
    return np.equal(x, 0)


def _advanced(x: Element, key: Element, position: Element, step: Element) -> Element:
    """NaN is the last of the keys."""
    return np.where((key <= x) | np.not_equal(x, x), position + step, position)


def _if_found(x: Element, key: Element, value: Element, default: Element) -> Element:
    return np.where(np.equal(x, key) | (np.not_equal(x, x) & np.not_equal(key, key)), value, default)


def _one_if_equal(x: Element, category: Element, one: Element) -> Element:
    return np.where(np.equal(converted(x, "int64"), category), one, 0)
