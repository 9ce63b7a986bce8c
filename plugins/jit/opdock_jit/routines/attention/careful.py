"""One row of attention, a key at a time. It is slow, but never reads a hidden key."""

import math
import operator

from opdock_jit.codegen.builder import Builder, across_lanes, dot
from opdock_jit.codegen.functions import exp_of_negative
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.attention.operands import LOWEST, Operands


def scratch_size(a: Operands, lanes: int) -> int:
    return 2 * (a.value_depth + lanes)


def compute_row(b: Builder, a: Operands, dtype: str, where: tuple[Expr, Expr, Expr], scratch: Pointer) -> None:
    """`where` is a batch, a head and a query. A query whose keys are all masked gives zeros."""
    (batch, head, _), lanes, mixed = where, b.target.lanes, scratch.viewed_as("float64")
    q, bias, y = (x + dot(where, x.strides) for x in (a.q, a.bias, a.y))
    k, v = a.heads(dtype, batch, head // a.group)
    first, end = a.seen(b, where, a.length(b, batch))
    peak, total = b.variable(a.sink(head).at_least(LOWEST)), b.zeros(1, "float64")
    is_masked = b.variable(b.constant(1, "bool"))
    for turn in b.range(2):  # the first only finds the peak
        mixed.clear(a.value_depth + lanes)
        total.value = exp_of_negative(a.sink(head) - peak.value).astype("float64")
        for key in b.range(first, end):
            term = bias[key * a.bias.strides[3]]
            with b.when(term.differs(-math.inf) | a.hides.equals(0)):
                score = _score(b, a, q, k + key * a.k.strides[2]) + term
                peak.value = peak.value.at_least(score)
                is_masked.value &= term.equals(-math.inf)
                weight = exp_of_negative(score - peak.value).astype("float64")
                total.value += weight
                for column in b.range(0, a.value_depth * turn, lanes):
                    values = (v + key * a.v.strides[2] + column).load_up_to(lanes, a.value_depth - column)
                    (mixed + column).store(values.astype("float64") * weight + (mixed + column).load(lanes))
    divisor = (is_masked.value & total.value.equals(0)).select(1, total.value)
    for column in b.range(a.value_depth):
        y[column] = (mixed[column] / divisor).astype("float32")


def _score(b: Builder, a: Operands, q: Pointer, k: Pointer) -> Expr:
    lanes = b.target.lanes
    products = b.zeros(lanes)
    for step in b.range(0, a.depth, lanes):
        left, right = ((x + step).load_up_to(lanes, a.depth - step).astype("float32") for x in (q, k))
        products.value = (left * a.scale).multiply_add(right, products.value)
    score = b.variable(across_lanes(products.value, operator.add))
    with b.when(a.softcap.differs(0)):
        score.value = a.capped(score.value)
    return score.value
