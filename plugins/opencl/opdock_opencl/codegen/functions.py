"""The functions of formulas, in OpenCL C."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opdock.toolkit import recording
from opdock_opencl.codegen.terms import Snippet, Term

_UNARY: dict[Callable[..., Any], str] = {
    np.negative: "-x",
    recording.normal_cdf: "normal_cdf(x)",
    **{each: f"{each.__name__}(x)" for each in (np.sqrt, np.floor, np.ceil, np.rint, np.sin, np.cos, np.tanh)},
    **{each: f"{each.__name__}(x)" for each in (np.exp, np.expm1, np.log, np.log1p, recording.erf)},
}
_BINARY = {
    np.add: "x + y",
    np.subtract: "x - y",
    np.multiply: "x * y",
    np.divide: "x / y",
    np.floor_divide: "x / y",  # these two are for sizes and positions, which are not negative
    np.remainder: "x % y",
    np.bitwise_and: "x & y",
    np.bitwise_or: "x | y",
    np.bitwise_xor: "x ^ y",
    np.maximum: "GREATER(x, y)",
    np.minimum: "LESSER(x, y)",
    np.copysign: "copysign(x, y)",
    np.power: "ALL(y == 2) ? x * x : ALL(y == 3) ? x * x * x : pow(x, y)",
}
_TESTS = {
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
    np.equal: "==",
    np.not_equal: "!=",
}

_SIMPLE: dict[Any, Any] = {
    **{function: Snippet("", "x", code) for function, code in _UNARY.items()},
    **{function: Snippet("", "x y", code) for function, code in _BINARY.items()},
    **{function: Snippet("", "x y", f"x {sign} y", test=True) for function, sign in _TESTS.items()},
    recording.multiply_add: Snippet("", "x y z", "x * y + z"),
}
Term.implementations.update(_SIMPLE)


@Term.implements(np.absolute)
def _magnitude(x: Term) -> Term:
    return Snippet("", "x", "fabs(x)" if x.dtype.startswith("float") else "x < (T)0 ? -x : x")(x)


@Term.implements(recording.sigmoid)
def _sigmoid(x: Term) -> Term:
    in_float64 = "const T small = exp(-fabs(x)); (x < 0 ? small : 1) / (small + 1)"
    return Snippet("", "x", "sigmoid(x)" if x.dtype == "float32" else in_float64)(x)


@Term.implements(np.invert)
def _inverted(x: Term) -> Term:
    return Snippet("", "x", "x ^ (T)1" if x.dtype == "bool" else "~x")(x)


@Term.implements(np.where)
def _selected(condition: Term, x: Term, y: Term) -> Term:
    mask = condition.astype(f"int{8 * np.dtype(x.dtype).itemsize}")  # a vector's condition must be as wide as it
    return x.block.value(x.dtype, f"{mask} != ({x.block.vector(mask.dtype)})0 ? {x} : {y}")
