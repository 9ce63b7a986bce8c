"""Weights in the microkernel's panels, beyond the plain constant ones of `WeightStore.panels`."""

import numpy as np

from opdock.plugin import Array
from opdock.toolkit.recording import Tensor, ceil_div
from opdock_jit.routines.microkernel import folded_width
from opdock_jit.runtime.templates import templated
from opdock_jit.runtime.trace import Trace
from opdock_jit.runtime.weights import WeightStore


def pack_filters(store: WeightStore, matrices: Array, channels: int) -> Tensor:
    """A convolution's [group, depth, column], for pixels of this many channels in each group."""
    groups, depth, columns = matrices.shape
    width = folded_width(store.target, columns)
    if not width or channels % 2 or matrices.dtype.kind != "f":
        return store.panels(matrices)
    packed = store.zeros((groups, depth // 2, width, 2), np.dtype(np.float32))
    packed[:, :, :columns] = matrices.reshape(groups, depth // 2, 2, columns).swapaxes(2, 3)
    return Tensor.constant(packed.reshape(groups, 1, depth, width))


def pack_panels(trace: Trace, matrices: Tensor) -> Tensor:
    """`WeightStore.panels`, for weights that are known only in a run."""
    *batch, depth, columns = matrices.shape
    packed = trace.empty((*batch, ceil_div(columns, trace.target.panel), depth, trace.target.panel))
    _fill_panels(trace, matrices, packed)
    return packed


@templated
def _fill_panels(trace: Trace, matrices: Tensor, packed: Tensor) -> None:
    (*batch, depth, columns), width = matrices.shape, packed.shape[-1]
    whole, spare = divmod(columns, width)
    source = trace.reshaped(matrices.sliced(-1, range(whole * width)), (*batch, depth, whole, width))
    trace.copy(source.permuted([*range(len(batch)), -2, -3, -1]), packed.sliced(-3, range(whole)))
    if spare:
        last = packed.at(-3, whole)
        trace.copy(Tensor.scalar(0), last.sliced(-1, range(spare, width)))
        trace.copy(matrices.sliced(-1, range(whole * width, columns)), last.sliced(-1, range(spare)))
