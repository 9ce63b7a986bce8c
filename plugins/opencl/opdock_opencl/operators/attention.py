"""Attention as two products and a softmax. Scaling and masking are the first product's epilogue."""

from typing import Any

from opdock.plugin import Node
from opdock.toolkit.recording import AS_FLOAT32, AttentionInputs, Epilogue, Tensor
from opdock_opencl.codegen.terms import Snippet, Term
from opdock_opencl.operators.binary import MULTIPLY
from opdock_opencl.operators.registry import operator
from opdock_opencl.routines.product import as_panels, multiply
from opdock_opencl.routines.rows import rescale_rows
from opdock_opencl.routines.sweep import sweep
from opdock_opencl.runtime.trace import Trace

_SCALE_AND_MASK = Snippet("Attention", "x scale bias", "x * scale + bias")
_SCALE_OR_HIDE = Snippet("Attention", "x scale bias", "bias == 0 ? x * scale : bias")
_MASKED = Snippet("Attention", "kept", "kept != 0 ? (T)0 : (T)-INFINITY")


@operator("Attention", {"T1": AS_FLOAT32, "T2": AS_FLOAT32}, since=23, where=AttentionInputs.refusal)
def attention(trace: Trace, *inputs: Any, node: Node) -> tuple[Tensor, Tensor, Tensor]:
    heads = AttentionInputs.of(trace, node, inputs, _zero_if_kept)
    groups, scale = heads.k.shape[1], Tensor.scalar(heads.scale)

    def grouped(x: Tensor) -> Tensor:
        """The heads that share their keys get an axis of their own."""
        return trace.reshaped(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))

    is_masked, is_causal = node.input(3) is not None, bool(node.attributes["is_causal"])
    masking = _SCALE_OR_HIDE if heads.hides else _SCALE_AND_MASK
    epilogue = Epilogue().after(masking, scale, heads.bias) if is_masked else Epilogue().after(MULTIPLY, scale)
    scores, weights = trace.empty(heads.bias.shape), trace.empty(heads.bias.shape)
    keys, values = (as_panels(trace, x).with_axis(2) for x in (heads.k.transposed(), heads.v))
    multiply(trace, grouped(heads.q), keys, epilogue.into(scores).viewed(grouped), "attention.scores")
    rescale_rows(trace, "softmax", scores, Epilogue().into(weights), visible=heads.visible)
    y = trace.empty((*scores.shape[:3], heads.v.shape[3]), order=(0, 2, 1, 3))  # the heads are joined next
    multiply(trace, grouped(weights), values, Epilogue().into(grouped(y)), "attention.values")
    if is_masked or is_causal:
        x, y = grouped(y), trace.empty(y.shape, order=y.order)
        arguments = {"x": x, "weights": grouped(weights), "bias": grouped(heads.bias), "values": heads.v.with_axis(2)}
        sizes = {"keys": scores.shape[3], "visible": heads.visible, "hides": int(heads.hides)}
        output, file = Epilogue().into(grouped(y)), "hidden_keys.cl"
        sweep(trace, "attention.hidden", file, x.shape, output, arguments | sizes, defines={"COMPENSATES": 1})
    return heads.outputs(trace, y)


def _zero_if_kept(kept: Term) -> Term:
    return _MASKED(kept.converted("float32"))
