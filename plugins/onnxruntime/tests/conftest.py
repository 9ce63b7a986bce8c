"""These tests need the stand-in installed, and the real package absent: `tox -e stand-in`."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["OPDOCK_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def python():
    def run(code, *arguments, **environment):
        command = [sys.executable, "-c", code, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})

    return run


@pytest.fixture
def recognizer(tmp_path):
    """A model with the inputs and outputs of a face recogniser. Each output is its image's sum."""
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[N,3,112,112] x) => (float[N,512] y) {
            patches = Conv<strides = [56, 56]>(x, w)
            mean = GlobalAveragePool(patches)
            same = Identity(mean)
            y = Flatten(same)
        }""")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.full((512, 3, 56, 56), 4, np.float32), "w"))
    onnx.save(proto, path := tmp_path / "recognizer.onnx")
    return str(path)
