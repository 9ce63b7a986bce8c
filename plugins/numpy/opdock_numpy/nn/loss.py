"""Classification losses."""

from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock_numpy.reduction.softmax import log_softmax
from opdock_numpy.registry import arithmetic


@arithmetic("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Array, labels: Array, weights: Array | None = None, *, reduction: str, ignore_index: int | None = None
) -> Array:
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"unknown reduction {reduction!r}")
    if x.ndim < 2 or labels.shape != (len(x), *x.shape[2:]) or (weights is not None and weights.shape != x.shape[1:2]):
        raise ValueError("expected scores [N, C, ...], labels [N, ...] and weights [C]")
    counted = labels != ignore_index
    classes = labels[counted]
    if ((classes < 0) | (classes >= x.shape[1])).any():
        raise IndexError(f"a label is out of range for {x.shape[1]} classes")
    shares = np.ones(classes.shape, x.dtype) if weights is None else weights[classes]
    losses = np.zeros(labels.shape, x.dtype)
    losses[counted] = -np.moveaxis(x, 1, -1)[*np.nonzero(counted), classes] * shares
    if reduction == "none":
        return losses
    return losses.sum() / (shares.sum() if reduction == "mean" else 1)


@arithmetic("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    x: Array, labels: Array, weights: Array | None = None, **attributes: Any
) -> tuple[Array, Array]:
    logs = log_softmax(x, axis=1)
    return negative_log_likelihood(logs, labels, weights, **attributes), logs
