"""The tree ensembles of ai.onnx.ml."""

from collections.abc import Collection
from typing import Any

from opdock._ir.graph import Node
from opdock.toolkit._ml.attributes import class_labels
from opdock.toolkit._ml.tree_attributes import read_forest
from opdock.toolkit._operators.declare import ml_operator
from opdock.toolkit._operators.scores import Scoring, either_label, empty_scores, feature_rows, top_labels
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.weights import Packing, WeightStore


class _Trees(Packing):
    def __init__(self, *, node: Node) -> None:
        forest = read_forest(node)
        self._forest: Any = forest
        self._width, self._targets, self._scoring = forest.width, len(forest.base), Scoring(forest.post_transform)
        self._dtype = str(node.results[0].dtype) if node.op_type == "TreeEnsemble" else "float32"

    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        self._forest = store.forest(self._forest, str(node.operands[0].dtype))
        return ()

    def _scores(self, trace: Trace, x: Tensor) -> Tensor:
        rows, features = (x := feature_rows(x)).shape
        if features < self._width:
            raise ValueError(f"each row has {features} features; the trees read {self._width}")
        return trace.score_trees(x, self._forest, empty_scores(trace, rows, self._targets, self._dtype))


@ml_operator("TreeEnsemble", ("float32", "float64"), needs=["forest", "reduction"])
@ml_operator("TreeEnsembleRegressor", None, needs=["forest", "reduction"])
class TreeEnsemble(_Trees):
    def __call__(self, trace: Trace, x: Tensor) -> Tensor:
        return self._scoring(trace, self._scores(trace, x))


@ml_operator("TreeEnsembleClassifier", {"T1": None, "T2": ["int64"]}, needs=["forest", "reduction", "search"])
class TreeEnsembleClassifier(_Trees):
    def __init__(self, *, node: Node) -> None:
        super().__init__(node=node)
        self._labels = class_labels(node.attributes)
        self._only_class, self._is_probability = self._forest.only_class, self._forest.is_probability

    def __call__(self, trace: Trace, x: Tensor) -> tuple[Tensor, Tensor]:
        scores = self._scores(trace, x)
        if self._only_class is None:
            return top_labels(trace, scores, self._labels), self._scoring(trace, scores)
        labels = either_label(trace, scores.at(1, self._only_class), 0.5 if self._is_probability else 0, self._labels)
        if self._only_class == 1:
            return labels, self._scoring(trace, scores)
        return labels, self._scoring.of_two_classes(trace, scores.sliced(1, 0, 1), self._is_probability)
