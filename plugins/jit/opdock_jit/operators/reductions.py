"""Reductions and global pools."""

from collections.abc import Callable, Sequence

from opdock.plugin import Array
from opdock.toolkit import integers, normalize_axis
from opdock.toolkit.recording import Tensor
from opdock_jit.codegen.values import Expr
from opdock_jit.operators.arithmetic import sqrt
from opdock_jit.operators.registry import operator
from opdock_jit.routines.reduce import Kind, reduce
from opdock_jit.runtime.trace import Trace

_Map = Callable[[Expr], Expr] | None


def _declare_reduction(op_type: str, name: str, kind: Kind, before: _Map = None, after: _Map = None) -> None:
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
        chosen = chosen or set(() if noop_with_empty_axes else range(x.rank))
        y = trace.mapped(before, x) if before else x
        y = reduce(trace, kind, y, chosen) if chosen else y
        y = trace.mapped(after, y) if after else y
        return y if keepdims else y.permuted([axis for axis in range(x.rank) if axis not in chosen])

    reduction.__name__ = name
    operator(op_type)(reduction)


_declare_reduction("ReduceL1", "reduce_l1", "sum", before=abs)
_declare_reduction("ReduceL2", "reduce_l2", "sum", before=Expr.squared, after=sqrt)
_declare_reduction("ReduceSumSquare", "reduce_sum_square", "sum", before=Expr.squared)
_declare_reduction("ReduceSum", "reduce_sum", "sum")
_declare_reduction("ReduceMean", "reduce_mean", "mean")
_declare_reduction("ReduceMax", "reduce_max", "max")
_declare_reduction("ReduceMin", "reduce_min", "min")


@operator("GlobalAveragePool")
def global_average_pool(trace: Trace, x: Tensor) -> Tensor:
    return reduce(trace, "mean", x, _spatial_axes(x))


@operator("GlobalMaxPool")
def global_max_pool(trace: Trace, x: Tensor) -> Tensor:
    return reduce(trace, "max", x, _spatial_axes(x))


def _spatial_axes(x: Tensor) -> range:
    if x.rank < 2:
        raise ValueError("the input needs a batch axis and a channel axis")
    return range(2, x.rank)
