import importlib.util
import os
import sys
from functools import partial

import pytest

from opdock._tools.diagnostics.sides import Side, take_turns
from opdock.diagnostics import bench
from support import model

NEGATE = model("g (float[n] x) => (float[n] y) { y = Neg(x) }")
STREAM = """
import os, numpy as np

def counting(log):
    "Feeds each output back, one further from 0, and notes it."
    y = np.float32([0])
    while True:
        (y,) = yield {"x": 1 - y}
        with open(log, "a") as file:
            print(os.getpid(), int(-y[0]), file=file)
"""


def side_of(stream, **environment):
    return Side("opdock", NEGATE.SerializeToString(), stream, 1, ["cpu-numpy"], environment)


def test_sides_take_turns_in_processes_of_their_own_and_carry_state_in_step(tmp_path, monkeypatch):
    (tmp_path / "counting_stream.py").write_text(STREAM)
    monkeypatch.syspath_prepend(tmp_path)
    stream = partial(importlib.import_module("counting_stream").counting, tmp_path / "log")
    folders = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    sides = first, second = [side_of(stream, PYTHONPATH=folders) for _ in range(2)]
    with first.started(), second.started():
        take_turns(sides, 3, 0.01, in_step=True)
    lengths = [2, *map(len, first.rounds)]  # starting takes two runs
    rows = [tuple(map(int, line.split())) for line in (tmp_path / "log").read_text().splitlines()]
    processes = list(dict(rows))
    assert len({*processes, os.getpid()}) == 3
    assert [pid for pid, _ in rows] == [pid for length in lengths for pid in processes for _ in range(length)]
    for process in processes:
        assert [count for pid, count in rows if pid == process] == list(range(1, sum(lengths) + 1))
        with pytest.raises(ChildProcessError):
            os.waitpid(process, 0)


def test_each_side_gets_ten_runs_or_more_and_a_ratio_to_the_first():
    result = bench(NEGATE, provider_lists=[["cpu-numpy"]] * 2, sizes={"n": 3}, seconds=0, onnxruntime=False)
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
    with (side := side_of(partial(sys.exit, 3))).started():
        assert side.call("peak_bytes") is None
    assert side.error == "Its process ended with status 3."
