"""The linear models of ai.onnx.ml."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from opdock._ir.graph import Node
from opdock.toolkit._ml.attributes import class_labels, linear_terms
from opdock.toolkit._operators.declare import ml_operator
from opdock.toolkit._operators.scores import Scoring, either_label, empty_scores, feature_rows, top_labels
from opdock.toolkit._recording.epilogues import Epilogue
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.weights import Packing, WeightStore


class _Linear(Packing):
    def __init__(self, coefficients: Sequence[float], intercepts: Sequence[float], scores: int, transform: str) -> None:
        self._weights, self._intercepts = (x.astype(np.float32) for x in linear_terms(coefficients, intercepts, scores))
        self._shape, self._scoring = self._weights.shape, Scoring(transform)

    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        self._weights = store.matrices(self._weights)
        return ()

    def _scores(self, trace: Trace, x: Tensor) -> Tensor:
        (rows, features), (width, columns) = (x := feature_rows(x)).shape, self._shape
        if features != width:
            raise ValueError(f"each row has {features} features; the model takes {width}")
        y = empty_scores(trace, rows, columns)
        trace.multiply(x, self._weights, Epilogue().after(np.add, trace.table(self._intercepts)).into(y))
        return y


@ml_operator("LinearRegressor", ["float32"], needs=["product", "reduction", "function"])
class LinearRegressor(_Linear):
    def __init__(
        self, *, targets: int, post_transform: str, coefficients: Sequence[float] = (), intercepts: Sequence[float] = ()
    ) -> None:
        super().__init__(coefficients, intercepts, targets, post_transform)

    def __call__(self, trace: Trace, x: Tensor) -> Tensor:
        return self._scoring(trace, self._scores(trace, x))


@ml_operator(
    "LinearClassifier", {"T1": ["float32"], "T2": ["int64"]}, needs=["product", "reduction", "function", "search"]
)
class LinearClassifier(_Linear):
    def __init__(
        self, *, coefficients: Sequence[float], post_transform: str, intercepts: Sequence[float] = (), **attributes: Any
    ) -> None:
        self._labels = class_labels(attributes)
        self._is_binary = len(intercepts) == 1 and len(self._labels) == 2
        super().__init__(coefficients, intercepts, 1 if self._is_binary else len(self._labels), post_transform)

    def __call__(self, trace: Trace, x: Tensor) -> tuple[Tensor, Tensor]:
        scores = self._scores(trace, x)
        if self._is_binary:
            labels = either_label(trace, scores.at(1, 0), 0, self._labels)
            return labels, self._scoring.of_two_classes(trace, scores, is_probability=True)
        return top_labels(trace, scores, self._labels), self._scoring(trace, scores)
