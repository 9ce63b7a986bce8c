"""Calls that onnxruntime accepts, though its documentation may not say so."""

import numpy as np
import onnx
import pytest

import opdock
from support import model

X = np.float32([1, 2])


def test_the_folder_entry_overrides_the_folder_of_a_path(tmp_path):
    for weight in (1, 2):
        (folder := tmp_path / str(weight)).mkdir()
        proto = model("g (float[2] x) => (float[2] y) { y = Mul(x, w) }", constants={"w": np.float32([weight] * 2)})
        onnx.save(proto, folder / "m.onnx", save_as_external_data=True, size_threshold=0, location="w.bin")
    options = opdock.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path / "2"))
    for given, weight in (None, 1), (options, 2), (None, 1):
        assert opdock.InferenceSession(tmp_path / "1/m.onnx", given).run(None, {"x": X})[0] == pytest.approx(weight * X)
