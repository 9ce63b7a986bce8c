"""The vector functions keep the error bounds that their docstrings state."""

import math
import re

import numpy as np
import pytest

from opdock_jit.codegen import functions
from support import node_model, run

erf = np.vectorize(math.erf, otypes=[float])
EXACT = {
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Tanh": np.tanh,
    "Erf": erf,
    "Sin": np.sin,
    "Cos": np.cos,
}
SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal


def stated_bound(function):
    return float(re.match(r"Within (\de-\d)", function.__doc__)[1])


def samples():
    """Every binade alike, and densely where the polynomials meet."""
    patterns = np.arange(0, 2**32, 9973, dtype=np.uint32).view(np.float32)
    special = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 88.72, 88.73, -87.33, -103.9])
    return np.concatenate([special, patterns, np.linspace(-10, 10, 400_001, dtype=np.float32)])


@pytest.mark.parametrize("op_type", EXACT)
def test_relative_error_is_within_the_stated_bound(op_type):
    x = samples()
    (got,) = run(*node_model(op_type, [x], opset=29), "cpu-jit")
    with np.errstate(all="ignore"):
        exact = EXACT[op_type](x.astype(np.float64))
        exact = np.where(np.isinf(exact.astype(np.float32)), exact.astype(np.float32), exact)
    bound = stated_bound(getattr(functions, "log1p" if op_type == "Softplus" else op_type.lower()))
    np.testing.assert_allclose(got, exact, rtol=bound, atol=2 * SMALLEST_NORMAL)


def test_gelu_is_within_the_bound_of_its_factor():
    x = samples()
    x = x[np.isfinite(x) & (abs(x) > 1e-30)]
    (got,) = run(*node_model("Gelu", [x]), "cpu-jit")
    factor = (1 + erf(x.astype(np.float64) / math.sqrt(2))) / 2
    np.testing.assert_allclose(got / x.astype(np.float64), factor, rtol=0, atol=stated_bound(functions.normal_cdf))


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    ("op_type", "others", "attributes"),
    [
        *((op_type, [], {}) for op_type in ("Relu", "Gelu", "HardSigmoid", "Elu", "Softmax", "LogSoftmax")),
        *((op_type, [], {}) for op_type in ("ReduceMax", "ReduceMin", "ReduceSum", "GlobalMaxPool")),
        ("Clip", [np.float32(0), np.float32(6)], {}),
        ("Max", [np.float32(0)], {}),
        ("MaxPool", [], {"kernel_shape": [2, 2]}),
        ("LayerNormalization", [np.ones(37, np.float32)], {}),
        ("MatMul", [np.ones((37, 5), np.float32)], {}),
        ("Conv", [np.ones((4, 2, 3, 3), np.float32)], {"pads": [1] * 4}),
        ("Conv", [np.ones((2, 1, 3, 3), np.float32)], {"pads": [1] * 4, "group": 2}),
        ("Attention", [np.ones((1, 2, 5, 37), np.float32)] * 2, {}),
    ],
)
def test_nan_and_infinities_propagate_as_in_numpy(op_type, others, attributes, poison):
    x = np.random.default_rng(0).standard_normal((1, 2, 5, 37), np.float32)
    x[0, 1, 2, 19] = poison
    case = node_model(op_type, [x, *others], opset=23, constant=(1, 2), **attributes)
    np.testing.assert_allclose(run(*case, "cpu-jit")[0], run(*case)[0], rtol=1e-4, atol=1e-5)
