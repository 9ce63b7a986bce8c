"""MatMul and Gemm."""

from collections.abc import Collection
from operator import add, mul

from opdock.plugin import Node
from opdock.toolkit.recording import Epilogue, Packing, Tensor, begin_matmul
from opdock_jit.codegen.values import Expr
from opdock_jit.operators.registry import producer
from opdock_jit.routines import gemm
from opdock_jit.routines.panels import pack_panels
from opdock_jit.runtime.trace import Trace
from opdock_jit.runtime.weights import WeightStore


def product(
    trace: Trace, epilogue: Epilogue, a: Tensor, packed: Tensor, b_shape: tuple[int, ...], depth: int | None = None
) -> Tensor:
    """NumPy's matmul, by weights that had `b_shape` before packing. Integer pairs state their true `depth`."""
    y, a, output = begin_matmul(trace, epilogue, a, b_shape, depth)
    gemm.multiply(trace, a, packed, output)
    return y


@producer("MatMul")
class MatMul(Packing):
    transposed = False
    _packed: tuple[Tensor, tuple[int, ...]] | None = None

    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        b = node.constant(1)
        if b is None or b.ndim < 2:
            return ()
        b = b.T if self.transposed else b
        self._packed = store.panels(b, store.can_halve(b)), b.shape
        return (1,)

    def __call__(self, trace: Trace, epilogue: Epilogue, a: Tensor, b: Tensor) -> Tensor:
        if self._packed is not None:
            return product(trace, epilogue, a, *self._packed)
        b = b.transposed() if self.transposed else b
        matrices = b if b.rank > 1 else b.with_axis(1)
        return product(trace, epilogue, a, pack_panels(trace, matrices), b.shape)


@producer("Gemm", since=7, until=28)
class Gemm(MatMul):
    _takes_matrices_only = True

    def __init__(self, *, alpha: float, beta: float, transA: int, transB: int) -> None:
        self._alpha, self._beta, self._transposes_a, self.transposed = alpha, beta, transA, bool(transB)

    def __call__(self, trace: Trace, epilogue: Epilogue, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
        if (self._takes_matrices_only and a.rank != 2) or len(self._packed[1] if self._packed else b.shape) != 2:
            raise ValueError("A and B must be matrices")
        if c is not None and self._beta:
            epilogue = (
                epilogue.after(add, c) if self._beta == 1 else epilogue.after(_add_scaled, c, Tensor.scalar(self._beta))
            )
        if self._alpha != 1:
            epilogue = epilogue.after(mul, Tensor.scalar(self._alpha))
        return super().__call__(trace, epilogue, a.transposed() if self._transposes_a else a, b)


@producer("Gemm", since=29)
class BatchedGemm(Gemm):
    _takes_matrices_only = False


def _add_scaled(x: Expr, addend: Expr, scale: Expr) -> Expr:
    return addend.multiply_add(scale, x)
