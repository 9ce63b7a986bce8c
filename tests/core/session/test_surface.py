"""onnxruntime's names and descriptions, checked against the installed package."""

import inspect
import pickle
from importlib.metadata import version

import numpy as np
import onnx
import pytest

import opdock
from support import model, python

NEGATE = "negate (float[N] x) => (float[N] y) { y = Neg(x) }"

# What belongs to onnxruntime's own providers, its training build and its sparse tensors. The docs list these.
ABSENT = {
    "InferenceSession": {
        "get_input_epdevices",
        "get_input_memory_infos",
        "get_output_memory_infos",
        "get_provider_graph_assignment_info",
        "get_tuning_results",
        "release_captured_graph",
        "run_with_ortvaluevector",
        "set_ep_dynamic_options",
        "set_tuning_results",
    },
    "IOBinding": {"get_outputs_as_ortvaluevector"},
    "OrtValue": {"as_sparse_tensor", "ort_value_from_sparse_tensor"},
}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_importing_opdock_imports_nothing_heavy():
    code = "import sys, opdock; opdock.install_as_onnxruntime(); assert not {'numpy', 'onnx'} & set(sys.modules)"
    python("-c", code)


def test_every_listed_name_exists_and_type_checkers_see_it():
    source = inspect.getsource(opdock)
    for name in opdock.__all__:
        assert getattr(opdock, name) is not None
        assert f"import {name} as {name}\n" in source
    assert not hasattr(opdock, "Missing")
    assert opdock.__version__ == version("opdock")


@pytest.mark.parametrize("name", ["InferenceSession", "SessionOptions", "RunOptions", "OrtValue", "IOBinding"])
def test_a_class_has_onnxruntimes_members(peer, name):
    assert public(getattr(peer, name)) - public(getattr(opdock, name)) <= ABSENT.get(name, set())


@pytest.mark.parametrize("name", ["InferenceSession", "OrtValue", "IOBinding"])
def test_methods_take_onnxruntimes_keywords(peer, name):
    for member in public(getattr(peer, name)) - ABSENT[name]:
        theirs, ours = (inspect.signature(getattr(getattr(runtime, name), member)) for runtime in (peer, opdock))
        keywords = {key for key, item in theirs.parameters.items() if item.kind is item.POSITIONAL_OR_KEYWORD}
        assert keywords <= set(ours.parameters), member


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_onnxruntimes_defaults_and_refuse_a_misspelt_field(peer, name):
    theirs, ours = getattr(peer, name)(), getattr(opdock, name)()
    for field in public(theirs):
        default = getattr(theirs, field)
        if not callable(default):
            assert getattr(ours, field) == getattr(default, "value", default), field
            setattr(ours, field, getattr(ours, field))
    with pytest.raises(AttributeError):
        ours.log_severity = 1


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enums_have_onnxruntimes_members(peer, name):
    assert getattr(opdock, name).__members__ == {key: int(at) for key, at in getattr(peer, name).__members__.items()}


def test_onnxruntimes_exceptions_exist_under_one_base(peer):
    native = vars(peer.capi.onnxruntime_pybind11_state)
    names = [name for name, item in native.items() if isinstance(item, type) and issubclass(item, Exception)]
    assert "InvalidArgument" in names
    for name in names:
        error = pickle.loads(pickle.dumps(getattr(opdock.errors, name)("why")))
        assert isinstance(error, opdock.errors.OpdockError)
        assert str(error) == "why"


def test_inputs_outputs_and_metadata_read_as_in_onnxruntime(peer):
    proto = model(
        """described (float[N,?,3] x, int64 count, string[2] text, bfloat16[1] brain, seq(double[2]) list,
                      map(int64,float) table, optional(bool[2]) maybe, float[3] bias)
            => (float[] bare, float[N,T,C] named, seq(double[2]) same) {
            bare = Add(x, bias)
            named = Relu(x)
            same = Identity(list)
        }""",
        constants={"bias": np.ones(3, np.float32)},
    )
    proto.producer_name, proto.domain, proto.doc_string, proto.graph.doc_string = "maker", "org.x", "model", "graph"
    onnx.helper.set_model_props(proto, {"labels": "cat,dög"})
    theirs, ours = (runtime.InferenceSession(proto.SerializeToString()) for runtime in (peer, opdock))
    for getter in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert list(map(repr, getattr(ours, getter)())) == list(map(str, getattr(theirs, getter)()))
    for field in public(theirs.get_modelmeta()):
        assert getattr(ours.get_modelmeta(), field) == getattr(theirs.get_modelmeta(), field)


def test_a_session_takes_onnxruntimes_keywords_and_remembers_its_path(tmp_path):
    path, options = tmp_path / "negate.onnx", opdock.SessionOptions()
    onnx.save(model(NEGATE), path)
    session = opdock.InferenceSession(path_or_bytes=path, sess_options=options, disabled_optimizers=["Anything"])
    assert session.run(output_names=["y"], input_feed={"x": [1]}, run_options=opdock.RunOptions())[0] == -1
    assert session.run([], {"x": [2]})[0] == -2
    assert session._model_path == str(path)
    assert session.get_session_options() is options
    assert opdock.InferenceSession(path.read_bytes())._model_path is None


class Counting(opdock.InferenceSession):
    def __init__(self, source, label):
        super().__init__(source, providers=["CPUExecutionProvider"])
        self.label, self.runs = label, 0

    def run(self, names, feeds):
        self.runs += 1
        return super().run(names, feeds)


def test_a_subclass_adds_state_and_overrides_run():
    session = Counting(model(NEGATE), "mine")
    assert session.run(None, {"x": [1]})[0] == -1
    assert (session.label, session.runs) == ("mine", 1)


def test_onnxruntimes_provider_names_and_options_are_accepted(caplog):
    providers = ["CUDAExecutionProvider", ("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    session = opdock.InferenceSession(model(NEGATE), providers=providers)
    assert session.get_providers() == opdock.InferenceSession(model(NEGATE)).get_providers()
    assert session.get_provider_options() == {name: {} for name in session.get_providers()}
    assert ["CUDAExecutionProvider" in message for message in caplog.messages] == [True]
    assert set(opdock.get_available_providers()) <= set(opdock.get_all_providers())


def test_set_providers_replans_and_a_failure_changes_nothing():
    session = opdock.InferenceSession(model(NEGATE))
    session.set_providers(["cpu-numpy"], [{"note": "1"}])
    with pytest.raises(opdock.errors.InvalidArgument, match="Did you mean 'cpu-numpy'"):
        session.set_providers(["cpu-nmupy"])
    assert session.get_provider_options() == {"cpu-numpy": {"note": "1"}}
    assert [row.provider for row in session.placement()] == ["cpu-numpy"]
    assert session.run(None, {"x": [1]})[0] == -1


def test_the_process_wide_functions_answer():
    assert opdock.get_device() == "CPU"
    assert opdock.disable_telemetry_events() is None
