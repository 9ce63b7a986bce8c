"""Constants in the forms that kernels read."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from opdock.plugin import Array, DType, Node
from opdock.toolkit import recording
from opdock.toolkit.recording import Tensor, ceil_div, round_up
from opdock_jit.codegen.target import Target
from opdock_jit.runtime.arena import ALIGNMENT, Arena

_LARGEST_CHUNK = 32 << 20


class WeightStore(recording.WeightStore):
    """Packs weights one after another into large mappings, whose huge pages spare the TLB as they stream by."""

    def __init__(self, target: Target, nodes: Sequence[Node] = (), packs: Mapping[str, Array] = {}) -> None:
        super().__init__()
        self.target, self.packs = target, dict(packs)
        """Their bytes, by the node's position and the order in which it asked for them."""
        self._positions = {node: at for at, node in enumerate(nodes)}
        self._asked = Counter[Node | None]()
        self._mapped = 0
        self._free: Array = np.empty(0, np.uint8)

    def room(self, shape: Sequence[int], dtype: DType) -> tuple[Array, bool]:
        """An array to pack into, and whether it is still all zeros. If not, an earlier process has filled it."""
        size = math.prod(shape) * dtype.itemsize
        self._asked[self.node] += 1
        key = f"{self.node and self._positions[self.node]} {self._asked[self.node]} {dtype} {shape}"
        if is_blank := key not in self.packs:
            if size > len(self._free):
                self._free = Arena(max(size, min(self._mapped + 4096, _LARGEST_CHUNK))).memory
            self.packs[key], self._free = self._free[:size], self._free[round_up(size, ALIGNMENT) :]
            self._mapped += size
        self.nbytes += size
        return self.packs[key].view(dtype).reshape(shape), is_blank

    def panels(self, matrices: Array, storage: str = "float32") -> Tensor:
        """[..., depth, columns] as [..., panel, depth, column], with zeros in the last panel's spare columns.

        In bfloat16 each two vectors of columns are interleaved, so that a shift and a mask widen both from one load.
        """
        *batch, depth, columns = matrices.shape
        width, lanes = self.target.panel, self.target.lanes
        packed, is_blank = self.room((*batch, ceil_div(columns, width), depth, width), np.dtype(storage))
        for panel, start in enumerate(range(0, columns, width) if is_blank else ()):
            part = matrices[..., start : start + width]
            if storage != "bfloat16":
                packed[..., panel, :, : columns - start] = part
                continue
            target = packed[..., panel, :, :].view(np.uint16).reshape(*batch, depth, width // (2 * lanes), lanes, 2)
            for vector, first in enumerate(range(0, part.shape[-1], lanes)):
                bits = part[..., first : first + lanes].view(np.uint32)
                target[..., vector // 2, : bits.shape[-1], vector % 2] = bits >> 16
        return Tensor.constant(packed)

    def narrowest(self, weights: Array) -> str:
        """The smallest type that holds them exactly. Many models were trained in one, and then exported as float32."""
        if weights.dtype == np.float32 and all(not (part.view(np.uint32) & 0xFFFF).any() for part in _pieces(weights)):
            return "bfloat16"
        with np.errstate(all="ignore"):
            fits = weights.dtype == np.float16 or all(
                np.array_equal(part, part.astype(np.float16)) for part in _pieces(weights)
            )
        return "float16" if fits and self.target.converts_float16 else "float32"


def _pieces(array: Array) -> Iterable[Array]:
    """All elements, in the order of their memory, a cache's worth at a time."""
    return np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], buffersize=1 << 15)  # type: ignore[return-value]
