"""Arithmetic, logic, activations and conversions."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from opdock.plugin import Node
from opdock_webnn import MLOperand
from opdock_webnn.api.operands import FLOATS
from opdock_webnn.counterparts import ARITHMETIC, COMPARISONS, LOGIC, UNARY
from opdock_webnn.provider.kernels.registry import TYPES, kernel, lacks
from opdock_webnn.provider.translator import Translator, data_type_of


def _calling(method: str) -> Callable[..., MLOperand]:
    def call(b: Translator, *operands: MLOperand) -> MLOperand:
        return getattr(b, method)(*operands)

    call.__name__ = method
    return call


for _method, _op_type in UNARY.items():
    kernel(_op_type)(_calling(_method))
for _method, _op_type in {**ARITHMETIC, **COMPARISONS, **LOGIC, "prelu": "PRelu"}.items():
    _types = FLOATS if _op_type == "Div" else TYPES
    kernel(_op_type, types=_types, since=7)(_calling(_method))  # earlier versions broadcast by rules of their own
kernel("IsNaN", "T1")(_calling("is_nan"))
kernel("Not")(_calling("logical_not"))
kernel("Where")(_calling("where"))


@kernel("Max")
@kernel("Min")
@kernel("Sum")
@kernel("Mean")
def fold(b: Translator, *operands: MLOperand, node: Node) -> MLOperand:
    if node.op_type in ("Max", "Min"):
        return reduce(b.max if node.op_type == "Max" else b.min, operands)
    y = reduce(b.add, (b.widened(each) for each in operands))
    return b.div(y, b.scalar(len(operands), y)) if node.op_type == "Mean" else y


@kernel("Pow", types=FLOATS, since=7)
def power(b: Translator, x: MLOperand, exponent: MLOperand) -> MLOperand:
    x = x if exponent.data_type == x.data_type else b.widened(x)
    return b.pow(x, b.typed(exponent, x.data_type))


@kernel("IsInf", "T1")
def is_infinite(b: Translator, x: MLOperand, *, detect_negative: int, detect_positive: int) -> MLOperand:
    if detect_negative and detect_positive:
        return b.is_infinite(x)
    return b.equal(x, b.scalar(math.inf if detect_positive else -math.inf if detect_negative else math.nan, x))


@kernel("Elu")
def elu(b: Translator, x: MLOperand, *, alpha: float) -> MLOperand:
    return b.elu(b.holding(x, alpha), alpha=alpha)


@kernel("Selu")
def selu(b: Translator, x: MLOperand, *, alpha: float, gamma: float) -> MLOperand:
    return b.linear(b.elu(b.widened(x), alpha=alpha), alpha=gamma)


@kernel("LeakyRelu")
def leaky_relu(b: Translator, x: MLOperand, *, alpha: float) -> MLOperand:
    return b.leaky_relu(b.holding(x, alpha), alpha=alpha)


@kernel("HardSigmoid")
def hard_sigmoid(b: Translator, x: MLOperand, *, alpha: float, beta: float) -> MLOperand:
    return b.hard_sigmoid(b.holding(x, alpha, beta), alpha=alpha, beta=beta)


@kernel("Gelu")
def gelu(b: Translator, x: MLOperand, *, approximate: str) -> MLOperand:
    if approximate == "none":
        return b.gelu(x)
    if approximate != "tanh":
        raise lacks(f"approximation {approximate!r}")
    wide, factor = b.widened(x), math.sqrt(8 / math.pi)
    inner = b.mul(wide, b.linear(b.mul(wide, wide), alpha=0.044715 * factor, beta=factor))
    return b.mul(wide, b.sigmoid(inner))  # (1 + tanh(u)) / 2 is sigmoid(2u), which cancels less


@kernel("Clip", until=6)
def clamp(b: Translator, x: MLOperand, *, min: float = -math.inf, max: float = math.inf) -> MLOperand:
    return b.clamp(x, min_value=max if min > max else min, max_value=max)


@kernel("Clip", since=11)
def clip(b: Translator, x: MLOperand, low: MLOperand | None = None, high: MLOperand | None = None) -> MLOperand:
    """A bound that is left out is the type's largest finite number."""
    if x.data_type in FLOATS:
        largest = np.finfo(x.data_type).max
        low, high = low or b.known_constant(np.array(-largest)), high or b.known_constant(np.array(largest))
        if low in b.known and high in b.known:
            return clamp(b, x, min=b.known[low].item(), max=b.known[high].item())
    x = x if low is None else b.max(x, b.shaped(low, ()))
    return x if high is None else b.min(x, b.shaped(high, ()))


@kernel("Cast", "T1 T2", since=6)
@kernel("CastLike", "T1 T2")
def cast(b: Translator, x: MLOperand, *_: object, node: Node) -> MLOperand:
    source, target = node.operands[0].dtype, node.results[0].dtype
    assert target is not None
    if target == np.bool_ and source != np.bool_:
        return b.not_equal(x, b.scalar(0, x))
    return b.typed(x, data_type_of(target))
