"""Libraries that require onnxruntime, installed with their requirements and run unchanged."""

import json
import pickle
from importlib.metadata import requires, version

import numpy as np
import pytest

IMAGE = np.ones((1, 3, 112, 112), np.float32)


def test_the_installer_took_the_stand_in_for_a_librarys_requirement():
    assert any(each.startswith("onnxruntime") for each in requires("magika"))
    assert version("onnxruntime").endswith("+opdock")


def test_magika_identifies_a_text():
    from magika import Magika

    text = json.dumps([{"city": f"town {number}", "people": 1000 * number} for number in range(30)], indent=2)
    assert Magika().identify_bytes(text.encode()).output.label == "json"


def test_insightface_loads_and_pickles_a_model(recognizer):
    from insightface.model_zoo import get_model

    net = get_model(recognizer)
    net.prepare(ctx_id=-1)
    white = np.full((112, 112, 3), 255, np.uint8)
    assert pickle.loads(pickle.dumps(net)).get_feat(white) == pytest.approx(IMAGE.size, rel=1e-3)


def test_polygraphy_finds_the_cpu_and_runs(recognizer):
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx

    with OnnxrtRunner(SessionFromOnnx(recognizer, providers=["cpu"])) as runner:
        assert runner.infer({"x": IMAGE})["y"] == pytest.approx(IMAGE.size)


def test_onnxslim_checks_what_it_has_simplified(recognizer):
    import onnxslim

    slim = onnxslim.slim(recognizer, model_check=True, model_check_inputs=["x:1,3,112,112"])
    assert [node.op_type for node in slim.graph.node] == ["Conv", "GlobalAveragePool", "Flatten"]
