"""Calls that onnxruntime accepts, though its documentation may not say so."""

import ctypes
import gc
import json
import queue

import ml_dtypes
import numpy as np
import onnx
import pytest

import opdock
from support import model, python, run, run_peer

X = np.float32([1, 2])
NEGATE = model("g (float[2] x) => (float[2] y) { y = Neg(x) }")
INT4 = onnx.TensorProto.INT4
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def test_the_folder_entry_overrides_the_folder_of_a_path(tmp_path):
    for weight in (1, 2):
        (folder := tmp_path / str(weight)).mkdir()
        proto = model("g (float[2] x) => (float[2] y) { y = Mul(x, w) }", constants={"w": np.float32([weight] * 2)})
        onnx.save(proto, folder / "m.onnx", save_as_external_data=True, size_threshold=0, location="w.bin")
    options = opdock.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path / "2"))
    for given, weight in (None, 1), (options, 2), (None, 1):
        assert opdock.InferenceSession(tmp_path / "1/m.onnx", given).run(None, {"x": X})[0] == pytest.approx(weight * X)


@pytest.mark.parametrize("name", ["token_type_ids", "w"], ids=["unknown", "with a default"])
def test_a_feed_of_none_is_not_given(name):
    proto = model("g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 1}> { y = Add(x, w) }")
    session, feeds, answers = opdock.InferenceSession(proto), {"x": X, name: None}, queue.Queue()
    session.run_async(None, feeds, lambda outputs, *_: answers.put(outputs), None)
    for (y,) in session.run(None, feeds), session.run_with_ort_values(None, feeds), answers.get(timeout=60):
        assert np.asarray(y).tolist() == [2, 3]
    with pytest.raises(opdock.errors.InvalidArgument, match="'x' is None"):
        session.run(None, {"x": None})


@pytest.mark.parametrize("names", ["", (), False, [b"y"], {"y"}, np.array(["y"])])
def test_output_names_may_be_empty_or_any_collection(names):
    assert opdock.InferenceSession(NEGATE, []).run(names, {b"x": X})[0].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("providers", "options"),
    [
        (CPU, None),
        ([CPU], [{}, {}]),
        ([CUDA, CPU], [{}]),
        ([[CUDA, CPU]], None),
        ([(CPU, None)], None),
        ([CPU], {"a": 1}),
    ],
)
def test_a_malformed_list_of_onnxruntimes_providers_warns_unless_fallback_is_off(providers, options, caplog):
    session = opdock.InferenceSession(NEGATE, None, providers, options)
    assert session.get_providers() == opdock.InferenceSession(NEGATE).get_providers()
    assert "Falling back" in caplog.text
    for keywords in {"fallback": False}, {"enable_fallback": 0}:
        with pytest.raises(opdock.errors.InvalidArgument, match="provider"):
            opdock.InferenceSession(NEGATE, None, providers, options, **keywords)


def test_a_malformed_list_with_one_of_our_providers_is_an_error():
    with pytest.raises(opdock.errors.InvalidArgument, match="one dict for each"):
        opdock.InferenceSession(NEGATE, None, ["cpu-numpy", CPU], [{}])


@pytest.mark.parametrize("way", ["value", "address"])
def test_raw_memory_holds_two_4_bit_inputs_a_byte_and_is_read_at_each_run(peer, way):
    proto = model("g (int4[3,3] x) => (float[3,3] y) <float s = {1}> { y = DequantizeLinear(x, s) }")

    def results(runtime):
        session, memory = runtime.InferenceSession(proto.SerializeToString()), np.zeros((3, 3), np.uint8)
        binding = session.io_binding()
        if way == "value":
            binding.bind_ortvalue_input("x", runtime.OrtValue.ortvalue_from_numpy_with_onnx_type(memory, INT4))
        else:
            binding.bind_input("x", "cpu", 0, INT4, [3, 3], memory.ctypes.data)
        binding.bind_output("y")
        for step in 29, 53:
            memory.flat = np.arange(1, 10) * step % 256
            session.run_with_iobinding(binding)
            yield binding.copy_outputs_to_cpu()[0].tolist()

    assert list(results(opdock)) == list(results(peer))


