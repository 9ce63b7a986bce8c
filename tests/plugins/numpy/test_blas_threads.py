"""cpu-numpy holds BLAS to the session's thread count, and leaves the process as it found it."""

import ast
import inspect
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import threadpoolctl

import opdock
import opdock_numpy
import support
from opdock.errors import InvalidArgument
from opdock.plugin import KernelSet
from opdock_numpy.blas import _libraries
from support.fake_providers import install, plugin

SQUARE = support.model("g (float[m,n] x) => (float[m,n] y) { y = MatMul(x, x) }")
FEEDS = {"x": np.eye(2, dtype=np.float32)}


def blas_threads():
    return max(info["num_threads"] for info in threadpoolctl.threadpool_info() if info["user_api"] == "blas")


def session(threads, model=SQUARE):
    options = opdock.SessionOptions()
    options.intra_op_num_threads = threads
    return opdock.InferenceSession(model, options, ["cpu-numpy"])


@pytest.fixture
def seen(monkeypatch):
    """BLAS's thread count at each product, in a process where it is 3."""
    if not threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers:
        pytest.skip("this NumPy's BLAS has no thread count")
    _libraries.cache_clear()  # another test may since have imported SciPy, which brings a BLAS of its own
    counts, kernels = [], KernelSet({"": 21})

    @kernels.kernel("MatMul", uses_blas=True, replace=True)
    @kernels.kernel("Einsum", replace=True)
    def product(a, b):
        counts.append(blas_threads())
        return a @ b

    install(monkeypatch, plugin(kernels={"cpu-numpy": kernels}))
    with threadpoolctl.threadpool_limits(3, "blas"):
        yield counts


@pytest.mark.parametrize(("threads", "used"), [(1, 1), (3, 3), (8, 3)])
def test_the_count_is_lowered_for_the_run_alone(seen, threads, used):
    session(threads).run(None, FEEDS)
    assert (seen, blas_threads()) == ([used], 3)


def test_a_kernel_that_does_not_declare_blas_is_left_alone(seen):
    model = support.model('g (float[m,n] x) => (float[m,n] y) { y = Einsum<equation = "ij,jk">(x, x) }')
    session(1, model).run(None, FEEDS)
    assert seen == [3]


def test_the_count_is_restored_after_an_error(seen):
    with pytest.raises(InvalidArgument):
        session(1).run(None, {"x": np.ones((2, 3), np.float32)})
    assert (seen, blas_threads()) == ([1], 3)


def test_the_count_is_restored_after_overlapping_runs(seen):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda each: each.run(None, FEEDS), [session(1), session(2)] * 10))
    assert (len(seen), blas_threads()) == (20, 3)


BLAS_CALLS = {"convolve", "correlate", "det", "dot", "einsum", "inner", "inv", "matmul", "solve", "tensordot", "vecdot"}
TOO_SMALL = ("Normalization", "Window", "Pack")
"""The endings of the operators whose products are of single rows, of a few coefficients, or of integers."""


@cache
def syntax(definition):
    return list(ast.walk(ast.parse(inspect.getsource(definition))))


def reaches_blas(definition, seen):
    """Whether a product stands in a function or class of cpu-numpy, or in one that it names."""
    if not (inspect.isfunction(definition) or inspect.isclass(definition)) or definition in seen:
        return False
    if not definition.__module__.startswith("opdock_numpy") or "<" in definition.__qualname__:
        return False
    seen.add(definition)
    names = vars(sys.modules[definition.__module__])
    return any(
        isinstance(item, ast.MatMult)
        or (isinstance(item, ast.Attribute) and item.attr in BLAS_CALLS)
        or (isinstance(item, ast.Name) and reaches_blas(names.get(item.id), seen))
        for item in syntax(definition)
    )


def test_the_kernels_that_multiply_matrices_are_those_that_declare_it():
    kernels = [each for each in opdock_numpy.opdock_kernels("cpu-numpy") if not each.op_type.endswith(TOO_SMALL)]
    assert [str(each) for each in kernels if each.uses_blas != reaches_blas(each.function, set())] == []
