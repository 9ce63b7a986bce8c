"""Functions of one tensor."""

import numpy as np

from opdock.plugin import Array
from opdock_numpy import special
from opdock_numpy.registry import arithmetic
from opdock_numpy.type_groups import FLOATS, INTEGERS

_UFUNCS = {
    "Abs": np.absolute,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "BitwiseNot": np.invert,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "IsNaN": np.isnan,
    "Log": np.log,
    "Log1p": np.log1p,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
for _op_type, _ufunc in _UFUNCS.items():
    arithmetic(_op_type)(_ufunc)

arithmetic("Erf", types={"T": FLOATS})(special.erf)


@arithmetic("Erf", until=12, types={"T": INTEGERS})
def erf_of_integers(x: Array) -> Array:
    return special.erf(x.astype(np.float64))


@arithmetic("IsInf")
def is_inf(x: Array, *, detect_negative: int, detect_positive: int) -> Array:
    return np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive))
