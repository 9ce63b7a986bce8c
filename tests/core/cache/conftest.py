import gc

import numpy as np
import onnx
import pytest

import opdock
from opdock._session import thrift
from opdock._session.loader import Loader
from support import count_calls, finish_saves
from support.cached_models import X, network


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(thrift, "_plans_made", -1000)
    return tmp_path / "cache"


@pytest.fixture
def path(tmp_path):
    onnx.save(network(1), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.fixture
def start(monkeypatch):
    """Does what a new process would. It gives the first element of the result, and whether the model had to be read."""
    loads = count_calls(monkeypatch, Loader, "load")

    def run(model, *arguments, **named):
        loads.clear()
        result = np.ravel(opdock.InferenceSession(model, *arguments, **named).run(None, {"x": X})[0])[0].item()
        is_cold = bool(loads)
        loads.clear()
        finish_saves()
        gc.collect(0)
        return result, "cold" if is_cold else "warm"

    return run
