"""Ctrl-C, terminate and fork at any moment: the run raises or is right, and the process goes on."""

import contextlib
import itertools
import os
import signal
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import opdock
from opdock.errors import Fail
from opdock.toolkit import uninterrupted
from opdock_jit import lowering
from opdock_jit.codegen.compiler import Compiler
from opdock_jit.runtime import linker
from support import count_calls, model, python

X = np.linspace(-1, 1, 256 * 256, dtype=np.float32).reshape(256, 256)
PRODUCTS = model("g (float[n, n] x) => (float[n, n] y) { p = MatMul(x, x) q = MatMul(p, x) y = Relu(q) }")


def session_of(proto):
    options = opdock.SessionOptions()
    options.intra_op_num_threads = 2
    return opdock.InferenceSession(proto, options, ["cpu-jit"], fallback=False)


@pytest.fixture
def as_in_a_new_process(monkeypatch):
    """Each session links its own routines."""
    monkeypatch.setattr(lowering, "compiler_for", lambda target: linker._addresses.clear() or Compiler(target))


@pytest.fixture
def ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, previous)


def is_interrupted(work, press, moment, files):
    """Press at the call or return of this number among those in some files."""
    events = itertools.count()

    def watch(frame, *_):
        if any(part in frame.f_code.co_filename for part in files) and next(events) == moment:
            press()

    try:
        sys.setprofile(watch)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def on_another_thread(work):
    """A lock that the main thread never gave back would stop only the others."""
    results = []
    thread = threading.Thread(target=lambda: results.append(work()), daemon=True)
    thread.start()
    thread.join(120)
    return results[0]


@pytest.mark.parametrize(
    ("files", "step"), [(["llvmlite", "linker.py", "elf.py"], 23), (["compiler.py", "workers.py", "executable.py"], 5)]
)
def test_ctrl_c_in_a_first_run_does_no_lasting_harm(as_in_a_new_process, ctrl_c, files, step):
    (expected,) = session_of(PRODUCTS).run(None, {"x": X})
    for moment in itertools.count(0, step):
        run = partial(session_of(PRODUCTS).run, None, {"x": X})
        interrupted = is_interrupted(run, ctrl_c, moment, files)
        np.testing.assert_array_equal(on_another_thread(run)[0], expected)
        if not interrupted:
            break
    assert moment > 5 * step


def test_ctrl_c_waits_for_the_end_of_an_uninterrupted_block(ctrl_c):
    done = []
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        with uninterrupted():
            ctrl_c()
        done.append(True)
    assert done and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_terminate_stops_a_first_run_between_its_routines(as_in_a_new_process, monkeypatch):
    layers = " ".join(f"a{at} = Softmax(v{at}) v{at + 1} = Elu <alpha = {at}.5> (a{at})" for at in range(20))
    session, options = session_of(model(f"g (float[n] v0) => (float[n] v20) {{ {layers} }}")), opdock.RunOptions()
    code = Compiler._unless_cached
    monkeypatch.setattr(Compiler, "_unless_cached", lambda *given: setattr(options, "terminate", True) or code(*given))
    compiled = count_calls(monkeypatch, Compiler, "_unless_cached")
    with pytest.raises(Fail, match="cancelled"):
        session.run(None, {"v0": X[0]}, options)
    assert len(compiled) <= 3


def test_a_run_whose_terminate_flag_flickers_raises_or_is_right():
    session, options, finished = session_of(PRODUCTS), opdock.RunOptions(), threading.Event()
    cases = [(x, session.run(None, {"x": x})[0]) for x in (X, -X)]

    def flicker():
        while not finished.wait(1e-4):
            options.terminate = True
            time.sleep(0)
            options.terminate = False

    threading.Thread(target=flicker, daemon=True).start()
    try:
        for x, expected in cases * 500:
            with contextlib.suppress(Fail):
                assert np.array_equal(session.run(None, {"x": x}, options)[0], expected)
    finally:
        finished.set()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_child_that_is_forked_while_another_thread_compiles_can_compile(tmp_path):
    script = """
import os, signal, threading, numpy as np, opdock, support
def elu(alpha):
    proto, feeds = support.node_model("Elu", [np.float32([-1000])], alpha=float(alpha))
    return support.run(proto, feeds, "cpu-jit")[0][0] == -alpha
def compile_until_done():
    for alpha in range(1, 1000):
        if done.is_set() or not elu(alpha):
            break
done = threading.Event()
threading.Thread(target=compile_until_done).start()
for alpha in range(1000, 1006):
    if not os.fork():
        signal.alarm(100)
        os._exit(not elu(alpha))
    print(os.wait()[1])
done.set()
"""
    tests = Path(__file__).parents[2]
    assert python("-W", "ignore", "-c", script, cwd=tests, OPDOCK_CACHE_DIR=str(tmp_path)).stdout.split() == ["0"] * 6
