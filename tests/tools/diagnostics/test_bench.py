import importlib.util

import pytest

from opdock._tools.diagnostics.bench import _Side
from opdock.diagnostics import bench
from support import model

NEGATE = model("g (float[n] x) => (float[n] y) { y = Neg(x) }")


def test_sides_take_turns_in_processes_of_their_own(monkeypatch):
    turns, call = [], _Side.call
    monkeypatch.setattr(_Side, "call", lambda side, *request: turns.append(side._process) or call(side, *request))
    result = bench(NEGATE, provider_lists=[["cpu-numpy"]] * 2, sizes={"n": 3}, seconds=0, onnxruntime=False)
    first, second = dict.fromkeys(turns)
    assert turns[4:] == [first, second] * 11
    assert None not in (first.poll(), second.poll())
    assert (result.inputs, result.sides[0].ratio) == ({"x": "float32[3]"}, 1)
    for side in result.sides:
        assert (side.providers, side.runs, side.error) == (("cpu-numpy",), 10, None)
        assert list(side.latency_seconds.values()) == sorted(side.latency_seconds.values())


@pytest.mark.skipif(not importlib.util.find_spec("onnxruntime"), reason="onnxruntime is not installed")
def test_a_side_that_cannot_run_the_model_gets_its_error_and_the_others_their_times():
    proto = model("g (bfloat16[2] x) => (bfloat16[2] y) { y = Sin(x) }", opset=22)
    ours, peer = bench(proto, provider_lists=[["cpu-numpy"]], seconds=0).sides
    assert (ours.runs, peer.runtime, peer.runs, peer.latency_seconds) == (10, "onnxruntime", 0, None)
    assert "ONNXRuntimeError" in peer.error


def test_a_process_that_dies_is_an_error_of_its_side():
    with _Side("opdock", [], []) as side:
        side._process.kill()
        side._process.wait()
        assert side.call("burst", 1, 0) is None
    assert "ended with status" in side.error
