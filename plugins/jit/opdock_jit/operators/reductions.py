"""Reductions and global pools."""

from collections.abc import Sequence

from opdock.plugin import Array
from opdock.toolkit import normalize_axis
from opdock_jit.operators.registry import operator
from opdock_jit.operators.views import integers
from opdock_jit.routines.reduce import Kind, reduce
from opdock_jit.runtime.tensor import Tensor
from opdock_jit.runtime.trace import Trace


def _declare_reduction(op_type: str, kind: Kind) -> None:
    @operator(op_type)
    def reduction(
        trace: Trace,
        x: Tensor,
        given: Array | None = None,
        *,
        keepdims: int,
        axes: Sequence[int] = (),
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        chosen = {normalize_axis(axis, x.rank) for axis in integers(given, axes)}
        if not chosen and noop_with_empty_axes:
            return x
        chosen = chosen or set(range(x.rank))
        y = reduce(trace, kind, x, chosen)
        return y if keepdims else y.permuted([axis for axis in range(x.rank) if axis not in chosen])


_declare_reduction("ReduceSum", "sum")
_declare_reduction("ReduceMean", "mean")
_declare_reduction("ReduceMax", "max")
_declare_reduction("ReduceMin", "min")


@operator("GlobalAveragePool")
def global_average_pool(trace: Trace, x: Tensor) -> Tensor:
    return reduce(trace, "mean", x, range(2, x.rank))


@operator("GlobalMaxPool")
def global_max_pool(trace: Trace, x: Tensor) -> Tensor:
    return reduce(trace, "max", x, range(2, x.rank))
