"""Activation functions."""

import math

import numpy as np

from opdock._ir.graph import Node
from opdock.toolkit._operators.arithmetic import clip
from opdock.toolkit._operators.declare import pointwise
from opdock.toolkit._recording.expressions import Element, multiply_add, normal_cdf, sigmoid
from opdock.toolkit._recording.type_groups import FLOATS, NUMBERS

pointwise("Sigmoid", FLOATS, needs=["function"])(sigmoid)


@pointwise("Relu", NUMBERS)
def relu(x: Element) -> Element:
    return clip(x, 0)


@pointwise("PRelu", NUMBERS, since=7)
def parametric_relu(x: Element, slope: Element) -> Element:
    return np.where(x < 0, x * slope, x)


@pointwise("LeakyRelu", FLOATS)
def leaky_relu(x: Element, *, alpha: float) -> Element:
    return parametric_relu(x, alpha)


@pointwise("ThresholdedRelu", FLOATS)
def thresholded_relu(x: Element, *, alpha: float) -> Element:
    return np.where(x > alpha, x, 0)


@pointwise("Shrink", FLOATS)
def shrink(x: Element, *, bias: float, lambd: float) -> Element:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


@pointwise("HardSigmoid", FLOATS)
def hard_sigmoid(x: Element, *, alpha: float, beta: float) -> Element:
    return clip(multiply_add(x, alpha, beta), 0, 1)


@pointwise("HardSwish", FLOATS)
def hard_swish(x: Element) -> Element:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@pointwise("Softsign", FLOATS)
def softsign(x: Element) -> Element:
    return x / (abs(x) + 1)


@pointwise("Elu", FLOATS, needs=["function"])
def elu(x: Element, *, alpha: float) -> Element:
    return np.where(x < 0, np.expm1(x) * alpha, x)


@pointwise("Selu", FLOATS, needs=["function"])
def selu(x: Element, *, alpha: float, gamma: float) -> Element:
    return elu(x, alpha=alpha) * gamma


@pointwise("Celu", FLOATS, needs=["function"])
def celu(x: Element, *, alpha: float) -> Element:
    return np.where(x < 0, np.expm1(x / alpha) * alpha, x)


@pointwise("Swish", FLOATS, needs=["function"])
def swish(x: Element, *, alpha: float) -> Element:
    return x * sigmoid(x * alpha)


@pointwise("Softplus", FLOATS, needs=["function"])
def softplus(x: Element) -> Element:
    return relu(x) + np.log1p(np.exp(-abs(x)))


@pointwise("Mish", FLOATS, needs=["function"])
def mish(x: Element) -> Element:
    return x * np.tanh(softplus(x))


def _known_approximation(node: Node) -> str | None:
    return None if node.attributes["approximate"] in ("none", "tanh") else "its approximation is neither none nor tanh"


@pointwise("Gelu", needs=["function"], where=_known_approximation)
def gelu(x: Element, *, approximate: str) -> Element:
    if approximate == "none":
        return x * normal_cdf(x)
    slope = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2u)
    return x * sigmoid(x * multiply_add(x * x, 0.044715 * slope, slope))
