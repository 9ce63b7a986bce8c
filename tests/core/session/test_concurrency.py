"""Copies, threads, forks and interruptions."""

import copy
import pickle
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import opdock
from opdock.errors import Fail
from support import assert_same, model

WEIGHTS = np.random.default_rng(0).standard_normal((64, 64), np.float32)
LAYER = "g (float[N,64] x) => (float[N,64] y) { product = MatMul(x, w)\ny = Relu(product) }"
LOOP = """g (int64 trips, float[1] x) => (float[1] y) <bool always = {1}> {
    y = Loop(trips, always, x) <body = trip (int64 index, bool going, float[1] before) => (bool again, float[1] after) {
        again = Identity(going)
        after = Neg(before)
    }>
}"""
ENDLESS = {"trips": 2**62, "x": [1]}
HANG = 60


def check_layer(session, rows=2, name="y"):
    x = np.random.default_rng(rows).standard_normal((rows, 64), np.float32)
    want = x @ WEIGHTS
    assert_same(session.run([name], {"x": x})[0], np.maximum(want, 0) if name == "y" else want, atol=1e-4)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda session: pickle.loads(pickle.dumps(session))])
def test_a_copy_keeps_the_model_the_options_and_added_attributes(tmp_path, session_of, provider, duplicate):
    constants = {"w": WEIGHTS, "large": np.ones(3 << 20, np.float32)}
    onnx.save(model(LAYER, constants=constants), tmp_path / "m.onnx", save_as_external_data=True)
    options = opdock.SessionOptions()
    options.add_free_dimension_override_by_name("N", 2)
    session = session_of(tmp_path / "m.onnx", options)
    session.labels = ["cat"]
    for path in tmp_path.iterdir():
        path.unlink()
    twin = duplicate(session)
    del session
    check_layer(twin)
    check_layer(twin, name="product")
    assert (twin.get_providers(), twin.get_inputs()[0].shape, twin.labels) == ([provider], [2, 64], ["cat"])


def test_many_threads_share_a_session_across_shapes_and_plans(session_of):
    session = session_of(LAYER, constants={"w": WEIGHTS})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda turn: check_layer(session, 1 + turn % 7, "y" if turn % 3 else "product"), range(400)))


def test_a_session_works_in_children_forked_while_it_runs(isolated, provider):
    code = """
        import os, sys, threading
        weights = np.ones((64, 64), np.float32)
        proto = support.model(sys.argv[2], constants={"w": weights})
        session = opdock.InferenceSession(proto, providers=[sys.argv[1]])
        feeds, stop = {"x": np.ones((512, 64), np.float32)}, threading.Event()

        def run_async():
            finished = threading.Event()
            session.run_async(None, feeds, lambda outputs, _, error: outputs and finished.set(), None)
            return finished.wait(30)

        def keep_busy():
            while not stop.is_set():
                session.run(None, feeds)

        assert run_async()
        threading.Thread(target=keep_busy).start()
        try:
            for _ in range(3):
                if (child := os.fork()) == 0:
                    right = all((session.run([name], feeds)[0] == 64).all() for name in ("y", "product"))
                    os._exit(0 if right and run_async() else 1)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            stop.set()
        print(session.run(None, feeds)[0].min())
    """
    assert isolated(code, provider, LAYER) == "64.0\n"


def test_run_async_reports_outputs_and_errors_to_its_callback(session_of):
    session, calls = session_of(LOOP), queue.Queue()
    session.run_async(None, {"trips": 3, "x": [1]}, lambda *call: calls.put(call), "mine")
    assert calls.get(timeout=HANG) == ([-1], "mine", "")
    session.run_async(None, {"x": [1]}, lambda *call: calls.put(call), "mine")
    assert calls.get(timeout=HANG) == ([], "mine", "The feeds lack the input 'trips'.")


def test_terminate_stops_an_endless_loop_until_it_is_cleared(session_of):
    session, options = session_of(LOOP), opdock.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    for feeds in (ENDLESS, {"trips": 0, "x": [1]}):
        with pytest.raises(Fail, match="terminate"):
            session.run(None, feeds, options)
    assert session.run(None, {"trips": 3, "x": [1]})[0] == -1
    options.terminate = False
    assert session.run(None, {"trips": 2, "x": [1]}, options)[0] == 1


def test_ctrl_c_stops_an_endless_loop_and_the_session_stays_usable(isolated, provider):
    code = f"""
        import os, signal, sys, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = opdock.InferenceSession(support.model(sys.argv[2]), providers=[sys.argv[1]])
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            session.run(None, {ENDLESS})
        except KeyboardInterrupt:
            print(session.run(None, dict(trips=3, x=[1]))[0])
    """
    assert isolated(code, provider, LOOP) == "[-1.]\n"
