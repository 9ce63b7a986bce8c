"""Ctrl-C and fork, at any moment of loading or running."""

import pytest

PRELUDE = """
import faulthandler, gc, logging, os, pickle, queue, signal, sys, threading
faulthandler.dump_traceback_later(110, exit=True)
signal.signal(signal.SIGINT, signal.default_int_handler)
text = "g (float[1,N] x) => (y) { product = MatMul(x, w)  y = Neg(product) }"
proto = support.model(text, constants={"w": np.ones((600, 600), np.float32)})
onnx.save(proto, path := sys.argv[1] + "/m.onnx", save_as_external_data=True)
feeds, options = {"x": np.ones((1, 600), np.float32)}, opdock.SessionOptions(log_severity_level=3)
log = logging.getLogger("opdock")

def opened():
    return opdock.InferenceSession(path, options, ["cpu-numpy"])

def answer(session):
    answers = queue.SimpleQueue()
    session.run_async(["product"], feeds, lambda outputs, *_: answers.put(outputs), None)
    return answers.get()[0][0, 0]

def is_sound():
    return gc.isenabled() and log.level == logging.NOTSET and not opdock._plugins.installed().failures

def at_each(work, action, wanted, stride=1, between=lambda: None):
    "Do the work again and again, with the action at a later moment each time. Returns how often that came."
    def watch(frame, event, _):
        nonlocal left
        if event != "c_call" and wanted(frame.f_code.co_filename) and (left := left - 1) == 0:
            action()

    for count, left in enumerate(range(1, 10**9, stride)):
        try:
            sys.setprofile(watch)
            work()
        except KeyboardInterrupt as error:
            sys.last_value = error  # as an interactive interpreter keeps it, with all its frames
        finally:
            sys.setprofile(None)
        assert is_sound(), count
        between()
        if left > 0:
            return count

def ctrl_c():
    signal.raise_signal(signal.SIGINT)

def within(*parts):
    return lambda file: any(part in file for part in parts)
"""


@pytest.fixture
def scenario(isolated, tmp_path):
    return lambda *lines: int(isolated("\n".join([PRELUDE, *lines]), tmp_path))


@pytest.mark.parametrize("cache_size", ["0", "1G"])
def test_ctrl_c_while_loading_leaves_the_process_as_it_was(scenario, monkeypatch, cache_size):
    monkeypatch.setenv("OPDOCK_CACHE_SIZE", cache_size)
    moments = scenario(
        "opened()",
        "files = 'process_state', 'logs.py', 'planner', 'loader', 'private_copy', 'keeper', 'blobs'",
        "count = at_each(opened, ctrl_c, within(*files), 3)",
        "assert answer(opened()) == 600 and len(os.listdir('/proc/self/fd')) < 10",
        "print(count)",
    )
    assert moments > 50


def test_ctrl_c_while_planning_or_starting_a_run_leaves_the_session_usable(scenario):
    moments = scenario(
        "session = opened()",
        "def check_and_drop_the_plans():",
        "    work(), session.set_providers(['cpu-numpy'])",
        "def work():",
        "    assert session.run(['product'], feeds)[0][0, 0] == answer(session) == 600",
        "print(at_each(work, ctrl_c, within('_session', 'threading', 'concurrent'), 3, check_and_drop_the_plans))",
    )
    assert moments > 50


def test_ctrl_c_while_kernels_are_imported_loses_none(scenario):
    assert scenario(
        "count = at_each(opened, ctrl_c, within('opdock_numpy'), 200)",
        "assert answer(opened()) == 600",
        "print(count)",
    )


def test_a_child_that_is_forked_while_another_thread_loads_can_load_too(scenario):
    moments = scenario(
        "session, paused, resumed = opened(), queue.SimpleQueue(), queue.SimpleQueue()",
        "def pause():",
        "    paused.put(True), resumed.get()",
        "def work():",
        "    session.set_providers(['cpu-numpy'])",
        "    session.run(['product'], feeds)",
        "def other():",
        "    print(at_each(work, pause, within('process_state', 'planner', 'loader'), 11)), paused.put(False)",
        "threading.Thread(target=other, daemon=True).start()",
        "while paused.get():",
        "    if (child := os.fork()) == 0:",
        "        signal.alarm(60)",
        "        os._exit(not (is_sound() and answer(session) == answer(opened()) == 600))",
        "    assert os.waitpid(child, 0)[1] == 0",
        "    resumed.put(None)",
    )
    assert moments > 10
