"""The settings that have an effect."""

import json
import logging
from pathlib import Path

import numpy as np
import onnx
import pytest

import opdock
from opdock import GraphOptimizationLevel, InferenceSession, SessionOptions
from opdock.errors import InvalidArgument, ModelLoadCanceled, NotImplemented
from support import assert_same, model, run_peer

GELU = model(
    """gelu (float[N,4] x) => (float[N,4] y) <float two = {2}, float one = {1}, float half = {0.5}> {
        root = Sqrt(two)
        scaled = Div(x, root)
        bent = Erf(scaled)
        shifted = Add(bent, one)
        gated = Mul(x, shifted)
        y = Mul(gated, half)
    }""",
    opset=14,
)
SCALE = model("scale (float[N] x) => (float[N] y) { y = Mul(x, w) }", constants={"w": np.float32([2])})
X = np.linspace(-2, 2, 8, dtype=np.float32).reshape(2, 4)


@pytest.mark.parametrize(
    ("level", "folded", "raised"),
    [
        (GraphOptimizationLevel.ORT_DISABLE_ALL, False, False),
        (GraphOptimizationLevel.ORT_ENABLE_BASIC, True, False),
        (GraphOptimizationLevel.ORT_ENABLE_EXTENDED, True, True),
        (GraphOptimizationLevel.ORT_ENABLE_ALL, True, True),
    ],
)
def test_optimisation_levels_switch_passes_off(level, folded, raised):
    session = InferenceSession(GELU, SessionOptions(graph_optimization_level=level), ["cpu-numpy"])
    operators = [row.op_type for row in session.placement()]
    assert ("Sqrt" not in operators, "Gelu" in operators) == (folded, raised)
    assert_same(session.run(None, {"x": X}), run_peer(GELU, {"x": X}))


@pytest.mark.parametrize("data_file", [None, "weights.bin"])
def test_the_optimised_model_is_simpler_and_valid_at_its_own_opset(tmp_path, peer, data_file):
    options = SessionOptions(optimized_model_filepath=str(tmp_path / "simple.onnx"))
    if data_file:
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", data_file)
        options.add_session_config_entry("session.optimized_model_external_initializers_min_size_in_bytes", "0")
    InferenceSession(GELU, options)
    assert {path.name for path in tmp_path.iterdir()} == {"simple.onnx", data_file} - {None}
    saved = onnx.load(options.optimized_model_filepath)
    onnx.checker.check_model(saved, full_check=True)
    assert [node.op_type for node in saved.graph.node] == ["Div", "Erf", "Add", "Mul", "Mul"]
    assert_same(run_peer(saved, {"x": X}), run_peer(GELU, {"x": X}))


@pytest.mark.parametrize(("way", "key"), [("name", "batch"), ("denotation", "DATA_BATCH")])
def test_a_free_dimension_override_fixes_the_input_and_what_follows_from_it(way, key):
    proto = model("sized (float[batch,2] x) => (int64[2] y) { y = Shape(x) }")
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options = SessionOptions()
    getattr(options, f"add_free_dimension_override_by_{way}")(key, 3)
    session = InferenceSession(proto, options)
    assert (session.get_inputs()[0].shape, session.placement()) == ([3, 2], [])
    assert session.run(None, {"x": np.zeros((3, 2), np.float32)})[0].tolist() == [3, 2]
    with pytest.raises(InvalidArgument, match="Axis 0 must have size 3, not 1"):
        session.run(None, {"x": [[0, 0]]})


@pytest.mark.parametrize(("options", "scope"), [(SessionOptions(), "session"), (opdock.RunOptions(), "run")])
def test_config_entries_are_kept(options, scope):
    getattr(options, f"add_{scope}_config_entry")("any.key", "1")
    assert getattr(options, f"get_{scope}_config_entry")("any.key") == "1"
    with pytest.raises(RuntimeError, match="other"):
        getattr(options, f"get_{scope}_config_entry")("other")


def test_an_initializer_from_the_options_replaces_the_models():
    options = SessionOptions()
    options.add_initializer("w", opdock.OrtValue.ortvalue_from_numpy(np.float32([5])))
    assert InferenceSession(SCALE, options).run(None, {"x": [1]})[0] == 5
    options.add_external_initializers(["w"], [np.float32([5, 6])])
    with pytest.raises(InvalidArgument, match=r"float32\[2\] for the initializer 'w', which is float32\[1\]"):
        InferenceSession(SCALE, options)


def test_later_changes_to_the_options_do_not_reach_the_session():
    options = SessionOptions()
    session = InferenceSession(SCALE, options)
    options.add_initializer("w", np.float32([5]))
    assert session.run(["w"], {})[0] == 2


def test_providers_can_come_from_the_options():
    options = SessionOptions()
    options.add_provider("cpu-numpy", {"note": "1"})
    assert options.has_providers()
    assert InferenceSession(SCALE, options).get_provider_options() == {"cpu-numpy": {"note": "1"}}


def test_loading_can_be_cancelled():
    options = SessionOptions()
    options.set_load_cancellation_flag(True)
    with pytest.raises(ModelLoadCanceled):
        InferenceSession(SCALE, options)


def test_a_native_operator_library_is_refused_with_the_alternative():
    with pytest.raises(NotImplemented, match="plugin"):
        SessionOptions().register_custom_ops_library("libortextensions.so")


def test_profiling_writes_an_event_for_each_launch(tmp_path, session_of, provider):
    options = SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    session = session_of(SCALE, options)
    assert session.run(None, {"x": [1, 2]})[0].tolist() == [2, 4]
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [event["name"] for event in events] == ["session_initialization", "Mul_0_kernel_time", "model_run"]
    assert events[1]["args"].items() >= {"provider": provider, "output_type_shape": [{"float": [2]}]}.items()
    assert session.get_profiling_start_time_ns() > 0
    assert session.end_profiling() == ""


def test_a_sessions_severity_overrides_the_default_only_while_it_loads(caplog):
    def logged(severity):
        caplog.clear()
        InferenceSession(SCALE, SessionOptions(log_severity_level=severity), ["CUDAExecutionProvider", "cpu-numpy"])
        return {record.levelname for record in caplog.records}

    try:
        assert [logged(1), logged(3), logged(-1)] == [{"INFO", "WARNING"}, set(), {"WARNING"}]
        opdock.set_default_logger_severity(3)
        assert [logged(2), logged(-1)] == [{"WARNING"}, set()]
    finally:
        logging.getLogger("opdock").setLevel(logging.NOTSET)
    with pytest.raises(InvalidArgument, match="severity"):
        opdock.set_default_logger_severity(5)
