"""MatMul and Gemm."""

from collections.abc import Collection

from opdock.plugin import Node
from opdock.toolkit.recording import Epilogue, Packing, Tensor, begin_matmul
from opdock_opencl.codegen.terms import Snippet
from opdock_opencl.operators.binary import ADD, MULTIPLY
from opdock_opencl.operators.registry import producer
from opdock_opencl.routines.product import as_panels, multiply
from opdock_opencl.runtime.trace import Trace
from opdock_opencl.runtime.weights import DeviceWeights

_ADD_SCALED = Snippet("Gemm", "x c beta", "x + beta * c")


@producer("MatMul")
@producer("Gemm", since=7)
class Product(Packing):
    def __init__(self, *, node: Node, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0) -> None:
        self._alpha, self._beta, self._flips = alpha, beta, (transA, transB)
        self._is_gemm, self._is_batched = node.op_type == "Gemm", node.version >= 29
        self._panels: Tensor | None = None

    def pack(self, node: Node, store: DeviceWeights) -> Collection[int]:
        weights = node.constant(1)
        if weights is None or weights.ndim < 2:
            return ()
        matrices = weights.swapaxes(-1, -2) if self._flips[1] else weights
        self._panels, self._shape = store.panels(matrices), matrices.shape
        return (1,)

    def __call__(self, trace: Trace, epilogue: Epilogue, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
        a, b = (x.transposed() if flips and x is not None else x for x, flips in zip((a, b), self._flips))
        shape = b.shape if self._panels is None else self._shape
        if self._is_gemm and (len(shape) != 2 or (a.rank != 2 and not self._is_batched)):
            raise ValueError("A and B must be matrices")
        y, a, output = begin_matmul(trace, self._scaling(epilogue, c), a, shape)
        multiply(trace, a, self._panels or as_panels(trace, b if b.rank > 1 else b.with_axis(1)), output)
        return y

    def _scaling(self, epilogue: Epilogue, c: Tensor | None) -> Epilogue:
        if c is not None and self._beta == 1:
            epilogue = epilogue.after(ADD, c)
        elif c is not None and self._beta:
            epilogue = epilogue.after(_ADD_SCALED, c, Tensor.scalar(self._beta))
        return epilogue if self._alpha == 1 else epilogue.after(MULTIPLY, Tensor.scalar(self._alpha))
