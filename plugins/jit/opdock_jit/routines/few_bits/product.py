"""Choosing a product's kernel and its arithmetic."""

from opdock.toolkit.recording import Output, Tensor
from opdock_jit.codegen.byte_dots import byte_dot_for
from opdock_jit.routines.few_bits import matrix, vector
from opdock_jit.routines.few_bits.arithmetic import Dequantized, InBytes, InFloats
from opdock_jit.routines.few_bits.layout import Packed
from opdock_jit.runtime.trace import Trace

_MANY_IN_BYTES, _MANY_IN_FLOATS = 4, 6
"""From so many rows, it pays to decode the weights once for all of them."""


def multiply(trace: Trace, x: Tensor, weights: Packed, output: Output, allows_int8: bool) -> None:
    """[rows, depth] by the weights."""
    if x.shape[0] == 0:
        return
    layout, in_bytes = weights.layout, InBytes(weights.layout, byte_dot_for(trace.target))
    x, output = trace.with_dense_rows(x), output.viewed(lambda view: view.with_axis(0).with_axis(0))
    if x.shape[0] < (_MANY_IN_BYTES if allows_int8 else _MANY_IN_FLOATS):
        vector.multiply(trace, in_bytes if allows_int8 else InFloats(layout), x, weights, output)
    elif allows_int8:
        matrix.multiply(trace, in_bytes, in_bytes.dot.tile_rows // in_bytes.digits, x, weights, output)
    else:
        matrix.multiply(trace, Dequantized(layout), trace.target.tile_rows, x, weights, output)
