"""A call takes its arguments when it is made, and refuses a wrong one by name."""

import queue
import threading
from pathlib import Path

import numpy as np
import pytest

import opdock
from opdock import InferenceSession, OrtValue, SessionOptions, backend
from opdock.errors import InvalidArgument, NotImplemented, OpdockError, ProviderUnavailable
from support import model
from support.fake_providers import claiming, install, plugin

PAIR = model("g (float[N] x) => (y, z) { t = Add(x, w)  y = Abs(t)  z = Neg(t) }", constants={"w": np.float32([0])})
X = np.float32([1])


def listed(outputs):
    return [each.item() for each in outputs]


@pytest.mark.parametrize("names", [lambda: (name for name in "z"), lambda: map(str, "z"), lambda: np.array(["z"])])
def test_output_names_may_come_from_any_iterable(session_of, names):
    session = session_of(PAIR)
    for _ in range(2):  # the second finds its plan at once
        assert listed(session.run(names(), {"x": X})) == [-1]
    assert listed(session.steps({"x": X}, names()).outputs) == [-1]
    assert listed(each.numpy() for each in session.run_with_ort_values(names(), {"x": X})) == [-1]


def test_providers_from_a_generator_are_remembered_as_they_were():
    settings = {"note": "1"}
    session = InferenceSession(PAIR, providers=(each for each in [("cpu-numpy", settings)]))
    settings["note"] = "2"
    assert session.__copy__().get_provider_options() == {"cpu-numpy": {"note": "1"}}


FORMS = {"array": lambda x: x, "list": None, "ortvalue": OrtValue.ortvalue_from_numpy, "memoryview": memoryview}


@pytest.mark.parametrize("form", FORMS)
def test_run_async_and_steps_do_not_see_later_changes(form):
    class Late(InferenceSession):
        def run(self, *arguments):
            changed.wait(60)
            return super().run(*arguments)

    session, changed, answers = Late(PAIR), threading.Event(), queue.Queue()
    x = [1.0] if form == "list" else X.copy()
    names, feeds = ["z"], {"x": x if form == "list" else FORMS[form](x)}
    session.run_async(names, feeds, lambda outputs, *_: answers.put(outputs), None)
    run = session.steps(feeds, names)
    x[0], names[0], feeds["x"] = 2, "y", None
    changed.set()
    assert listed(answers.get(timeout=60)) == listed(run.outputs) == [-1]


def test_the_arrays_of_a_sequence_are_copied_too():
    session = InferenceSession(model("g (seq(float[N]) xs) => (y) { y = ConcatFromSequence<axis = 0>(xs) }"))
    run = session.steps({"xs": [x := X.copy()]})
    x[0] = 2
    assert listed(run.outputs) == [1]


def test_a_stepped_run_keeps_the_binding_that_it_began_with():
    session = InferenceSession(PAIR)
    binding, first, second, row = session.io_binding(), np.zeros(1, np.float32), np.zeros(1, np.float32), [1.0]
    binding.bind_cpu_input("x", row)
    row[0] = 5
    binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(first))
    binding.bind_output("z")
    run = session.steps(binding)
    binding.bind_cpu_input("x", [2])
    binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(second))
    assert listed(run.outputs) == [1, -1]
    assert (listed([first, second]), listed(binding.copy_outputs_to_cpu())) == ([1, 0], [0, -1])


def test_run_async_gives_a_wrong_name_to_its_callback():
    calls = queue.Queue()
    InferenceSession(PAIR).run_async(None, {"xx": X}, lambda *call: calls.put(call), None)
    assert calls.get(timeout=60) == ([], None, "The model has no input 'xx'. Did you mean 'x'?")


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("add_initializer", ("ww", X), "no initializer 'ww'. Did you mean 'w'"),
        ("add_external_initializers", (["w", "t"], [X, X]), "no initializer 't'"),
        ("add_external_initializers_from_files_in_memory", (["w.bin"], [X], [4]), "no external data file 'w.bin'"),
    ],
)
def test_a_weight_under_a_name_that_the_model_lacks_is_refused(method, arguments, message):
    getattr(options := SessionOptions(), method)(*arguments)
    with pytest.raises(InvalidArgument, match=message):
        InferenceSession(PAIR, options)


