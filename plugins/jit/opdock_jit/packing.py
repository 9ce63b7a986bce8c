"""The store that operators put their weights into, which chooses a convolution's method."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdock.plugin import Array, Node
from opdock.toolkit import Forest, WeightCache
from opdock.toolkit.recording import Convolution, Tensor, as_matrices
from opdock_jit.codegen.target import Target
from opdock_jit.routines import channelwise, tree_tables, winograd
from opdock_jit.routines.panels import pack_filters
from opdock_jit.runtime.weights import WeightStore

_SMALLEST_NORMAL, _FAR_LARGER = np.float32(2.0**-126), np.float32(2.0**-40)


class JitWeights(WeightStore):
    def __init__(
        self,
        target: Target,
        allows_winograd: bool,
        shared: WeightCache,
        nodes: Sequence[Node],
        packs: Mapping[str, Array],
    ) -> None:
        super().__init__(target, nodes, packs)
        self.shared = shared
        """For a form that different operators read. It spans the provider's partitions."""
        self._allows_winograd = allows_winograd

    def matrices(self, b: Array) -> Tensor:
        return self.panels(b, self.narrowest(b))

    def filters(self, weights: Array, layer: Convolution) -> Any:
        weights = _without_subnormals(weights)
        if weights.shape[:2] == (layer.groups, 1) and layer.groups > 1:
            return channelwise.pack(self, weights)
        if self._allows_winograd and (packed := winograd.pack(self, weights, layer)):
            return packed
        return pack_filters(self, as_matrices(weights, layer.groups), weights.shape[1])

    def forest(self, forest: Forest, dtype: str) -> tree_tables.Tables:
        return tree_tables.pack(self, forest, dtype)


def _without_subnormals(weights: Array) -> Array:
    """Zeros for those that a far larger weight of their filter drowns.

    Weight decay leaves them in dead channels, and on Intel's processors each costs over a hundred cycles.
    """
    sizes = abs(weights)
    subnormal = (sizes < _SMALLEST_NORMAL) & (sizes > 0)
    if not subnormal.any():
        return weights
    is_drowned = sizes.max(tuple(range(1, weights.ndim)), keepdims=True) > _FAR_LARGER
    return np.where(subnormal & is_drowned, 0, weights)
