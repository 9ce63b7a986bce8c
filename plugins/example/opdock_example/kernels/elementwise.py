"""Elementwise kernels. Inputs come by position, and attributes by keyword."""

import numpy as np

from opdock.plugin import Array
from opdock_example.kernels import KERNELS

FLOAT32 = {"T": ["float32"]}


@KERNELS.kernel("Relu", types=FLOAT32)
def relu(x: Array) -> Array:
    return np.maximum(x, 0)


@KERNELS.kernel("LeakyRelu", types=FLOAT32)
def leaky_relu(x: Array, *, alpha: float) -> Array:
    return np.where(x < 0, alpha * x, x)


# Before version 7, these two broadcast by other rules.
@KERNELS.kernel("Add", since=7, types=FLOAT32)
def add(a: Array, b: Array) -> Array:
    return a + b


@KERNELS.kernel("Mul", since=7, types=FLOAT32)
def mul(a: Array, b: Array) -> Array:
    return a * b
