"""Activation functions."""

import math

from opdock.plugin import Node
from opdock.toolkit.recording import FLOATS, NUMBERS
from opdock_jit.codegen import functions
from opdock_jit.codegen.values import Expr
from opdock_jit.operators.registry import pointwise

pointwise("Sigmoid")(functions.sigmoid)
pointwise("Tanh")(functions.tanh)
pointwise("Softplus")(functions.softplus)


@pointwise("Relu", NUMBERS)
def relu(x: Expr) -> Expr:
    return x.at_least(0)


@pointwise("LeakyRelu", FLOATS)
def leaky_relu(x: Expr, *, alpha: float) -> Expr:
    return (x < 0).select(x * alpha, x)


@pointwise("PRelu", FLOATS, since=7)
def parametric_relu(x: Expr, slope: Expr) -> Expr:
    return (x < 0).select(x * slope, x)


@pointwise("Elu")
def elu(x: Expr, *, alpha: float) -> Expr:
    return (x < 0).select(functions.expm1(x) * alpha, x)


@pointwise("Selu")
def selu(x: Expr, *, alpha: float, gamma: float) -> Expr:
    return elu(x, alpha=alpha) * gamma


@pointwise("HardSigmoid", FLOATS)
def hard_sigmoid(x: Expr, *, alpha: float, beta: float) -> Expr:
    return x.multiply_add(alpha, beta).at_least(0).at_most(1)


@pointwise("HardSwish", FLOATS)
def hard_swish(x: Expr) -> Expr:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@pointwise("Softsign", FLOATS)
def softsign(x: Expr) -> Expr:
    return x / (abs(x) + 1)


def _known_approximation(node: Node) -> str | None:
    return None if node.attributes["approximate"] in ("none", "tanh") else "its approximation is unknown"


@pointwise("Gelu", where=_known_approximation)
def gelu(x: Expr, *, approximate: str) -> Expr:
    if approximate == "none":
        return x * functions.normal_cdf(x)
    slope = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2u)
    return x * functions.sigmoid(x * (x * x).multiply_add(0.044715 * slope, slope))
