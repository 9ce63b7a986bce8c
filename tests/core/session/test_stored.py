"""What users have stored opens in every later release. A folder in stored/ is named for the release that wrote it."""

import copy
import dataclasses
import io
import json
import pickle
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opdock
from opdock import ExecutionMode, GraphOptimizationLevel, InferenceSession, SessionOptions, diagnostics
from opdock.errors import InvalidArgument
from support import assert_same, model, python

STORED = Path(__file__).with_name("stored")
AFFINE = model(
    "affine (float[N,2] x) => (float[N,2] y) { product = MatMul(x, w)  y = Add(product, b) }",
    constants={"w": np.float32([[1, 2], [3, 4]]), "b": np.float32([10, 20])},
)
X = {"x": [[1, 1]]}


def repickled(item):
    return pickle.loads(pickle.dumps(item))


def record_of(item):
    return item.__reduce__()[1][0]


each_duplicate = pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, repickled])


@pytest.fixture(params=["0.1.0", "0.1.0, then this release"])
def stored(request):
    def load(name):
        item = pickle.loads((STORED / "0.1.0" / f"{name}.pickle").read_bytes())
        return item if request.param == "0.1.0" else repickled(item)

    return load


def check_options(options):
    assert (options.intra_op_num_threads, options.logid) == (1, "affine")
    assert options.graph_optimization_level is GraphOptimizationLevel.ORT_ENABLE_BASIC
    assert options.execution_mode is ExecutionMode.ORT_PARALLEL
    assert options.get_session_config_entry("any.key") == "1"
    record = record_of(options)
    assert (record["sizes_by_name"], record["sizes_by_denotation"]) == ({"N": 1}, {"data_channel": 3})
    assert record["initializers"]["b"]["data"] == np.float32([100, 200]).tobytes()
    assert options.has_providers()


def test_a_stored_session_has_its_external_data_and_added_attributes(stored):
    session = stored("session_from_path")
    assert [each.tolist() for each in session.run(["y", "product"], X)] == [[[14, 26]], [[4, 6]]]
    assert (session.labels, session._model_path) == (["cat", "dog"], "/models/affine.onnx")
    assert session.get_modelmeta().custom_metadata_map == {"labels": "cat,dog"}


def test_a_stored_session_has_its_providers(stored):
    session = stored("session_from_bytes")
    assert session.run(None, X)[0].tolist() == [[14, 26]]
    assert session.get_provider_options() == {"cpu-numpy": {"note": "2"}}
    assert InferenceSession(session._model_bytes).run(None, X)[0].tolist() == [[14, 26]]


def test_a_stored_session_has_its_options_even_one_that_names_nothing(stored):
    session = stored("session_with_options")
    assert session.run(None, X)[0].tolist() == [[104, 206]]
    assert (session.get_inputs()[0].shape, session.get_provider_options()) == ([1, 2], {"cpu-numpy": {"note": "1"}})
    assert not record_of(session)["fallback"]
    check_options(session.get_session_options())


def test_stored_options_open_whole(stored):
    check_options(options := stored("options"))
    assert record_of(options)["files"] == {"affine.data": np.float32([1, 2, 3, 4, 10, 20]).tobytes()}


def test_a_stored_kernel_list_is_still_covered():
    shown = python("-m", "opdock", "kernels", "--check", STORED / "0.1.0/kernels.json")
    assert shown.stdout == "All 2 saved definitions are covered.\n"


def test_a_program_that_reads_a_stored_report_finds_each_field_in_a_new_one():
    def check(old, new):
        assert type(old) is type(new)
        if isinstance(old, dict):
            for key, value in old.items():
                check(value, new[key])
        elif isinstance(old, list) and old:
            check(old[0], new[0])

    old = json.loads((STORED / "0.1.0/explain.json").read_text())
    new = json.loads(json.dumps(dataclasses.asdict(diagnostics.explain(AFFINE))))
    assert old["format_version"] == new["format_version"]
    check(old, new)


def test_a_pickle_names_one_public_function_and_is_otherwise_plain_data():
    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert (module, name) == ("opdock", "restore")
            return opdock.restore

    options = SessionOptions(graph_optimization_level=GraphOptimizationLevel.ORT_DISABLE_ALL)
    options.add_initializer("b", np.float32([1, 2]))
    session, _ = Unpickler(io.BytesIO(pickle.dumps([InferenceSession(AFFINE, options), options]))).load()
    assert session.run(None, X)[0].tolist() == [[5, 8]]


@pytest.mark.parametrize("make", [SessionOptions, lambda: InferenceSession(AFFINE)], ids=["options", "session"])
def test_a_newer_format_is_refused_by_name(make):
    record = record_of(make())
    with pytest.raises(InvalidArgument, match="format 99, from a newer opdock"):
        opdock.restore({**record, "format_version": 99})


def test_a_setting_that_a_record_lacks_or_adds_does_no_harm():
    record = record_of(SessionOptions())
    options = opdock.restore({**record, "settings": {"logid": "old", "added_later": 1}})
    assert (options.logid, options.enable_mem_reuse) == ("old", True)


@pytest.mark.parametrize("array", [np.array([["a", "é"]], object), np.ones(3, ml_dtypes.int4), np.array(2, np.uint8)])
def test_an_initializer_of_any_type_is_pickled(array):
    options = SessionOptions()
    options.add_initializer("w", array)
    blank = np.full_like(array, "" if array.dtype.hasobject else 0)
    proto = model("g () => (y) { y = Identity(w) }", constants={"w": blank})
    assert_same(InferenceSession(proto, repickled(options)).run(None, {}), [array])


class NotedOptions(SessionOptions):
    def __init__(self, note):
        super().__init__(logid="mine")
        self.note = note


class Locked(InferenceSession):
    def __init__(self, label):
        super().__init__(AFFINE, NotedOptions(label))
        self.label, self.lock, self.itself = label, threading.Lock(), self

    def __getstate__(self):
        return {**super().__getstate__(), "lock": None}

    def __setstate__(self, state):
        super().__setstate__(state)
        self.lock = threading.Lock()


@each_duplicate
def test_subclasses_keep_their_class_and_their_own_state(duplicate):
    original = Locked(["cat"])
    twin = duplicate(original)
    options = twin.get_session_options()
    assert (type(twin), twin.label, twin.run(None, X)[0].tolist()) == (Locked, ["cat"], [[14, 26]])
    assert twin.lock not in (None, original.lock)
    assert twin.itself is (original if duplicate is copy.copy else twin)
    assert (type(options), options.note, options.logid) == (NotedOptions, ["cat"], "mine")


@each_duplicate
def test_a_copy_of_options_is_independent(duplicate):
    original = SessionOptions()
    duplicate(original).add_provider("cpu-numpy", {})
    assert not original.has_providers()
