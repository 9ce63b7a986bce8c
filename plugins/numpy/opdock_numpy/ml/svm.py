"""Support vector machines, in libsvm's layout."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import choose, class_labels
from opdock_numpy.ml.common import feature_rows, matrix, ml_kernel
from opdock_numpy.ml.linear import Affine
from opdock_numpy.ml.scores import score_transform, two_class_scores
from opdock_numpy.special import sigmoid


def _similarity(attributes: Mapping[str, Any], count: int) -> Callable[[Array], Array]:
    """The kernel function, which gives [rows, support vectors]."""
    vectors = matrix(attributes.get("support_vectors", ()), count, "support_vectors").T
    squares = np.square(vectors).sum(axis=0)
    parameters = attributes.get("kernel_params") or (0, 0, 0)
    if len(parameters) != 3:
        raise ValueError(f"kernel_params has {len(parameters)} values; expected gamma, coef0 and degree")
    gamma, coef0, degree = parameters
    kinds: dict[str, Callable[[Array], Array]] = {
        "LINEAR": lambda x: x @ vectors,
        "POLY": lambda x: (gamma * (x @ vectors) + coef0) ** degree,
        "SIGMOID": lambda x: np.tanh(gamma * (x @ vectors) + coef0),
        "RBF": lambda x: np.exp(-gamma * (np.square(x).sum(axis=1, keepdims=True) - 2 * x @ vectors + squares)),
    }
    kind = choose(kinds, attributes["kernel_type"], "kernel_type")
    return lambda x: kind(feature_rows(x, len(vectors)).astype(np.float64))


@ml_kernel("SVMRegressor", uses_blas=True)
class SVMRegressor:
    def __init__(
        self,
        *,
        n_supports: int,
        one_class: int,
        post_transform: str,
        coefficients: Sequence[float] = (),
        rho: Sequence[float] = (),
        **attributes: Any,
    ) -> None:
        self._similarity = _similarity(attributes, n_supports) if n_supports else feature_rows
        self._score = Affine(coefficients, rho[:1], 1)
        self._one_class, self._transform = one_class, score_transform(post_transform)

    def __call__(self, x: Array) -> Array:
        scores = self._score(self._similarity(x))
        return np.where(scores > 0, 1, -1) if self._one_class else self._transform(scores)


@ml_kernel("SVMClassifier", uses_blas=True)
class SVMClassifier:
    """With support vectors, each pair of classes has a score and a vote. Without, each class has a linear score."""

    def __init__(
        self,
        *,
        post_transform: str,
        coefficients: Sequence[float] = (),
        rho: Sequence[float] = (),
        vectors_per_class: Sequence[int] = (),
        prob_a: Sequence[float] = (),
        prob_b: Sequence[float] = (),
        **attributes: Any,
    ) -> None:
        self._labels = class_labels(attributes)
        self._post_transform, self._transform = post_transform, score_transform(post_transform)
        classes, count = len(self._labels), sum(vectors_per_class)
        self._linear = None if count else Affine(coefficients, rho[:1], classes)
        if self._linear:
            return
        self._similarity = _similarity(attributes, count)
        self._coefficients = matrix(coefficients, classes - 1, "coefficients")
        if len(vectors_per_class) != classes or min(vectors_per_class) < 0 or self._coefficients.shape[1] != count:
            raise ValueError(f"vectors_per_class does not suit {classes} classes and {len(coefficients)} coefficients")
        self._members = [slice(*ends) for ends in pairwise(np.cumsum([0, *vectors_per_class]))]
        self._first, self._second = np.triu_indices(classes, 1)
        pairs = len(self._first)
        if len(rho) != pairs or len(prob_a) != len(prob_b) or len(prob_a) not in (0, pairs):
            raise ValueError(f"rho, prob_a and prob_b need a value for each of the {pairs} pairs of classes")
        self._rho, self._slopes, self._offsets = np.array(rho), np.array(prob_a), np.array(prob_b)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        if self._linear:
            scores = self._linear(x)
            return self._labels[scores.argmax(axis=1)], self._transform(scores)
        similarity = self._similarity(x)
        # shares[row, i, j] is what class i's vectors add to its contest with the j-th of the other classes.
        shares = np.stack([similarity[:, own] @ self._coefficients[:, own].T for own in self._members], axis=1)
        scores = shares[:, self._first, self._second - 1] + shares[:, self._second, self._first] + self._rho
        labels = self._labels[self._contests(scores > 0).sum(axis=2).argmax(axis=1)]
        if self._slopes.size:
            wins = sigmoid(-(scores * self._slopes + self._offsets)).clip(1e-7, 1 - 1e-7)
            return labels, self._transform(_couple(self._contests(wins)))
        if len(self._labels) == 2:
            return labels, two_class_scores(scores, self._post_transform, is_probability=self._post_transform != "NONE")
        return labels, self._transform(scores)

    def _contests(self, first_wins: Array) -> Array:
        """[row, i, j]: how likely class i is to beat class j."""
        table = np.zeros((len(first_wins), len(self._labels), len(self._labels)))
        table[:, self._first, self._second] = first_wins
        table[:, self._second, self._first] = 1 - first_wins
        return table


def _couple(wins: Array) -> Array:
    """Class probabilities from pairwise ones, by the second method of Wu, Lin and Weng (2004).

    Each row stops at libsvm's loose tolerance. Solving exactly would differ from it in the third digit.
    """
    rows, classes, _ = wins.shape
    quadratic = -wins * wins.mT
    quadratic[:, range(classes), range(classes)] = np.square(wins).sum(axis=1)
    p = np.full((rows, classes), 1 / classes)

    def residual() -> Array:
        gradient = np.einsum("nij,nj->ni", quadratic, p)
        return np.vecdot(p, gradient)[:, None] - gradient

    for _ in range(100):
        unsettled = np.abs(residual()).max(axis=1) >= 0.005 / classes
        if not unsettled.any():
            break
        for index in range(classes):
            p[:, index] += unsettled * residual()[:, index] / quadratic[:, index, index]
            p /= p.sum(axis=1, keepdims=True)
    return p
