"""What only other processes show: their imports, their memory, and their writing at once."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import opdock
from support import finish_saves, model, python
from support.cached_models import files_of, network

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

RUN = """
import sys, numpy as np, opdock
session = opdock.InferenceSession(sys.argv[1])
side = session.get_inputs()[0].shape[1]
print(round(session.run(None, {"x": np.full((1, side), 1 / side, np.float32)})[0].flat[0].item(), 3), flush=True)
"""
IMPORTS = (
    "print(*(name for name in ('onnx', 'ml_dtypes', 'llvmlite.binding', 'opdock._simplify') if name in sys.modules))"
)


def spawn(script, path):
    return subprocess.Popen(
        [sys.executable, "-c", script, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def test_two_writers_at_once_and_then_a_start_that_imports_no_compiler(tmp_path, cache):
    text = "g (float[n,512] x) => (y) { p = MatMul(x, w)  at = NonZero(p)  f = Cast<to = 1>(at)  y = Add(f, p) }"
    onnx.save(model(text, constants={"w": np.full((512, 512), 3, np.float32)}), path := tmp_path / "m.onnx")
    assert [writer.communicate()[0] for writer in [spawn(RUN, path), spawn(RUN, path)]] == ["3.0\n"] * 2
    assert len(files_of(cache, ".plan")) == 1 and not files_of(cache, ".draft")
    result, *imported = python("-c", RUN + IMPORTS, path).stdout.split()
    is_linked_directly = sys.platform == "linux" and os.uname().machine == "x86_64"
    assert (result, imported) == ("3.0", [] if is_linked_directly else ["llvmlite.binding"])


@pytest.mark.skipif(os.name != "posix", reason="it needs SIGKILL")
def test_a_kill_in_mid_write(start, path, cache):
    dying = """
import os, signal
from opdock._cache import blobs
chunks = blobs._chunks
def half(blob):
    yield from list(chunks(blob))[:2]
    os.kill(os.getpid(), signal.SIGKILL)
blobs._chunks = half
"""
    assert python("-c", dying + RUN, path, check=False).returncode == -signal.SIGKILL
    assert files_of(cache, ".draft")
    assert [start(path), start(path)] == [(1, "cold"), (1, "warm")]


@linux_only
def test_eight_workers_hold_one_copy_and_outlive_its_pruning(path, cache):
    side = 3000
    onnx.save(network(1, side), path)
    python("-c", RUN, path)
    workers = [spawn(f"{RUN}input()\n{RUN.splitlines()[-1]}", path) for _ in range(8)]
    assert [worker.stdout.readline() for worker in workers] == ["1.0\n"] * 8
    mapped, anonymous = np.sum([proportional_bytes(worker.pid) for worker in workers], 0)
    subprocess.run([sys.executable, "-m", "opdock", "cache", "clear"], check=True, capture_output=True)
    assert [worker.communicate("\n")[0] for worker in workers] == ["1.0\n"] * 8
    assert mapped == pytest.approx(4 * side * side, rel=0.15)
    assert anonymous < 8 * 4 * side * side  # what the interpreters themselves take


def proportional_bytes(process):
    """Its share of the cache's pages, and its pages that are of no file."""
    mapped, anonymous, is_cache = 0, 0, False
    for line in Path(f"/proc/{process}/smaps").read_text().splitlines():
        name, size, *_ = line.split()
        is_cache = is_cache if name.endswith(":") else "models-1" in line
        mapped += int(size) * is_cache if name == "Pss:" else 0
        anonymous += int(size) if name == "Anonymous:" else 0
    return 1024 * mapped, 1024 * anonymous


@pytest.mark.parametrize("is_warm", [False, True])
def test_two_sessions_read_the_same_packed_weights_even_for_new_shapes_and_outputs(start, path, is_warm):
    pytest.importorskip("llvmlite")
    if is_warm:
        start(path)

    def packed(session, names, rows):
        session.run(names, {"x": np.ones((rows, 512), np.float32)})
        (partition,) = session._planner.plans[-1].account.partitions
        return [each.ctypes.data for each in partition.executable.save()["packs"].values()]

    one, two = opdock.InferenceSession(path), opdock.InferenceSession(path)
    assert packed(one, None, 1) == packed(two, None, 1) == packed(two, None, 200) != []
    assert packed(two, ["product"], 1) == []  # it packs none of its own
    finish_saves()
