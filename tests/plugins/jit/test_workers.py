"""The worker threads."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import opdock
from opdock_jit.runtime.trace import Trace
from support import model, node_model

PROGRAM = """
import sys, threading, time, numpy as np, onnx.parser, opdock
text = '<ir_version: 8, opset_import: ["": 17]> g (float[N, N] x) => (float[N, N] y) { y = MatMul(x, x) }'
def multiply(threads, size=256):
    options = opdock.SessionOptions()
    options.intra_op_num_threads = threads
    session = opdock.InferenceSession(onnx.parser.parse_model(text), options, ["cpu-jit"])
    assert (session.run(None, {"x": np.ones((size, size), np.float32)})[0] == size).all()
def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("opdock-jit")]
"""


def output_of(script):
    command = [sys.executable, "-W", "ignore", "-c", PROGRAM + textwrap.dedent(script)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout.split()


def test_threads_start_as_asked_and_only_for_work_worth_sharing():
    script = """
        for threads, size in (1, 256), (4, 4), (3, 256):
            multiply(threads, size)
            print(len(workers()))
    """
    assert output_of(script) == ["0", "0", "2"]


def test_an_idle_worker_goes_to_sleep():
    script = """
        multiply(2)
        while sys._current_frames()[workers()[0].ident].f_code.co_name != "_sleep":
            time.sleep(0.01)
        print("asleep")
    """
    assert output_of(script) == ["asleep"]


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
def test_a_forked_child_gets_workers_of_its_own():
    script = """
        import os
        multiply(2)
        if not os.fork():
            multiply(2)
            os._exit(len(workers()))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert output_of(script) == ["1"]


def test_the_result_does_not_depend_on_the_number_of_threads():
    rng = np.random.default_rng(0)
    proto = model(
        "g (float[] x) => (float[] y) { a = Conv <pads = [1, 1, 1, 1]> (x, w) b = Conv(a, v) y = Softmax(b) }",
        constants={
            "w": rng.standard_normal((48, 32, 3, 3), np.float32),
            "v": rng.standard_normal((70, 48, 1, 1), np.float32),
        },
    )
    feeds, results = {"x": rng.standard_normal((1, 32, 45, 45), np.float32) / 100}, []
    for threads in 1, 2, 32:
        options = opdock.SessionOptions()
        options.intra_op_num_threads = threads
        results += opdock.InferenceSession(proto, options, ["cpu-jit"]).run(None, feeds)
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize(
    ("size", "channels", "columns", "taps"), [(56, 64, 64, 3), (28, 128, 128, 3), (14, 1024, 256, 1), (7, 512, 512, 3)]
)
@pytest.mark.parametrize(("lanes", "threads"), [(8, 32), (16, 16)])
def test_a_layer_of_a_small_image_has_work_for_many_threads(size, channels, columns, taps, lanes, threads, monkeypatch):
    items, launch = [], Trace.launch
    monkeypatch.setattr(Trace, "launch", lambda *given, **named: items.append(given[3]) or launch(*given, **named))
    shapes = (1, channels, size, size), (columns, channels, taps, taps)
    inputs = [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]
    proto, feeds = node_model("Conv", inputs, constant=(1,), pads=[taps // 2] * 4)
    options = opdock.SessionOptions()
    options.intra_op_num_threads = threads
    opdock.InferenceSession(proto, options, [("cpu-jit", {"vector_width": lanes})]).run(None, feeds)
    assert max(items) >= threads
