"""Oclgrind reports the races and stray accesses that a CPU device hides and a GPU punishes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

RACE = """if True:
    import pyopencl as cl
    queue = cl.CommandQueue(cl.create_some_context(False))
    program = cl.Program(queue.context, "kernel void race(global int *y) { *y = get_global_id(0); }").build()
    program.race(queue, (2,), None, cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4)).wait()
"""


def reports(folder, *arguments):
    if not shutil.which("oclgrind") and not os.environ.get("CI"):
        pytest.skip("oclgrind is not installed")
    log = folder / "oclgrind.log"
    command = ["oclgrind", "--data-races", "--check-api", "--log", log, sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OPDOCK_CACHE_DIR": str(folder)})
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    return log.read_text()[:6000]


@pytest.mark.parametrize("selection", ["TestSweep", "not TestSweep"])
def test_oclgrind_reports_nothing(selection, tmp_path):
    cases = Path(__file__).with_name("under_oclgrind.py")
    assert reports(tmp_path, "-m", "pytest", "-q", "-p", "no:cacheprovider", cases, "-k", selection) == ""


def test_oclgrind_would_report_a_race(tmp_path):
    assert "data race" in reports(tmp_path, "-c", RACE)
