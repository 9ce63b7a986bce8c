"""Between tensors and maps, which are dicts of Python scalars."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit import choose, class_labels, typed_list
from opdock_numpy.ml.common import feature_rows, ml_kernel


@ml_kernel("ZipMap")
class ZipMap:
    """The keys are sorted, as onnxruntime's are, since programs read a map's values by position."""

    def __init__(self, **attributes: Any) -> None:
        labels = class_labels(attributes).tolist()
        order = sorted(range(len(labels)), key=labels.__getitem__)
        self._labels = [labels[at] for at in order]
        self._columns = slice(None) if self._labels == labels else np.array(order)

    def __call__(self, x: Array) -> list[dict[Any, float]]:
        rows = feature_rows(x, len(self._labels))[:, self._columns]
        scores = iter(rows.ravel().tolist())  # each zip takes one row's, which spares a list for each
        return list(map(dict, map(zip, repeat(self._labels, len(rows)), repeat(scores))))


@ml_kernel("DictVectorizer")
class DictVectorizer:
    """Keys outside the vocabulary are ignored, as scikit-learn and onnxruntime do."""

    def __init__(self, *, node: Node) -> None:
        self._vocabulary = typed_list(node.attributes, "string_vocabulary", "int64_vocabulary").tolist()
        self._dtype = node.results[0].dtype

    def __call__(self, x: Mapping[Any, Any]) -> Array:
        absent = "" if self._dtype == "object" else 0
        return np.array([[x.get(key, absent) for key in self._vocabulary]], self._dtype)


@ml_kernel("CastMap")
def cast_map(x: Mapping[int, Any], *, cast_to: str, map_form: str, max_map: int) -> Array:
    targets: dict[str, tuple[Any, Any]] = {
        "TO_FLOAT": (float, np.float32),
        "TO_INT64": (int, np.int64),
        "TO_STRING": (lambda value: value if isinstance(value, str) else f"{value:f}", object),
    }
    convert, dtype = choose(targets, cast_to, "cast_to")
    if choose({"DENSE": True, "SPARSE": False}, map_form, "map_form"):
        return np.array([[convert(x[key]) for key in sorted(x)]], dtype)
    if min(x, default=0) < 0:
        raise ValueError(f"the key {min(x)} is negative")
    row = np.full((1, max_map), "" if dtype is object else 0, dtype)
    keys = [key for key in x if key < max_map]
    row[0, keys] = [convert(x[key]) for key in keys]
    return row