def test_4_bit_outputs_are_packed_in_raw_memory():
    text = "g (float[3] x) => (int4[3] y) <float s = {1}> { y = QuantizeLinear<output_dtype = 22>(x, s) }"
    session, memory = opdock.InferenceSession(model(text)), np.full(3, 7, np.uint8)
    binding = session.io_binding()
    binding.bind_cpu_input("x", np.float32([1, 2, -1]))
    binding.bind_output("y", "cpu", 0, INT4, [3], memory.ctypes.data)
    session.run_with_iobinding(binding)
    assert memory.tolist() == [0x21, 0x0F, 7]
    assert binding.copy_outputs_to_cpu()[0].tolist() == [1, 2, -1]


def test_the_address_of_a_4_bit_value_is_that_of_its_packed_elements():
    value = opdock.OrtValue.ortvalue_from_numpy(np.array([1, 2, -1], ml_dtypes.int4))
    assert ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()) == b"\x21\x0f"
    ctypes.memset(value.data_ptr(), 0x43, 1)
    assert value.numpy().tolist() == [3, 4, -1]
    opdock.copy_tensors([opdock.OrtValue.ortvalue_from_numpy(np.array([5, 6, 7], ml_dtypes.int4))], [value])
    assert ctypes.string_at(value.data_ptr(), 2) == b"\x65\x07"


@pytest.mark.parametrize(("key", "labels"), [("string", '["b", "é", "B"]'), ("int64", "[5, -1, 5]")])
def test_zipmaps_keys_come_in_onnxruntimes_order(peer, key, labels):
    node = f"y = ai.onnx.ml.ZipMap<classlabels_{key}s = {labels}>(x)"
    proto = model(f"g (float[2,3] x) => (seq(map({key},float[])) y) {{ {node} }}", ai_onnx_ml=1)
    feeds = {"x": np.float32([[1, 2, 3], [4, 5, 6]])}
    assert repr(run(proto, feeds)) == repr(run_peer(proto, feeds))


def test_an_unversioned_dlpack_capsule_can_be_an_outputs_buffer():
    session, y = opdock.InferenceSession(NEGATE), np.zeros(2, np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", opdock.OrtValue.from_dlpack(y.__dlpack__()))
    session.run_with_iobinding(binding)
    assert y.tolist() == [-1, -2]


@pytest.mark.parametrize("is_ended", [False, True])
def test_a_profile_is_written_once_whether_or_not_it_is_ended(tmp_path, is_ended):
    options = opdock.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    session = opdock.InferenceSession(NEGATE, options)
    session.run(None, {"x": X})
    if is_ended:
        (tmp_path / session.end_profiling()).rename(tmp_path / "moved.json")
    del session
    gc.collect()
    (trace,) = tmp_path.iterdir()
    assert "model_run" in [event["name"] for event in json.loads(trace.read_text())]


def test_run_async_works_after_the_main_script_has_returned(tmp_path):
    onnx.save(NEGATE, tmp_path / "m.onnx")
    script = """if True:
        import threading, opdock
        session = opdock.InferenceSession("m.onnx", providers=["cpu-numpy"])
        def serve():
            threading.main_thread().join()
            session.run_async(None, {"x": [1, 2]}, lambda outputs, *_: print(outputs[0]), None)
        threading.Thread(target=serve).start()
    """
    assert python("-c", script, cwd=tmp_path, timeout=120).stdout == "[-1. -2.]\n"


def test_the_private_attributes_that_libraries_read_follow_the_session_and_can_be_assigned():
    session = opdock.InferenceSession(NEGATE.SerializeToString())
    session.set_providers(["cpu-numpy"])
    assert (session._providers, session._provider_options) == (["cpu-numpy"], {"cpu-numpy": {}})
    assert (session._inputs_meta, session._outputs_meta) == (session.get_inputs(), session.get_outputs())
    assert session._model_bytes == NEGATE.SerializeToString()
    session._model_bytes = None
    assert session._sess.run(None, {"x": X})[0].tolist() == [-1, -2]


def test_devices_have_onnxruntimes_numbers(peer):
    for name in "cpu", "cuda", "dml", "cann", "npu":
        ours, theirs = opdock.OrtDevice.make(name, 1), peer.OrtDevice.make(name, 1)
        for member in "device_id", "device_type", "device_vendor_id", "device_mem_type":
            assert getattr(ours, member)() == getattr(theirs, member)()
