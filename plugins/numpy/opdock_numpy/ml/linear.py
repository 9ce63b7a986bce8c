"""Linear models."""

from collections.abc import Sequence
from typing import Any

from opdock.plugin import Array
from opdock.toolkit import class_labels, linear_terms
from opdock_numpy.ml.common import feature_rows, ml_kernel
from opdock_numpy.ml.scores import score_transform, two_class_scores


class Affine:
    """One score for each row of coefficients."""

    def __init__(self, coefficients: Sequence[float], intercepts: Sequence[float], targets: int) -> None:
        self._weights, self._intercepts = linear_terms(coefficients, intercepts, targets)

    def __call__(self, x: Array) -> Array:
        return feature_rows(x, len(self._weights)) @ self._weights + self._intercepts


@ml_kernel("LinearRegressor", uses_blas=True)
class LinearRegressor:
    def __init__(
        self, *, targets: int, post_transform: str, coefficients: Sequence[float] = (), intercepts: Sequence[float] = ()
    ) -> None:
        self._score = Affine(coefficients, intercepts, targets)
        self._transform = score_transform(post_transform)

    def __call__(self, x: Array) -> Array:
        return self._transform(self._score(x))


@ml_kernel("LinearClassifier", uses_blas=True)
class LinearClassifier:
    def __init__(
        self, *, coefficients: Sequence[float], post_transform: str, intercepts: Sequence[float] = (), **attributes: Any
    ) -> None:
        self._labels = class_labels(attributes)
        self._is_binary = len(intercepts) == 1 and len(self._labels) == 2
        self._score = Affine(coefficients, intercepts, 1 if self._is_binary else len(self._labels))
        self._post_transform, self._transform = post_transform, score_transform(post_transform)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        scores = self._score(x)
        if self._is_binary:
            labels = self._labels.take(scores[:, 0] > 0)
            return labels, two_class_scores(scores, self._post_transform, is_probability=True)
        return self._labels[scores.argmax(axis=1)], self._transform(scores)
