import importlib.util
import json

import numpy as np
import pytest

import opdock
from opdock._tools.cli import main
from support import model

pytestmark = pytest.mark.skipif(importlib.util.find_spec("llvmlite") is not None, reason="see `tox -e no-llvmlite`")


def test_the_default_providers_run_quietly_on_cpu_numpy(caplog):
    session = opdock.InferenceSession(model("g (float[2] x) => (float[2] y) { y = Relu(x) }"))
    assert session.run(None, {"x": np.array([-1, 2], np.float32)})[0].tolist() == [0, 2]
    assert session.get_providers() == ["cpu-numpy"]
    assert not caplog.messages


def test_cpu_jit_says_what_it_lacks(capsys):
    main(["providers", "--json"])
    reasons = {row["name"]: row["reason"] for row in json.loads(capsys.readouterr().out)}
    assert "llvmlite" in reasons["cpu-jit"]
