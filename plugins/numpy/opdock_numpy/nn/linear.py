"""Matrix products."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock_numpy.registry import arithmetic
from opdock_numpy.sums import product, sum_type


@arithmetic("MatMul", uses_blas=True)
def matmul(a: Array, b: Array) -> Array:
    check_factors(a, b)
    if a.ndim > 2 and b.ndim == 2:  # one large product, where NumPy would make one for each matrix of the stack
        return product(a.reshape(math.prod(a.shape[:-1]), len(b)), b).reshape(*a.shape[:-1], b.shape[1])
    return product(a, b)


def check_factors(a: Array, b: Array) -> None:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError("the inner dimensions of the matrices differ")


@arithmetic("Gemm", since=29, uses_blas=True)
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    if b.ndim != 2:
        raise ValueError("B must be a matrix")
    y = _scaled(matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b), alpha)
    if c is None or beta == 0:
        return y
    c = _scaled(c, beta)
    return np.add(y, c, out=y if y.dtype == c.dtype else np.empty(y.shape))


@arithmetic("Gemm", until=28, uses_blas=True)
def gemm_of_matrices(a: Array, b: Array, c: Array | None = None, **attributes: Any) -> Array:
    """Before opset 29, A has no batch."""
    if a.ndim != 2:
        raise ValueError("A must be a matrix")
    attributes.pop("broadcast", None)  # before opset 7 it only permits what is now always done
    return gemm(a, b, c, **attributes)


def _scaled(x: Array, factor: float) -> Array:
    """A whole factor leaves integers exact."""
    if factor == 1:
        return x
    if x.dtype.kind in "iu" and factor.is_integer():
        return x * np.asarray(int(factor) % 2**64, np.uint64).astype(x.dtype)
    return x * factor


@arithmetic("GroupedMatMul", uses_blas=True)
def grouped_matmul(x: Array, weights: Array, groups: Array, bias: Array | None = None, *, transB: int) -> Array:
    if (x.ndim, weights.ndim, groups.ndim) != (2, 3, 2) or len(groups) != len(x):
        raise ValueError("expected an input [M, K], weights of rank 3 and indices [M, S]")
    weights = weights.mT if transB else weights
    y = np.empty((*groups.shape, weights.shape[2]), x.dtype)
    for group in np.unique(groups):
        if not 0 <= group < len(weights):
            raise IndexError(f"group {group} is out of range for {len(weights)} groups")
        rows, selections = np.nonzero(groups == group)
        y[rows, selections] = gemm(x[rows], weights[group], None if bias is None else bias[group])
    return y


@arithmetic("Einsum", uses_blas=True)
def einsum(*operands: Array, equation: str) -> Array:
    if not re.fullmatch(r"[A-Za-z.,>\- ]*", equation):
        raise ValueError(f"the equation {equation!r} has a label that is not a letter")
    equation = equation.replace(" ", "")
    dtype = sum_type(operands[0].dtype, _terms(equation, operands))
    return np.einsum(equation, *(x.astype(dtype, copy=False) for x in operands), optimize=len(operands) > 1)


def _terms(equation: str, operands: Sequence[Array]) -> int:
    """How many products each element of an Einsum's result sums."""
    inputs, arrow, output = equation.partition("->")
    sizes: dict[str, int] = {}
    for labels, x in zip(inputs.split(","), operands):
        front, _, back = labels.partition("...")
        for label, size in (*zip(front, x.shape), *zip(reversed(back), reversed(x.shape))):
            sizes[label] = max(size, sizes.get(label, 0))
    summed = [label for label in sizes if (label not in output if arrow else inputs.count(label) > 1)]
    return math.prod(sizes[label] for label in summed)


@arithmetic("Det", uses_blas=True)
def det(x: Array) -> Array:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError("the last two axes must form square matrices")
    return np.linalg.det(x)
