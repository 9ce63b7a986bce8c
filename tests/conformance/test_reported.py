"""Small models of the kinds that other runtimes got wrong. The expected values follow the standard."""

import json
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import opdock
import support

CASES = sorted((Path(__file__).parents[1] / "data/reported").glob("*.json"))


def arrays(tensors):
    """JSON has no infinities, so they are written as text."""
    return {
        name: np.array([float(v) if isinstance(v, str) else v for v in t["data"]], t["dtype"]).reshape(t["shape"])
        for name, t in tensors.items()
    }


@pytest.mark.parametrize("providers", [None, ["cpu-numpy"]], ids=["default", "cpu-numpy"])
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_gives_the_right_values_on_every_run(path, providers):
    case = json.loads(path.read_text())
    session = opdock.InferenceSession(onnx.parser.parse_model(case["model"]), providers=providers)
    wanted = arrays(case["outputs"])
    for _ in range(3):  # a later run may replay what an earlier one recorded
        got = session.run(list(wanted), arrays(case["inputs"]))
        support.assert_same(got, list(wanted.values()), case["rtol"], case["atol"])
