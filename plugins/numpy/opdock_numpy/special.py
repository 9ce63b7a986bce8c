"""The functions that NumPy lacks, for float32 and float64. None of them writes to its argument."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import normalize_axis
from opdock_numpy.sums import total

_BLOCK = 24576  # elements: a polynomial's few temporaries then stay in the L2 cache

# Minimax fits in x², highest power first. erf(x) = x P / Q within 7e-8 (relative) for |x| <= 4.
_ERF_P = (1.91107552e-08, -1.942323e-06, 1.47289959e-04, 3.99072188e-03, 0.0515253547, 0.207128802, 1.12837909)
_ERF_Q = (1.02114858e-03, 0.0149583735, 0.117972216, 0.516894368, 1.0)
# gelu(x) = x / (1 + exp(x P)) within 1e-7 |x|. Unlike 1 + erf, this form does not cancel for x < 0.
# The fit ends at |x| = 5.5, beyond which P only falls.
_GELU_P = (
    *(-7.78080305e-13, 1.33545681e-10, -9.67756374e-09, 3.8565585e-07, -9.07558445e-06),
    *(1.15881271e-04, 5.41840759e-05, -0.0726573493, -1.59577164),
)
_GELU_TANH_P = (-0.044715 * math.sqrt(8 / math.pi), -math.sqrt(8 / math.pi))

_ERF_STEPS = 256  # table entries per unit of x
_ERF_END = 6  # from here on, erf is 1 in float64


def erf(x: Array) -> Array:
    return _blockwise(_erf_rational if x.dtype == np.float32 else _erf_from_table, x)


def gelu(x: Array, *, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return _blockwise(partial(_gelu_logistic, _GELU_TANH_P), x)
    if approximate != "none":
        raise ValueError(f"approximate is {approximate!r}; expected 'none' or 'tanh'")
    if x.dtype == np.float32:
        return _blockwise(partial(_gelu_logistic, _GELU_P), x)
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def sigmoid(x: Array) -> Array:
    y = np.negative(x, out=np.empty_like(x))
    np.exp(y, out=y)
    y += 1
    return np.divide(1, y, out=y)


def softmax(x: Array, *, axis: int) -> Array:
    weights = x - x.max(normalize_axis(axis, x.ndim), keepdims=True, initial=-np.inf)
    np.exp(weights, out=weights)
    weights /= total(weights, [axis])
    return weights


def _blockwise(function: Callable[[Array, Array], None], x: Array) -> Array:
    """Apply `function(block, out)` to one cache-sized piece after another."""
    flat = x.reshape(-1)
    result = np.empty(flat.size, x.dtype)
    for start in range(0, flat.size, _BLOCK):
        function(flat[start : start + _BLOCK], result[start : start + _BLOCK])
    return result.reshape(x.shape)


def _polynomial(coefficients: tuple[float, ...], t: Array, out: Array | None = None) -> Array:
    result = np.multiply(t, coefficients[0], out=out)
    for coefficient in coefficients[1:-1]:
        result += coefficient
        result *= t
    result += coefficients[-1]
    return result


def _erf_rational(x: Array, out: Array) -> None:
    x = x.clip(-4, 4)
    square = x * x
    _polynomial(_ERF_P, square, out)
    out *= x
    out /= _polynomial(_ERF_Q, square, x)
    out.clip(-1, 1, out=out)


def _gelu_logistic(coefficients: tuple[float, ...], x: Array, out: Array) -> None:
    _polynomial(coefficients, x * x, out)
    out *= x
    np.exp(out, out=out)
    out += 1
    np.divide(x, out, out=out)


@cache
def _erf_table() -> Array:
    return np.array([math.erf(step / _ERF_STEPS) for step in range(_ERF_END * _ERF_STEPS + 1)])


def _erf_from_table(x: Array, out: Array) -> None:
    """Taylor's series about the nearest table entry `a`. The derivatives of erf are Hermite polynomials."""
    magnitude = np.minimum(np.abs(x), _ERF_END)
    steps = np.rint(np.nan_to_num(magnitude) * _ERF_STEPS)
    a = steps / _ERF_STEPS
    h, t = magnitude - a, a * a
    series = h * (((4 * t - 12) * t + 3) / 30 - h * a * ((4 * t - 20) * t + 15) / 90)
    series = h * (1 + h * (h * ((2 * t - 1) / 3 + h * (a * (3 - 2 * t) / 6 + series)) - a))
    np.copysign(_erf_table()[steps.astype(np.intp)] + 2 / math.sqrt(math.pi) * np.exp(-t) * series, x, out=out)
