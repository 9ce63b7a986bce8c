"""Typed lists, class labels and the terms of linear models."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdock._ir.types import Array

_LIST_TYPES = {"strings": object, "string": object, "int64s": np.int64, "ints": np.int64, "int64": np.int64}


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


def class_labels(attributes: Mapping[str, Any]) -> Array:
    integers = "classlabels_ints" if "classlabels_ints" in attributes else "classlabels_int64s"
    labels = typed_list(attributes, "classlabels_strings", integers)
    if not labels.size:
        raise ValueError("there are no class labels")
    return labels


def label_mapping(attributes: Mapping[str, Any]) -> tuple[Array, Array, Any]:
    """LabelEncoder's keys, its values, and the value of any other key."""
    keys, values = (
        typed_list(attributes, *(f"{side}_{kind}" for kind in ("strings", "int64s", "floats", "tensor")))
        for side in ("keys", "values")
    )
    if len(keys) != len(values):
        raise ValueError(f"there are {len(keys)} keys and {len(values)} values")
    if "default_tensor" in attributes:
        return keys, values, attributes["default_tensor"].item()
    return (
        keys,
        values,
        attributes[{"O": "default_string", "i": "default_int64"}.get(values.dtype.kind, "default_float")],
    )


def linear_terms(coefficients: Sequence[float], intercepts: Sequence[float], scores: int) -> tuple[Array, Array]:
    """The weights as float64 [features, scores], and what to add to their product."""
    if scores < 1 or not len(coefficients) or len(coefficients) % scores:
        raise ValueError(f"coefficients has {len(coefficients)} values, which do not make {scores} rows")
    if len(intercepts) not in (0, 1, scores):
        raise ValueError(f"there are {len(intercepts)} intercepts for {scores} scores")
    return np.array(coefficients, np.float64).reshape(scores, -1).T, np.array(intercepts or 0.0)


def per_feature(values: Array, shape: Sequence[int], what: str) -> Array:
    """A list with one value, or with one for each feature, to broadcast with features of that shape."""
    if len(values) == 1:
        return values.reshape(())
    if not shape or shape[-1] != len(values):
        raise ValueError(f"there are {len(values)} {what}; expected one, or one for each feature")
    return values
