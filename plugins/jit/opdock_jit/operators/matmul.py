"""MatMul and Gemm."""

import operator as python
from collections.abc import Collection

from opdock.plugin import Node
from opdock_jit.codegen.values import Expr
from opdock_jit.operators.registry import Packing, producer, scalar
from opdock_jit.routines import gemm
from opdock_jit.routines.formula import Tail
from opdock_jit.routines.panels import pack_panels
from opdock_jit.runtime.tensor import Tensor, broadcast_shapes
from opdock_jit.runtime.trace import Trace
from opdock_jit.runtime.weights import WeightStore


def product(
    trace: Trace, tail: Tail, a: Tensor, packed: Tensor, b_shape: tuple[int, ...], depth: int | None = None
) -> Tensor:
    """NumPy's matmul, by weights that had `b_shape` before packing. Integer pairs state their true `depth`."""
    if not a.shape or not b_shape or (a.shape[-1] if depth is None else depth) != b_shape[max(-2, -len(b_shape))]:
        raise ValueError("the inner dimensions of the matrices differ")
    batch, columns = broadcast_shapes(a.shape[:-2], b_shape[:-2]), b_shape[1:][-1:]
    y = trace.empty((*batch, *a.shape[-2:-1], *columns), tail.dtype(a.dtype))
    output = tail.into(y)
    if not columns:
        output = output.viewed(lambda view: _with_axis(view, view.rank))
    if a.rank == 1:
        a, output = _with_axis(a, 0), output.viewed(lambda view: _with_axis(view, view.rank - 1))
    gemm.multiply(trace, a, packed, output)
    return y


def _with_axis(x: Tensor, axis: int) -> Tensor:
    return x.restrided((*x.shape[:axis], 1, *x.shape[axis:]), (*x.strides[:axis], 1, *x.strides[axis:]))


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

    def __call__(self, trace: Trace, tail: Tail, a: Tensor, b: Tensor) -> Tensor:
        if self._packed is not None:
            return product(trace, tail, a, *self._packed)
        b = _transposed(b) if self.transposed else b
        matrices = b if b.rank > 1 else _with_axis(b, 1).broadcast_to((b.size, 1))
        return product(trace, tail, a, pack_panels(trace, matrices), b.shape)


@producer("Gemm", since=7, until=28)
class Gemm(MatMul):
    _takes_matrices_only = True

    def __init__(self, *, alpha: float, beta: float, transA: int, transB: int) -> None:
        self._alpha, self._beta, self._transposes_a, self.transposed = alpha, beta, transA, bool(transB)

    def __call__(self, trace: Trace, tail: Tail, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
        if (self._takes_matrices_only and a.rank != 2) or len(self._packed[1] if self._packed else b.shape) != 2:
            raise ValueError("A and B must be matrices")
        if c is not None and self._beta:
            tail = tail.after(python.add, c) if self._beta == 1 else tail.after(_add_scaled, c, scalar(self._beta))
        if self._alpha != 1:
            tail = tail.after(python.mul, scalar(self._alpha))
        return super().__call__(trace, tail, _transposed(a) if self._transposes_a else a, b)


@producer("Gemm", since=29)
class BatchedGemm(Gemm):
    _takes_matrices_only = False


def _transposed(x: Tensor) -> Tensor:
    return x.permuted((*range(x.rank - 2), -1, -2)) if x.rank > 1 else x


def _add_scaled(x: Expr, addend: Expr, scale: Expr) -> Expr:
    return addend.multiply_add(scale, x)
