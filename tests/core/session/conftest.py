"""Fixtures for the tests of the public API."""

import os
import sys
import textwrap
from pathlib import Path

import pytest

import opdock
import support

HANG_TIMEOUT = 120

_PRELUDE = """
import numpy as np, onnx, opdock, support

def memory(field):
    "Bytes of this process's memory: VmRSS now, or VmHWM at the peak."
    return 1024 * int(open("/proc/self/status").read().split(field + ":")[1].split()[0])

def cap_memory(spare):
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (memory("VmSize") + spare,) * 2)
"""


@pytest.fixture(params=["cpu-numpy", "cpu-jit"])
def provider(request):
    """Each built-in provider's name."""
    if request.param not in opdock.get_available_providers():
        pytest.skip(f"{request.param} does not work here")
    return request.param


@pytest.fixture
def session_of(provider):
    """Opens a model, or the text of a graph, on each built-in provider."""

    def open_session(model, options=None, **arguments):
        model = support.model(model, **arguments) if isinstance(model, str) else model
        return opdock.InferenceSession(model, options, [provider])

    return open_session


@pytest.fixture
def isolated(tmp_path):
    """Runs code in a process of its own, where a crash, a hang or an exhausted memory fails only the test."""
    if sys.platform != "linux":
        pytest.skip("memory is measured and capped in Linux's way")

    def run(code, *arguments):
        script = tmp_path / "isolated.py"
        script.write_text(_PRELUDE + textwrap.dedent(code))
        folders = filter(None, (str(Path(support.__file__).parents[1]), os.environ.get("PYTHONPATH")))
        environment = {"PYTHONPATH": os.pathsep.join(folders), "OPENBLAS_NUM_THREADS": "1"}
        return support.python(script, *arguments, timeout=HANG_TIMEOUT, **environment).stdout

    return run
