"""The operators of ai.onnx.ml that prepare numeric features."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock._ir.choices import choose
from opdock.toolkit._ml.attributes import per_feature, typed_list
from opdock.toolkit._operators.declare import ml_operator
from opdock.toolkit._recording.expressions import Element
from opdock.toolkit._recording.sizes import minimum
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace


@ml_operator("ArrayFeatureExtractor", None)
def array_feature_extractor(trace: Trace, x: Tensor, indices: Tensor) -> Tensor:
    x = _at_least_a_matrix(x)
    return trace.gather(x, trace.reshaped(indices, (indices.size,)), x.rank - 1)


@ml_operator("Binarizer", ("float32", "float64"))
def binarizer(trace: Trace, x: Tensor, *, threshold: float) -> Tensor:
    return trace.mapped(_exceeds, x, Tensor.scalar(threshold, x.dtype), dtype=x.dtype)


@ml_operator("FeatureVectorizer", {"T1": None})
def feature_vectorizer(trace: Trace, *inputs: Tensor, inputdimensions: Sequence[int] = ()) -> Tensor:
    """Each input is cut, or padded with zeros, to its stated width."""
    blocks = [trace.reshaped(x, (x.shape[0], math.prod(x.shape[1:]))) for x in map(_at_least_a_matrix, inputs)]
    if inputdimensions and (len(inputdimensions) != len(blocks) or min(inputdimensions) < 0):
        raise ValueError(f"inputdimensions is {list(inputdimensions)}; expected {len(blocks)} sizes")
    if any(block.shape[0] != blocks[0].shape[0] for block in blocks):
        raise ValueError("the inputs differ in their number of rows")
    widths = inputdimensions or [block.shape[1] for block in blocks]
    y, start = trace.empty((blocks[0].shape[0], sum(widths))), 0
    for block, width in zip(blocks, widths):
        kept = minimum(block.shape[1], width)
        trace.copy(_as_float32(trace, block.sliced(1, 0, kept)), y.sliced(1, start, kept))
        trace.copy(Tensor.scalar(0), y.sliced(1, start + kept, width - kept))
        start += width
    return y


@ml_operator("Imputer", None)
class Imputer:
    def __init__(self, *, replaced_value_float: float, replaced_value_int64: int, **attributes: Any) -> None:
        self._values = typed_list(attributes, "imputed_value_floats", "imputed_value_int64s")
        self._replaced = replaced_value_float if self._values.dtype.kind == "f" else replaced_value_int64

    def __call__(self, trace: Trace, x: Tensor) -> Tensor:
        with np.errstate(all="ignore"):
            values = per_feature(self._values, x.shape, "imputed values").astype(x.dtype)
            replaced = np.array(self._replaced).astype(x.dtype)
        if replaced.dtype.kind == "i" and replaced.item() != self._replaced:
            return x
        return trace.mapped(_imputed, x, trace.table(replaced), trace.table(values), dtype=x.dtype)


@ml_operator("Normalizer", None, needs=["reduction"])
def normalizer(trace: Trace, x: Tensor, *, norm: str) -> Tensor:
    term = choose({"MAX": None, "L1": np.absolute, "L2": _squared}, norm, "norm")
    if not x.rank:
        return normalizer(trace, x.with_axis(0), norm=norm).at(0, 0)
    x, last = x if x.dtype == "float64" else _as_float32(trace, x), [x.rank - 1]
    if term is None:
        return trace.mapped(_share, x, trace.reduce("max", x, last))
    peak = trace.reduce("max", trace.mapped(np.absolute, x, dtype=x.dtype), last)
    x = trace.mapped(_relative, x, peak, dtype=x.dtype)  # so that the sum neither overflows nor vanishes
    total = trace.reduce("sum", trace.mapped(term, x, dtype=x.dtype), last)
    return trace.mapped(_share if norm == "L1" else _share_of_root, x, total)


@ml_operator("Scaler", None)
def scaler(trace: Trace, x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    offsets = per_feature(np.array(offset, np.float32), x.shape, "offsets")
    scales = per_feature(np.array(scale, np.float32), x.shape, "scales")
    return trace.mapped(_scaled, x, trace.table(offsets), trace.table(scales))


def _at_least_a_matrix(x: Tensor) -> Tensor:
    return x if x.rank > 1 else _at_least_a_matrix(x.with_axis(0))


def _as_float32(trace: Trace, x: Tensor) -> Tensor:
    return x if x.dtype == "float32" else trace.mapped(_float32, x)


def _float32(x: Element) -> Element:
    return x.astype("float32")


def _exceeds(x: Element, threshold: Element) -> Element:
    return (x > threshold).astype(x.dtype)


def _imputed(x: Element, replaced: Element, value: Element) -> Element:
    both_are_nan = np.not_equal(x, x) & np.not_equal(replaced, replaced)
    return np.where(np.equal(x, replaced) | both_are_nan, value, x)


def _squared(x: Element) -> Element:
    return x * x


def _relative(x: Element, peak: Element) -> Element:
    return x / np.where((peak > 0) & (peak < math.inf), peak, 1)


def _share(x: Element, divisor: Element) -> Element:
    return (x / np.where(np.equal(divisor, 0), 1, divisor)).astype("float32")


def _share_of_root(x: Element, total: Element) -> Element:
    return _share(x, np.sqrt(total))


def _scaled(x: Element, offset: Element, scale: Element) -> Element:
    dtype = "float64" if x.dtype == "float64" else "float32"
    return ((x.astype(dtype) - offset.astype(dtype)) * scale.astype(dtype)).astype("float32")
