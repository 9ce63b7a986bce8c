"""From a model's raw scores to what it outputs."""

from collections.abc import Callable, Mapping
from statistics import NormalDist

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import choose
from opdock_numpy.special import sigmoid, softmax

Transform = Callable[[Array], Array]


def _softmax_zero(scores: Array) -> Array:
    """Softmax among the scores that are not zero. The others stay zero."""
    counted = np.abs(scores) > 1e-7
    return np.where(counted, softmax(np.where(counted, scores, -np.inf), axis=-1), 0)


def _probit(scores: Array) -> Array:
    inside = (scores > 0) & (scores < 1)
    result = np.select([scores == 0, scores == 1], [-np.inf, np.inf], np.nan)
    result[inside] = list(map(NormalDist().inv_cdf, scores[inside].tolist()))  # NumPy has no inverse of erf
    return result


_TRANSFORMS: Mapping[str, Transform] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: softmax(scores, axis=-1),
    "LOGISTIC": sigmoid,
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": _probit,
}


def score_transform(name: str) -> Transform:
    return choose(_TRANSFORMS, name, "post_transform")


def two_class_scores(positive: Array, post_transform: str, *, is_probability: bool) -> Array:
    """Both classes' outputs, from a column of scores for the second. As in onnxruntime, they get no softmax."""
    negative = 1 - positive if is_probability and post_transform != "LOGISTIC" else -positive
    scores = np.concatenate([negative, positive], axis=1)
    return scores if post_transform.startswith("SOFTMAX") else score_transform(post_transform)(scores)
