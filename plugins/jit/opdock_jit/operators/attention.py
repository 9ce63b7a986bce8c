"""Attention, with grouped heads, masks and a cache."""

import math
from typing import Any

from opdock.plugin import Node
from opdock.toolkit.recording import SINGLE, Heads, Tensor
from opdock_jit.codegen.values import Expr
from opdock_jit.operators.registry import operator
from opdock_jit.routines.attention import attend
from opdock_jit.runtime.trace import Trace


@operator("Attention", {"T1": SINGLE, "T2": SINGLE}, since=23, where=Heads.refusal)
def attention(trace: Trace, *inputs: Any, node: Node) -> tuple[Tensor, Tensor, Tensor]:
    heads = Heads.of(trace, node, inputs, _zero_if_kept)
    return heads.outputs(trace, attend(trace, heads))


def _zero_if_kept(kept: Expr) -> Expr:
    return kept.select(0.0, -math.inf)