def test_a_size_for_another_model_is_only_a_warning(caplog):
    options = SessionOptions()
    for name in ("N", "height"):
        options.add_free_dimension_override_by_name(name, 3)
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 1)
    assert InferenceSession(PAIR, options).get_inputs()[0].shape == [3]
    assert [message.split("'")[1] for message in caplog.messages] == ["height", "data_batch"]


def test_the_address_of_a_strided_value_has_its_elements_in_order():
    session, value = InferenceSession(PAIR), OrtValue.ortvalue_from_numpy(np.float32([1, 2, 3, 4])[::-2])
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, value.shape(), value.data_ptr())
    binding.bind_output("z", "cpu", 0, np.float32, value.shape(), value.data_ptr())
    session.run_with_iobinding(binding)
    assert value.numpy().tolist() == [-4, -2]


def test_a_negative_number_of_threads_means_the_default(session_of):
    square = np.ones((256, 256), np.float32)
    session = session_of("g (float[N,N] x) => (y) { y = MatMul(x, x) }", SessionOptions(intra_op_num_threads=-1))
    assert (session.run(None, {"x": square})[0] == 256).all()


def test_the_entry_that_disables_fallback_is_honoured(monkeypatch):
    install(monkeypatch, plugin({"part": claiming({"Add"}), "whole": claiming({"Add", "Abs", "Neg"})}))
    options = SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = InferenceSession(PAIR, options, ["whole"])
    with pytest.raises(NotImplemented, match="Abs"):
        session.set_providers(["part"])
    with pytest.raises(ProviderUnavailable, match="CUDA"):
        InferenceSession(PAIR, options, ["CUDAExecutionProvider"])
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "0")
    assert listed(InferenceSession(PAIR, options, ["part"]).run(None, {"x": X})) == [1, -1]


def test_a_profile_is_written_where_the_session_was_opened(tmp_path, monkeypatch):
    (tmp_path / "later").mkdir()
    monkeypatch.chdir(tmp_path)
    session = InferenceSession(PAIR, SessionOptions(enable_profiling=True))
    monkeypatch.chdir("later")
    assert Path(session.end_profiling()).parent == tmp_path


WRONG = [None, -1, 2**70, 1.5, "zz", "a\0", b"z", [], [None], [[1], [1, 2]], [("a", 1)], {1: 2}, object(), np.eye(2)]


def test_any_wrong_argument_raises_one_of_our_errors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session, options, memory = InferenceSession(PAIR, providers=["cpu-numpy"]), SessionOptions(), X.copy()
    binding, value, feeds = session.io_binding(), OrtValue.ortvalue_from_numpy(X.copy()), {"x": X}
    calls = [
        (InferenceSession, PAIR, None, ["cpu-numpy"], [{}]),
        (session.run, None, feeds, None),
        (lambda x: session.run(None, {"x": x}), X),
        (session.run_async, None, feeds, lambda *_: None, None, None),
        (session.run_with_iobinding, binding),
        (session.steps, feeds, None, None),
        (session.steps(feeds).advance, 1),
        (session.set_providers, ["cpu-numpy"], [{}]),
        (binding.bind_input, "x", "cpu", 0, np.float32, [1], memory.ctypes.data),
        (binding.bind_output, "y", "cpu", 0, np.float32, [1], memory.ctypes.data),
        (OrtValue.ortvalue_from_numpy, X, "cpu", 0),
        (OrtValue.ortvalue_from_numpy_with_onnx_type, X, 1),
        (OrtValue.ortvalue_from_shape_and_type, [1], 1),
        (OrtValue.from_dlpack, X),
        (value.update_inplace, X),
        (options.add_session_config_entry, "key", "value"),
        (options.add_free_dimension_override_by_denotation, "N", 1),
        (options.add_external_initializers, ["w"], [X]),
        (options.add_external_initializers_from_files_in_memory, ["w"], [X], [4]),
        (options.add_provider, "cpu-numpy", {}),
        (opdock.set_default_logger_severity, 2),
        (backend.run_node, PAIR.graph.node[-1], [X], "CPU"),
        *(
            (lambda setting, name=name: InferenceSession(PAIR, SessionOptions(**{name: setting}), ["cpu-numpy"]), 0)
            for name in ("intra_op_num_threads", "graph_optimization_level", "log_severity_level", "logid")
        ),
    ]
    for function, *arguments in calls:
        refusals = 0
        for position in range(len(arguments)):
            for wrong in WRONG:
                try:
                    function(*arguments[:position], wrong, *arguments[position + 1 :])
                except OpdockError:
                    refusals += 1
        assert refusals, function
