"""Preparing numeric features."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import per_feature, typed_list
from opdock_numpy.ml.common import ml_kernel


@ml_kernel("ArrayFeatureExtractor")
def array_feature_extractor(x: Array, indices: Array) -> Array:
    """A vector gives one row, as in onnxruntime, on which exporters rely."""
    return np.atleast_2d(x).take(indices.reshape(-1), axis=-1)


@ml_kernel("Binarizer")
def binarizer(x: Array, *, threshold: float) -> Array:
    return x > threshold


@ml_kernel("FeatureVectorizer")
def feature_vectorizer(*inputs: Array, inputdimensions: Sequence[int] = ()) -> Array:
    """Each input is cut, or padded with zeros, to its stated width."""
    blocks = [x.reshape(len(x), np.prod(x.shape[1:])) for x in map(np.atleast_2d, inputs)]
    if inputdimensions and (len(inputdimensions) != len(blocks) or min(inputdimensions) < 0):
        raise ValueError(f"inputdimensions is {list(inputdimensions)}; expected {len(blocks)} sizes")
    for index, (block, width) in enumerate(zip(blocks, inputdimensions)):
        if block.shape[1] != width:
            blocks[index] = np.pad(block[:, :width], ((0, 0), (0, max(width - block.shape[1], 0))))
    return np.concatenate(blocks, axis=1, dtype=np.float32)


@ml_kernel("Imputer")
class Imputer:
    def __init__(self, *, replaced_value_float: float, replaced_value_int64: int, **attributes: Any) -> None:
        self._values = typed_list(attributes, "imputed_value_floats", "imputed_value_int64s")
        self._replaced = replaced_value_float if self._values.dtype.kind == "f" else replaced_value_int64

    def __call__(self, x: Array) -> Array:
        missing = np.isnan(x) if np.isnan(self._replaced) else x == self._replaced
        return np.where(missing, per_feature(self._values, x.shape, "imputed values").astype(x.dtype), x)


@ml_kernel("Normalizer")
def normalizer(x: Array, *, norm: str) -> Array:
    x = x.astype(np.float64)
    if norm == "MAX":
        divisor = x.max(axis=-1, keepdims=True, initial=-np.inf)
    elif norm in ("L1", "L2"):
        divisor = np.linalg.vector_norm(x, ord=int(norm[1]), axis=-1, keepdims=True)
    else:
        raise ValueError(f"unknown norm {norm!r}")
    return x / np.where(divisor == 0, 1, divisor)


@ml_kernel("Scaler")
class Scaler:
    def __init__(self, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> None:
        self._offset, self._scale = np.array(offset, np.float32), np.array(scale, np.float32)

    def __call__(self, x: Array) -> Array:
        return (x - per_feature(self._offset, x.shape, "offsets")) * per_feature(self._scale, x.shape, "scales")
