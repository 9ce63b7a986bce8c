"""Gelu and its relatives, and other elementwise operators."""

from opdock.plugin import Value
from opdock_microsoft.body import Body
from opdock_microsoft.declaration import operator
from opdock_microsoft.type_groups import FLOAT16_OR_32, FLOATS


@operator("Gelu", "X: T", "Y: T", T=FLOATS)
def gelu(g: Body, x: Value) -> Value:
    return g.Gelu(x)


@operator("BiasGelu", "A: T, B: T", "C: T", T=FLOATS, widen=True)
def bias_gelu(g: Body, x: Value, bias: Value) -> Value:
    return g.Gelu(g.Add(x, bias))


@operator("FastGelu", "X: T, bias?: T", "Y: T", T=FLOATS, widen=True)
def fast_gelu(g: Body, x: Value, bias: Value | None) -> Value:
    return g.Gelu(g.plus(x, bias), approximate="tanh")


@operator("QuickGelu", "X: T", "Y: T", T=FLOATS)
def quick_gelu(g: Body, x: Value, *, alpha: float = 1.702) -> Value:
    return g.Swish(x, alpha=alpha)


@operator("BiasSplitGelu", "X: T, bias: T", "Y: T", T=FLOAT16_OR_32, widen=True)
def bias_split_gelu(g: Body, x: Value, bias: Value) -> Value:
    linear, gate = g.several("Split", 2, g.Add(x, bias), axis=-1, num_outputs=2)
    return g.Mul(linear, g.Gelu(gate))


@operator("BiasAdd", "X: T, bias: T, skip: T", "Y: T", T=FLOAT16_OR_32, widen=True)
def bias_add(g: Body, x: Value, bias: Value, skip: Value) -> Value:
    return g.plus(x, bias, skip)
