"""OrtValue, IOBinding and `steps`, on the host and on a device that counts its traffic."""

import numpy as np
import onnx
import pytest

import opdock
from opdock import InferenceSession, OrtValue
from opdock.errors import Fail, InvalidArgument
from support import assert_same, model
from support.fake_providers import CountingDevice, claiming, install, plugin

CHAIN = "g (float[N] x) => (float[N] y) { a = Abs(x)\nb = Sqrt(a)\ny = Neg(b) }"
PAIR = "g (float[N] x) => (float[N] y, float total) { y = Neg(x)\ntotal = ReduceSum<keepdims=0>(x) }"


class Card(CountingDevice):
    waits = 0

    def wait(self):
        self.waits += 1

    @property
    def traffic(self):
        return len(self.uploads), self.waits, len(self.downloads)


@pytest.fixture
def card(monkeypatch):
    """Installs the provider "counting" for one test, and gives its device."""
    device = Card("card")
    install(monkeypatch, plugin({"counting": claiming({"Abs", "Sqrt", "Neg"}, device)}))
    return device


def test_an_ort_value_describes_itself_as_onnxruntimes_does(peer):
    array = np.arange(6, dtype=np.int32).reshape(2, 3)
    theirs, ours = (runtime.OrtValue.ortvalue_from_numpy(array) for runtime in (peer, opdock))
    for question in (
        *("shape", "data_type", "element_type", "device_name", "data_ptr", "tensor_size_in_bytes"),
        *("has_value", "is_tensor", "is_tensor_sequence", "is_sparse_tensor"),
    ):
        assert getattr(ours, question)() == getattr(theirs, question)(), question


def test_an_ort_value_shares_host_memory_through_dlpack():
    array = np.zeros(3, np.float32)
    for value in (OrtValue.from_dlpack(array), OrtValue.from_dlpack(array.__dlpack__())):
        assert np.shares_memory(np.from_dlpack(value), array)
    OrtValue.from_dlpack(array).update_inplace(np.float32([1, 2, 3]))
    assert array.tolist() == [1, 2, 3]
    with pytest.raises(InvalidArgument, match="DLPack"):
        OrtValue.from_dlpack([1, 2])


def test_raw_bits_can_be_read_as_bfloat16():
    value = OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([0x3FC0]), onnx.TensorProto.BFLOAT16)
    assert (value.data_type(), float(value.numpy()[0])) == ("tensor(bfloat16)", 1.5)


def test_run_with_ort_values_gives_tensors_and_sequences(session_of):
    session = session_of("g (float[N] x) => (float[N] y, seq(float[N]) z) { y = Neg(x)\nz = SequenceConstruct(x, y) }")
    y, z = session.run_with_ort_values(None, {"x": OrtValue.ortvalue_from_numpy(np.float32([1]))})
    assert (y.numpy(), z.numpy(), z.data_type()) == (-1, [1, -1], "seq(tensor(float))")


def test_a_binding_reads_and_writes_the_callers_memory_on_each_run(session_of):
    session, x, y = session_of(PAIR), np.float32([1, 2]), np.zeros(2, np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("total")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(2):
        x *= 2
        session.run_with_iobinding(binding)
        assert_same(y, -x)
        assert_same(binding.copy_outputs_to_cpu(), [x.sum(), -x])
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data
    assert not np.shares_memory(binding.copy_outputs_to_cpu()[1], y)


def run_into(session, x, **buffers):
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    for name, buffer in buffers.items():
        binding.bind_ortvalue_output(name, OrtValue.ortvalue_from_numpy(buffer))
    session.run_with_iobinding(binding)


def test_buffers_of_shape_1_and_scalars_stand_in_for_each_other(session_of):
    y, total = np.zeros((), np.float32), np.zeros(1, np.float32)
    run_into(session_of(PAIR), [3], y=y, total=total)
    assert (y.tolist(), total.tolist()) == (-3, [3])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.zeros(3, np.float32), r"Output 'y' is float32\[2\], but its buffer is float32\[3\]"),
        (np.zeros((1, 2), np.float32), r"float32\[2\], but its buffer is float32\[1,2\]"),
        (np.zeros((), np.float32), r"float32\[2\], but its buffer is float32\[\]"),
        (np.zeros(2), r"its buffer is float64\[2\]"),
        (np.frombuffer(bytes(8), np.float32), "Output 'y'.*read-only"),
    ],
)
def test_any_other_mismatch_leaves_every_buffer_untouched(session_of, y, message):
    total = np.zeros((), np.float32)
    with pytest.raises(InvalidArgument, match=message):
        run_into(session_of(PAIR), [1, 2], total=total, y=y)
    assert not total.any()
    assert not y.any()


