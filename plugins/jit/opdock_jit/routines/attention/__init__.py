"""softmax(Q Kᵀ scale + bias) V. The scores exist for a few keys at a time, and the softmax is kept up as they come.

`few` serves a decoder's next token, and `many` a prompt or an encoder. Both hide a key by giving it a weight of 0,
which does not stop a NaN, so `careful` computes any row again that comes out as NaN.
"""

import math

from opdock.toolkit.recording import AttentionInputs, Tensor
from opdock_jit.routines.attention import few, many
from opdock_jit.routines.attention.operands import FAR, Operands
from opdock_jit.runtime.trace import Trace

_MOST_OF_FEW = 4
"""With so few queries for a head of keys, most lanes of `many` would be idle."""


def attend(trace: Trace, inputs: AttentionInputs) -> Tensor:
    """The result is [batch, head, query, depth]."""
    (batch, heads, queries, _), (_, groups, keys, value_depth) = inputs.q.shape, inputs.v.shape
    y = trace.empty((batch, heads, queries, value_depth), order=(0, 2, 1, 3))  # the heads are joined next
    if not y.size:
        return y
    operands = Operands(
        q=trace.with_dense_rows(inputs.q),
        k=trace.with_dense_rows(inputs.k),
        v=trace.with_dense_rows(inputs.v),
        bias=inputs.bias if inputs.mask == "none" else trace.with_dense_rows(inputs.bias),
        y=y,
        sinks=(inputs.sinks or Tensor.scalar(-math.inf)).broadcast_to((heads,)),
        lengths=(inputs.lengths or Tensor.scalar(0, "int64")).broadcast_to((batch,)),
        shifts=(inputs.shifts or Tensor.scalar(0, "int64")).broadcast_to((batch,)),
        has_lengths=inputs.lengths is not None,
        has_bias=inputs.mask != "none",
        hides=inputs.mask == "bool",
        group=heads // groups,
        hidden=-FAR if inputs.hidden is None else inputs.hidden,
        visible=inputs.visible,
        scale=inputs.scale,
        softcap=inputs.softcap,
    )
    has_cache = keys != queries  # so an encoder compiles only one routine, whatever its lengths
    method = few if has_cache and (queries == 1 or queries * operands.group <= _MOST_OF_FEW) else many
    method.launch(trace, operands, ("a sequence's length is not between 0 and the number of keys, {}", keys))
    return y
