"""MatMul and Gemm."""

from collections.abc import Collection
from typing import Any

import numpy as np

from opdock._ir.graph import Node
from opdock.toolkit._operators.declare import producer
from opdock.toolkit._recording.epilogues import Epilogue
from opdock.toolkit._recording.expressions import Element, multiply_add
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.weights import Packing, WeightStore


@producer("MatMul", needs=["product"])
class MatMul(Packing):
    _transposes_b = False
    _packed: tuple[Any, tuple[int, ...]] | None = None

    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        b = node.constant(1)
        if b is None or b.ndim < 2:
            return ()
        b = b.mT if self._transposes_b else b
        self._packed = store.matrices(b), b.shape
        return (1,)

    def __call__(self, trace: Trace, epilogue: Epilogue, a: Tensor, b: Tensor) -> Tensor:
        if self._packed is not None:
            return trace.matmul(epilogue, a, *self._packed)
        b = b.transposed() if self._transposes_b else b
        return trace.matmul(epilogue, a, trace.matrices(b if b.rank > 1 else b.with_axis(1)), b.shape)


@producer("Gemm", needs=["product"], since=7)
class Gemm(MatMul):
    def __init__(self, *, node: Node, alpha: float, beta: float, transA: int, transB: int) -> None:
        self._alpha, self._beta, self._transposes_a, self._transposes_b = alpha, beta, bool(transA), bool(transB)
        self._takes_batches = node.version >= 29

    def __call__(self, trace: Trace, epilogue: Epilogue, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
        if (a.rank != 2 and not self._takes_batches) or len(self._packed[1] if self._packed else b.shape) != 2:
            raise ValueError("A and B must be matrices")
        if c is not None and self._beta == 1:
            epilogue = epilogue.after(np.add, c)
        elif c is not None and self._beta:
            epilogue = epilogue.after(_add_scaled, c, Tensor.scalar(self._beta))
        if self._alpha != 1:
            epilogue = epilogue.after(np.multiply, Tensor.scalar(self._alpha))
        return super().__call__(trace, epilogue, a.transposed() if self._transposes_a else a, b)


def _add_scaled(x: Element, addend: Element, scale: Element) -> Element:
    return multiply_add(addend, scale, x)
