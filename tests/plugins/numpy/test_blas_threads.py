"""cpu-numpy holds BLAS to the session's thread count, and leaves the process as it found it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import opdock
import support
from opdock.errors import InvalidArgument
from opdock_numpy.nn import linear

SQUARE = support.model("g (float[m,n] x) => (float[m,n] y) { y = MatMul(x, x) }")
FEEDS = {"x": np.eye(2, dtype=np.float32)}


def blas_threads():
    return max(info["num_threads"] for info in threadpoolctl.threadpool_info() if info["user_api"] == "blas")


def session(threads):
    options = opdock.SessionOptions()
    options.intra_op_num_threads = threads
    return opdock.InferenceSession(SQUARE, options, ["cpu-numpy"])


@pytest.fixture
def seen(monkeypatch):
    """BLAS's thread count at each product, in a process where it is 3."""
    if not threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers:
        pytest.skip("this NumPy's BLAS has no thread count")
    counts, check = [], linear.check_factors
    monkeypatch.setattr(linear, "check_factors", lambda a, b: (counts.append(blas_threads()), check(a, b)))
    with threadpoolctl.threadpool_limits(3, "blas"):
        yield counts


@pytest.mark.parametrize(("threads", "used"), [(1, 1), (3, 3), (8, 3)])
def test_the_count_is_lowered_for_the_run_alone(seen, threads, used):
    session(threads).run(None, FEEDS)
    assert (seen, blas_threads()) == ([used], 3)


def test_the_count_is_restored_after_an_error(seen):
    with pytest.raises(InvalidArgument):
        session(1).run(None, {"x": np.ones((2, 3), np.float32)})
    assert (seen, blas_threads()) == ([1], 3)


def test_the_count_is_restored_after_overlapping_runs(seen):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda each: each.run(None, FEEDS), [session(1), session(2)] * 10))
    assert (len(seen), blas_threads()) == (20, 3)
