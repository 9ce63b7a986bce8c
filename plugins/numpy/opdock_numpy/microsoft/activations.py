"""Gelu and its relatives, and other elementwise operators."""

from opdock_numpy.microsoft.body import Body
from opdock_numpy.microsoft.declaration import operator
from opdock_numpy.type_groups import FLOATS, SINGLE


@operator("Gelu", "X: T", "Y: T", T=FLOATS)
def gelu(g: Body, x: str) -> str:
    return g.Gelu(x)


@operator("BiasGelu", "A: T, B: T", "C: T", T=FLOATS, widen=True)
def bias_gelu(g: Body, x: str, bias: str) -> str:
    return g.Gelu(g.Add(x, bias))


@operator("FastGelu", "X: T, bias?: T", "Y: T", T=FLOATS, widen=True)
def fast_gelu(g: Body, x: str, bias: str | None) -> str:
    return g.Gelu(g.plus(x, bias), approximate="tanh")


@operator("QuickGelu", "X: T", "Y: T", T=FLOATS)
def quick_gelu(g: Body, x: str, *, alpha: float = 1.702) -> str:
    return g.Swish(x, alpha=alpha)


@operator("BiasSplitGelu", "X: T, bias: T", "Y: T", T=SINGLE, widen=True)
def bias_split_gelu(g: Body, x: str, bias: str) -> str:
    linear, gate = g.several("Split", 2, g.Add(x, bias), axis=-1, num_outputs=2)
    return g.Mul(linear, g.Gelu(gate))


@operator("BiasAdd", "X: T, bias: T, skip: T", "Y: T", T=SINGLE, widen=True)
def bias_add(g: Body, x: str, bias: str, skip: str) -> str:
    return g.plus(x, bias, skip)
