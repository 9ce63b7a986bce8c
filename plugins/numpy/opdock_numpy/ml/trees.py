"""The tree ensemble operators."""

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit import class_labels, read_forest
from opdock_numpy.ml.common import ml_kernel
from opdock_numpy.ml.forest import ForestScores
from opdock_numpy.ml.scores import score_transform, two_class_scores


@ml_kernel("TreeEnsemble")
@ml_kernel("TreeEnsembleRegressor")
class TreeEnsemble:
    def __init__(self, *, node: Node) -> None:
        forest = read_forest(node)
        self._scores, self._transform = ForestScores(forest), score_transform(forest.post_transform)

    def __call__(self, x: Array) -> Array:
        return self._transform(self._scores(x))


@ml_kernel("TreeEnsembleClassifier")
class TreeEnsembleClassifier:
    def __init__(self, *, node: Node, post_transform: str) -> None:
        forest = read_forest(node)
        self._scores, self._labels = ForestScores(forest), class_labels(node.attributes)
        self._post_transform, self._transform = post_transform, score_transform(post_transform)
        self._only_class, self._is_probability = forest.only_class, forest.is_probability

    def __call__(self, x: Array) -> tuple[Array, Array]:
        # Round before comparing, so that five votes of float32 0.1 are a tie and not a majority.
        scores = self._scores(x).astype(np.float32)
        if self._only_class is None:
            return self._labels[scores.argmax(axis=1)], self._transform(scores)
        labels = self._labels.take(scores[:, self._only_class] > (0.5 if self._is_probability else 0))
        if self._only_class == 1:
            return labels, self._transform(scores)
        return labels, two_class_scores(scores[:, :1], self._post_transform, is_probability=self._is_probability)
