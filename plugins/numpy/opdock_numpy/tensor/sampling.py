"""Random operators. A node with a seed gives the same series of draws in every session."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock.plugin import Array, DType, dtype_from_onnx
from opdock_numpy import special
from opdock_numpy.arguments import scalar
from opdock_numpy.registry import arithmetic, kernel


class _Random:
    """Holds the node's generator, which NumPy makes safe for concurrent runs."""

    def __init__(self, *, seed: float | None = None, **attributes: Any) -> None:
        self._attributes = attributes
        self._generator = np.random.default_rng(None if seed is None else int(np.float64(seed).view(np.uint64)))

    def _layout(self, like: Array | None) -> tuple[Sequence[int], DType]:
        """The result's shape and type: those of the attributes, or else of the input."""
        if like is None:
            return self._attributes["shape"], dtype_from_onnx(self._attributes["dtype"])
        return like.shape, dtype_from_onnx(self._attributes["dtype"]) if "dtype" in self._attributes else like.dtype


@kernel("RandomNormal")
@kernel("RandomNormalLike")
class RandomNormal(_Random):
    def __call__(self, like: Array | None = None) -> Array:
        shape, dtype = self._layout(like)
        draws = self._generator.standard_normal(shape)
        return np.asarray(draws * self._attributes["scale"] + self._attributes["mean"]).astype(dtype)


@kernel("RandomUniform")
@kernel("RandomUniformLike")
class RandomUniform(_Random):
    def __call__(self, like: Array | None = None) -> Array:
        shape, dtype = self._layout(like)
        low, high = self._attributes["low"], self._attributes["high"]
        draws = np.asarray(low + (high - low) * self._generator.random(shape)).astype(dtype)
        end = np.array(high, dtype)  # which rounding must not reach
        return np.where(draws == end, np.nextafter(end, np.array(low, dtype)), draws)


@arithmetic("Bernoulli")
class Bernoulli(_Random):
    def __call__(self, probabilities: Array) -> Array:
        return self._generator.random(probabilities.shape) < probabilities


@arithmetic("Multinomial")
class Multinomial(_Random):
    def __call__(self, logits: Array) -> Array:
        if logits.ndim != 2 or not logits.shape[1]:
            raise ValueError("the input must be [batch, classes], with at least one class")
        bounds = special.softmax(logits.astype(np.float64), axis=1).cumsum(1)
        if np.isnan(bounds).any():
            raise ValueError("a row of log-probabilities has NaN or +inf, or no finite value")
        draws = self._generator.random((len(logits), self._attributes["sample_size"])) * bounds[:, -1:]
        # Complex numbers sort by their real part first, so with the row there, one search serves all rows.
        rows = np.arange(len(logits))[:, None]
        return np.searchsorted((rows + 1j * bounds).ravel(), rows + 1j * draws, "right") - rows * logits.shape[1]


@arithmetic("Dropout", since=7)
class Dropout(_Random):
    """Versions 7 and 10 have no way to ask for training, and so drop nothing."""

    def __call__(self, x: Array, ratio: Array | None = None, training: Array | None = None) -> tuple[Array, Array]:
        if training is None or not scalar(training, "training_mode"):
            return x, np.broadcast_to(True, x.shape)
        dropped = 0.5 if ratio is None else float(scalar(ratio, "ratio"))
        if not 0 <= dropped < 1:
            raise ValueError(f"the ratio is {dropped}; expected at least 0 and less than 1")
        mask = self._generator.random(x.shape) >= dropped
        return x * mask / (1 - dropped), mask


@arithmetic("Dropout", until=6)
class DropoutUnlessTest(Dropout):
    def __call__(self, x: Array, *_: Array | None) -> tuple[Array, Array]:
        return super().__call__(x, np.array(self._attributes["ratio"]), np.array(not self._attributes["is_test"]))
