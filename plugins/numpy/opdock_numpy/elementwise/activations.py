"""Activation functions. They avoid np.where if they can: on mixed signs it costs ten times a clip."""

import numpy as np

from opdock.plugin import Array, Node
from opdock_numpy import special
from opdock_numpy.arguments import scalar
from opdock_numpy.limits import type_range
from opdock_numpy.registry import arithmetic
from opdock_numpy.type_groups import FLOATS, INTEGERS

arithmetic("Sigmoid")(special.sigmoid)
arithmetic("Gelu")(special.gelu)


@arithmetic("Relu", types={"T": FLOATS})
def relu(x: Array) -> Array:
    return x.clip(0, np.inf)  # with both bounds it is twice as fast as np.maximum


@arithmetic("Relu", since=14, types={"T": INTEGERS})
def integer_relu(x: Array) -> Array:
    return np.maximum(x, 0)


@arithmetic("Clip", since=11)
def clip(x: Array, low: Array | None = None, high: Array | None = None, *, node: Node) -> Array:
    """A bound that is left out is the limit of the node's type, which a widened `x` no longer shows."""
    lowest, highest = type_range(node.operands[0].dtype or x.dtype)
    return x.clip(lowest if low is None else scalar(low, "min"), highest if high is None else scalar(high, "max"))


@arithmetic("Clip", until=10)
def clip_by_attributes(x: Array, *, min: float = -np.inf, max: float = np.inf) -> Array:
    return x.clip(min, max)


@arithmetic("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float) -> Array:
    return prelu(x, np.array(alpha, x.dtype))


@arithmetic("PRelu", since=7, types={"T": FLOATS})
def prelu(x: Array, slope: Array) -> Array:
    """The slope may stretch the input too, as in onnxruntime: PyTorch gives a scalar a slope of shape [1]."""
    x = np.broadcast_arrays(x, slope)[0] if slope.ndim else x
    y = np.empty_like(x)
    if ((slope <= 1) & (slope != 0)).all():  # the usual case takes two passes; a slope of 0 would turn inf into NaN
        return np.maximum(x, np.multiply(x, slope, out=y), out=y)
    np.multiply(x.clip(-np.inf, 0, out=y), slope, out=y)
    return np.add(y, relu(x), out=y)


@arithmetic("PRelu", since=9, types={"T": INTEGERS})
def integer_prelu(x: Array, slope: Array) -> Array:
    return np.where(x < 0, x * slope, x)


@arithmetic("PRelu", until=6)
def prelu_by_channel(x: Array, slope: Array) -> Array:
    """Before opset 7, a vector of slopes lies along the channels."""
    return prelu(x, slope.reshape(-1, *(1,) * (x.ndim - 2)) if slope.ndim == 1 and x.ndim else slope)


@arithmetic("Elu")
def elu(x: Array, *, alpha: float) -> Array:
    return relu(x) + alpha * np.expm1(x.clip(-np.inf, 0))


@arithmetic("Selu")
def selu(x: Array, *, alpha: float, gamma: float) -> Array:
    return gamma * elu(x, alpha=alpha)


@arithmetic("Celu")
def celu(x: Array, *, alpha: float) -> Array:
    return relu(x) + np.minimum(alpha * np.expm1(x / alpha), 0)


@arithmetic("ThresholdedRelu")
def thresholded_relu(x: Array, *, alpha: float) -> Array:
    return np.where(x > alpha, x, 0)


@arithmetic("Shrink", types={"T": FLOATS})
def shrink(x: Array, *, bias: float, lambd: float) -> Array:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


@arithmetic("Shrink", types={"T": INTEGERS})
def integer_shrink(x: Array, *, bias: float, lambd: float) -> Array:
    """A whole bias is applied in integers, so that large values stay exact."""
    if not float(bias).is_integer():
        return shrink(x, bias=bias, lambd=lambd).astype(np.int64)
    whole = np.array(bias).astype(np.int64).astype(x.dtype)
    return np.where(x < -lambd, x + whole, np.where(x > lambd, x - whole, 0))


@arithmetic("HardSigmoid")
def hard_sigmoid(x: Array, *, alpha: float, beta: float) -> Array:
    y = np.multiply(x, alpha, out=np.empty_like(x))
    y += beta
    return y.clip(0, 1, out=y)


@arithmetic("HardSwish")
def hard_swish(x: Array) -> Array:
    y = hard_sigmoid(x, alpha=1 / 6, beta=0.5)
    y *= x
    return y


@arithmetic("Softplus")
def softplus(x: Array) -> Array:
    return relu(x) + np.log1p(np.exp(-np.abs(x)))


@arithmetic("Softsign")
def softsign(x: Array) -> Array:
    return x / (1 + np.abs(x))


@arithmetic("Mish")
def mish(x: Array) -> Array:
    """With e = exp(x), tanh(softplus(x)) is n / (n + 2) for n = e (e + 2). It has reached 1 long before x = 30."""
    e = np.exp(x.clip(-np.inf, 30))
    n = e * (e + 2)
    return x * (n / (n + 2))


@arithmetic("Swish")
def swish(x: Array, *, alpha: float) -> Array:
    y = special.sigmoid(x if alpha == 1 else alpha * x)
    y *= x
    return y


@arithmetic("SwiGLU")
def swiglu(gate: Array, value: Array, *, alpha: float) -> Array:
    return _gated(swish(gate, alpha=alpha), value)


@arithmetic("GeGLU")
def geglu(gate: Array, value: Array, *, approximate: str) -> Array:
    return _gated(special.gelu(gate, approximate=approximate), value)


def _gated(gate: Array, value: Array) -> Array:
    if gate.shape != value.shape:
        raise ValueError("the gate and the value must have the same shape")
    return gate * value
