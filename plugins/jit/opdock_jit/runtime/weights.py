"""Constants in the forms that kernels read."""

import math
from collections.abc import Sequence

import numpy as np

from opdock.plugin import Array, DType
from opdock.toolkit import recording
from opdock.toolkit.recording import Tensor, ceil_div, round_up
from opdock_jit.codegen.target import Target
from opdock_jit.runtime.arena import ALIGNMENT, Arena

_LARGEST_CHUNK = 32 << 20


class WeightStore(recording.WeightStore):
    """Packs weights one after another into large mappings, whose huge pages spare the TLB as they stream by."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self._mapped = 0
        self._free: Array = np.empty(0, np.uint8)

    def zeros(self, shape: Sequence[int], dtype: DType) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size > len(self._free):
            self._free = Arena(max(size, min(self._mapped + 4096, _LARGEST_CHUNK))).memory
        array, self._free = self._free[:size].view(dtype).reshape(shape), self._free[round_up(size, ALIGNMENT) :]
        self._mapped += size
        self.nbytes += size
        return array

    def panels(self, matrices: Array, halved: bool = False) -> Tensor:
        """[..., depth, columns] as [..., panel, depth, column], with zeros in the last panel's spare columns."""
        *batch, depth, columns = matrices.shape
        width = self.target.panel
        dtype = matrices.dtype if matrices.dtype.kind != "f" else np.dtype(np.float16 if halved else np.float32)
        packed = self.zeros((*batch, ceil_div(columns, width), depth, width), dtype)
        for panel, start in enumerate(range(0, columns, width)):
            packed[..., panel, :, : columns - start] = matrices[..., start : start + width]
        return Tensor.constant(packed)

    def can_halve(self, weights: Array) -> bool:
        """Whether float16 holds them exactly, as it does when a model stores them so and casts them."""
        if not self.target.converts_float16 or weights.dtype == np.float16:
            return self.target.converts_float16
        with np.errstate(all="ignore"):
            return all(np.array_equal(part, part.astype(np.float16)) for part in (weights.flat[:64], weights))
