"""From the raw scores of trees and linear models to what their operators output."""

import math
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from opdock._ir.choices import choose
from opdock._ir.types import Array
from opdock.toolkit._recording.epilogues import Epilogue
from opdock.toolkit._recording.expressions import Element, sigmoid
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace

_SHORT_ROW = 32
_NEGLIGIBLE = 1e-7
"""SOFTMAX_ZERO counts a score of up to this size as zero."""


def feature_rows(x: Tensor) -> Tensor:
    """The input as [rows, features], where a vector is one row."""
    if x.rank not in (1, 2):
        raise ValueError(f"the features have rank {x.rank}; expected 1 or 2")
    return x if x.rank == 2 else x.with_axis(0)


def empty_scores(trace: Trace, rows: int, columns: int, dtype: str = "float32") -> Tensor:
    """Short rows would not fill a vector, so their columns are dense."""
    return trace.empty((rows, columns), dtype, (1, 0) if columns < _SHORT_ROW else None)


class Scoring:
    """A post_transform."""

    def __init__(self, name: str) -> None:
        self._name, self._transform = name, choose(_TRANSFORMS, name, "post_transform")

    def __call__(self, trace: Trace, scores: Tensor) -> Tensor:
        return self._transform(trace, scores)

    def of_two_classes(self, trace: Trace, positive: Tensor, is_probability: bool) -> Tensor:
        """Both classes' outputs, from a column of scores for the second. As in onnxruntime, they get no softmax."""
        total = int(is_probability and self._name != "LOGISTIC")
        terms = (trace.table(np.array(pair, np.float32)) for pair in ([-1, 1], [total, 0]))
        scores = empty_scores(trace, positive.shape[0], 2)
        trace.evaluate_into(Epilogue().after(_signed, positive, *terms, incoming=False), scores)
        return scores if self._name.startswith("SOFTMAX") else self(trace, scores)


def top_labels(trace: Trace, scores: Tensor, labels: Array) -> Tensor:
    positions = trace.search("max", scores, 1, False).at(1, 0)
    are_positions = np.array_equal(labels, np.arange(len(labels)))
    return positions if are_positions else trace.gather_in_range(trace.table(labels), positions, 0)


def either_label(trace: Trace, scores: Tensor, threshold: float, labels: Array) -> Tensor:
    """The second of two for each score that is above the threshold."""
    first, second = (Tensor.scalar(label, "int64") for label in labels)
    return trace.mapped(_chosen, scores, Tensor.scalar(threshold), first, second, dtype="int64")


def _signed(score: Element, sign: Element, total: Element) -> Element:
    return total + sign * score


def _chosen(score: Element, threshold: Element, first: Element, second: Element) -> Element:
    return np.where(score > threshold, second, first)


def _softmax(trace: Trace, scores: Tensor) -> Tensor:
    weights = trace.mapped(_weight, scores, trace.reduce("max", scores, [1]), dtype=scores.dtype)
    return trace.mapped(np.divide, weights, trace.reduce("sum", weights, [1]), dtype=scores.dtype)


def _weight(score: Element, peak: Element) -> Element:
    return np.exp(score - peak)


def _softmax_zero(trace: Trace, scores: Tensor) -> Tensor:
    """Softmax among the scores that are not zero. The others stay zero."""
    shares = _softmax(trace, trace.mapped(_hidden_if_zero, scores, dtype=scores.dtype))
    return trace.mapped(_zero_if_zero, scores, shares, dtype=scores.dtype)


def _hidden_if_zero(score: Element) -> Element:
    return np.where(abs(score) > _NEGLIGIBLE, score, -math.inf)


def _zero_if_zero(score: Element, share: Element) -> Element:
    return np.where(abs(score) > _NEGLIGIBLE, share, 0)


def _logistic(score: Element) -> Element:
    return sigmoid(score)


def _probit(p: Element) -> Element:
    """With w = -log(4p(1 - p)), it is (2p - 1) sqrt(1 + w) times a smooth function of log(1 + w)."""
    end, coefficients = _probit_series(str(p.dtype))
    growth = 1 - np.log(4 * p * (1 - p))
    x = np.log(growth) * (2 / end) - 1
    value = previous = x * 0
    for coefficient in coefficients[:0:-1]:  # Clenshaw's recurrence
        value, previous = 2 * x * value - previous + coefficient, value
    inside = (2 * p - 1) * np.sqrt(growth) * (x * value - previous + coefficients[0])
    return np.where(np.equal(p, 0) | np.equal(p, 1), (2 * p - 1) * math.inf, inside)


@cache
def _probit_series(dtype: str) -> tuple[float, list[float]]:
    """The largest log(1 + w) of the type, and the smooth function's Chebyshev coefficients from 0 to there."""
    from statistics import NormalDist  # it is slow to import, and few models need it

    def smooth(logarithm: float) -> float:
        w = math.expm1(logarithm)
        distance = math.sqrt(-math.expm1(-w))
        return -NormalDist().inv_cdf(math.exp(-w) / (2 + 2 * distance)) / (distance * math.sqrt(1 + w))

    end, degree = (6.56, 70) if dtype == "float64" else (4.64, 24)
    return end, np.polynomial.Chebyshev.interpolate(np.vectorize(smooth), degree, (0, end)).coef.real.tolist()


_TRANSFORMS: Mapping[str, Callable[[Trace, Tensor], Tensor]] = {
    "NONE": lambda trace, scores: scores,
    "SOFTMAX": _softmax,
    "LOGISTIC": lambda trace, scores: trace.mapped(_logistic, scores, dtype=scores.dtype),
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": lambda trace, scores: trace.mapped(_probit, scores, dtype=scores.dtype),
}
