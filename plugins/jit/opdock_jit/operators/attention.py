"""Attention, with grouped heads, masks and a cache."""

import math
from typing import Any

from opdock.plugin import Node
from opdock.toolkit.recording import AS_FLOAT32, AttentionInputs, Tensor
from opdock_jit.codegen.values import Expr
from opdock_jit.operators.registry import operator
from opdock_jit.routines.attention import attend
from opdock_jit.runtime.trace import Trace


@operator("Attention", {"T1": AS_FLOAT32, "T2": AS_FLOAT32}, since=23, where=AttentionInputs.refusal)
def attention(trace: Trace, *inputs: Any, node: Node) -> tuple[Tensor, Tensor, Tensor]:
    heads = AttentionInputs.of(trace, node, inputs, _zero_if_kept)
    return heads.outputs(trace, attend(trace, heads))


def _zero_if_kept(kept: Expr) -> Expr:
    return kept.select(0.0, -math.inf)