def test_an_input_can_be_its_own_outputs_buffer(session_of):
    session = session_of("g (float[2] x) => (float[2] y, float[2] before) { y = Neg(x)\nbefore = Identity(x) }")
    state, before = np.float32([1, 2]), np.zeros(2, np.float32)
    run_into(session, state, y=state, before=before)
    assert (state.tolist(), before.tolist()) == ([-1, -2], [1, 2])


def test_a_kept_binding_follows_every_change_between_runs(session_of):
    session, memory, y = session_of(PAIR), np.float32([1, 2, 3, 4]), np.zeros(2, np.float32)
    binding = session.io_binding()
    binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(y))
    for x in memory[:2], memory[::2], memory.astype(">f4")[2:], y, memory[1:3]:
        binding.bind_cpu_input("x", x)
        for _ in range(2):
            x += 1
            want = -x
            session.run_with_iobinding(binding)
            assert y.tolist() == want.tolist()
    binding.bind_cpu_input("x", np.zeros(2))
    for _ in range(2):
        with pytest.raises(InvalidArgument, match="float64"):
            session.run_with_iobinding(binding)
    binding.bind_cpu_input("x", memory[:2])
    session.run_with_iobinding(binding)
    y.flags.writeable = False
    with pytest.raises(InvalidArgument, match="read-only"):
        session.run_with_iobinding(binding)


def test_a_binding_refuses_what_cannot_work():
    session = InferenceSession(model(PAIR))
    binding = session.io_binding()
    for message, call in {
        "no outputs": lambda: session.run_with_iobinding(binding),
        "Did you mean 'total'": lambda: binding.bind_output("totals"),
        "no input 'z'": lambda: binding.bind_cpu_input("z", [1]),
        "no device 'cuda'": lambda: binding.bind_output("y", "cuda"),
        "null": lambda: binding.bind_input("x", "cpu", 0, np.float32, [1], 0),
        "until a run": lambda: binding.bind_output("y") or binding.get_outputs(),
    }.items():
        with pytest.raises(InvalidArgument, match=message):
            call()


def test_values_stay_on_the_device_between_runs(card):
    session = InferenceSession(model(CHAIN), providers=["counting"], fallback=False)
    (value,) = session.run_with_ort_values(None, {"x": OrtValue.ortvalue_from_numpy(np.float32([256]), "card")})
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y", "counting")
    session.run_with_iobinding(binding)
    buffer = OrtValue.ortvalue_from_shape_and_type([1], np.float32, "card")
    binding.bind_ortvalue_input("x", binding.get_outputs()[0])
    binding.bind_ortvalue_output("y", buffer)
    session.run_with_iobinding(binding)
    assert (buffer.device_name(), card.traffic) == ("card", (1, 0, 0))
    binding.synchronize_outputs()
    assert (buffer.numpy(), card.traffic) == (-2, (1, 1, 1))
    assert InferenceSession(model(CHAIN)).run(None, {"x": value})[0] == -4
    with pytest.raises(InvalidArgument, match=r"on card.*\.numpy\(\)"):
        np.from_dlpack(buffer)


def test_steps_wait_for_the_device_only_when_the_outputs_are_read(card):
    run = InferenceSession(model(CHAIN), providers=["counting"], fallback=False).steps({"x": [16]})
    assert [node.op_type for launch in run for node in launch.nodes] == ["Abs", "Sqrt", "Neg"]
    assert (run.done, run.ort_values[0].device_name(), card.traffic) == (True, "card", (1, 0, 0))
    assert run.outputs == [-4]


def test_steps_fill_a_bindings_buffers(card):
    session = InferenceSession(model(CHAIN), providers=["counting"])
    binding, frame = session.io_binding(), session.create_ortvalue_from_shape_and_type([1], np.float32, "card")
    binding.bind_cpu_input("x", [16])
    binding.bind_ortvalue_output("y", frame)
    run = session.steps(binding)
    slices = sum(1 for _ in iter(lambda: run.advance(0), True))
    assert (slices, card.traffic, frame.numpy()) == (4, (1, 0, 0), -4)


def test_stepped_runs_interleave_and_keep_their_feeds(session_of):
    session, frame = session_of(CHAIN), np.float32([4])
    first = session.steps({"x": frame})
    frame[0] = 9
    second = session.steps({"x": frame})
    next(second)
    assert session.run(None, {"x": [16]}) == [-4]
    assert (first.done, first.outputs, second.outputs) == (False, [-2], [-3])


def test_a_stepped_run_can_be_cancelled_or_abandoned(session_of):
    session, options = session_of(CHAIN), opdock.RunOptions()
    run = session.steps({"x": [4]}, run_options=options)
    next(run)
    options.terminate = True
    with pytest.raises(Fail, match="terminate"):
        next(run)
    run = session.steps({"x": [4]})
    next(run)
    run.close()
    with pytest.raises(Fail, match="closed"):
        _ = run.outputs
    assert session.run(None, {"x": [4]}) == [-2]
