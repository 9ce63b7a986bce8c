"""Functions of one value, and activations."""

import math
from typing import Any

from opdock.plugin import Node
from opdock.toolkit.recording import AS_FLOAT32, FLOATS, INTEGERS, NUMBERS
from opdock_opencl.codegen.terms import Snippet, Term
from opdock_opencl.operators.registry import pointwise

_BUILT_IN = "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Sin Sinh Sqrt Tan Tanh"
_SOFTPLUS = "const T softplus = (x > 0 ? x : 0) + log1p(exp(-fabs(x)));"
_LOGISTIC = "const T small = exp(-fabs({0})), logistic = ({0} < 0 ? small : 1) / (1 + small);"

_OF_FLOATS = {
    **{op_type: ("x", f"{op_type.lower()}(x)") for op_type in _BUILT_IN.split()},
    "Abs": ("x", "fabs(x)"),
    "Sign": ("x", "x > 0 ? 1 : x < 0 ? -1 : x"),
    "Round": ("x", "rint(x)"),
    "Reciprocal": ("x", "1 / x"),
    "Sigmoid": ("x", f"{_LOGISTIC.format('x')} logistic"),
    "Swish": ("x alpha", f"{_LOGISTIC.format('alpha * x')} x * logistic"),
    "Softplus": ("x", f"{_SOFTPLUS} softplus"),
    "Mish": ("x", f"{_SOFTPLUS} x * tanh(softplus)"),
    "Softsign": ("x", "x / (1 + fabs(x))"),
    "LeakyRelu": ("x alpha", "x < 0 ? alpha * x : x"),
    "ThresholdedRelu": ("x alpha", "x > alpha ? x : 0"),
    "Elu": ("x alpha", "x < 0 ? alpha * expm1(x) : x"),
    "Selu": ("x alpha gamma", "gamma * (x < 0 ? alpha * expm1(x) : x)"),
    "Celu": ("x alpha", "x < 0 ? alpha * expm1(x / alpha) : x"),
    "Shrink": ("x bias lambd", "x < -lambd ? x + bias : x > lambd ? x - bias : 0"),
    "HardSigmoid": ("x alpha beta", "const T line = alpha * x + beta; line < 0 ? 0 : line > 1 ? 1 : line"),
    "HardSwish": ("x", "const T line = x * ((T)1 / 6) + 0.5f; x * (line < 0 ? 0 : line > 1 ? 1 : line)"),
}
_OF_NUMBERS = {
    "Neg": "-x",
    "Relu": "x < (T)0 ? (T)0 : x",
}

FUNCTIONS = {op_type: Snippet(op_type, *definition) for op_type, definition in _OF_FLOATS.items()}
INTEGER_ABS = Snippet("Abs", "x", "x < (T)0 ? -x : x")
for _op_type, _snippet in FUNCTIONS.items():
    pointwise(_op_type, FLOATS)(_snippet)
for _op_type, _code in _OF_NUMBERS.items():
    pointwise(_op_type, NUMBERS)(Snippet(_op_type, "x", _code))
pointwise("Abs", INTEGERS)(INTEGER_ABS)
pointwise("Sign", INTEGERS)(Snippet("Sign", "x", "x < (T)0 ? (T)-1 : min(x, (T)1)"))
pointwise("BitwiseNot", INTEGERS)(Snippet("BitwiseNot", "x", "~x"))
pointwise("Not", ["bool"])(Snippet("Not", "x", "x ^ (T)1"))
pointwise("IsNaN", {"T1": FLOATS})(Snippet("IsNaN", "x", "x != x", test=True))

_IS_INF = "(x == INFINITY && detect_positive != 0) || (x == -INFINITY && detect_negative != 0)"
pointwise("IsInf", {"T1": FLOATS})(Snippet("IsInf", "x detect_positive detect_negative", _IS_INF, test=True))

_CUBIC = f"x * (1 + (T)44715 / 1000000 * x * x) * {2 * math.sqrt(2 / math.pi)}f"  # (1 + tanh(u)) / 2 is logistic(2u)
_GELUS = {
    "none": Snippet("Gelu", "x", "x * normal_cdf(x)"),
    "tanh": Snippet("Gelu", "x", f"const T u = {_CUBIC}; {_LOGISTIC.format('u')} x * logistic"),
}


def _has_gelu(node: Node) -> str | None:
    return None if node.attributes["approximate"] in _GELUS else "its approximation is neither none nor tanh"


@pointwise("Gelu", AS_FLOAT32, where=_has_gelu)
def gelu(x: Term, *, approximate: str) -> Term:
    return _GELUS[approximate](x)


_AT_LEAST, _AT_MOST = Snippet("Clip", "x min", "x < min ? min : x"), Snippet("Clip", "x max", "x > max ? max : x")


@pointwise("Clip", NUMBERS, since=11)
def clip(x: Term, low: Term | None = None, high: Term | None = None) -> Term:
    if low is not None:
        x = _AT_LEAST(x, low)
    return x if high is None else _AT_MOST(x, high)


@pointwise("Clip", FLOATS, until=6)
def clip_to_attributes(x: Term, **bounds: Any) -> Term:
    return _AT_MOST(_AT_LEAST(x, min=bounds.get("min", -math.inf)), max=bounds.get("max", math.inf))
