"""Attention as two products and a softmax. Scaling and masking are the first product's epilogue."""

from typing import Any

import numpy as np

from opdock.toolkit.recording import AttentionInputs, Epilogue, Tensor, multiply_add
from opdock_opencl.routines.product import as_panels, multiply
from opdock_opencl.routines.rows import normalize
from opdock_opencl.routines.sweep import sweep
from opdock_opencl.runtime.trace import Trace


def attend(trace: Trace, inputs: AttentionInputs) -> Tensor:
    q, k, v, bias, scale, visible, mask, *_ = inputs
    groups, keys = k.shape[1:3]

    def grouped(x: Tensor) -> Tensor:
        """The heads that share their keys get an axis of their own."""
        return trace.reshaped(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))

    if mask == "none":
        scaling = Epilogue().after(np.multiply, Tensor.scalar(scale))
    else:
        scaling = Epilogue().after(_scaled_or_hidden if mask == "bool" else multiply_add, Tensor.scalar(scale), bias)
    scores, weights = trace.empty(bias.shape), trace.empty(bias.shape)
    key_panels, value_panels = (as_panels(trace, x).with_axis(2) for x in (k.transposed(), v))
    multiply(trace, grouped(q), key_panels, scaling.into(scores).viewed(grouped), "attention.scores")
    normalize(trace, "softmax", scores, Epilogue().into(weights), visible=visible)
    y = trace.empty((*scores.shape[:3], v.shape[3]), order=(0, 2, 1, 3))  # the heads are joined next
    multiply(trace, grouped(weights), value_panels, Epilogue().into(grouped(y)), "attention.values")
    if mask != "none" or visible < keys:
        x, y = grouped(y), trace.empty(y.shape, order=y.order)
        arguments = {"x": x, "weights": grouped(weights), "bias": grouped(bias), "values": v.with_axis(2)}
        sizes = {"keys": keys, "visible": visible, "hides": int(mask == "bool")}
        output, file = Epilogue().into(grouped(y)), "hidden_keys.cl"
        sweep(trace, "attention.hidden", file, x.shape, output, arguments | sizes, defines={"COMPENSATES": 1})
    return y


def _scaled_or_hidden(x: Any, scale: Any, bias: Any) -> Any:
    return np.where(np.equal(bias, 0), x * scale, bias)
