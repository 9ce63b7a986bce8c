"""What a program finds under the name onnxruntime, beside the real package."""

import copy
import pickle
from types import ModuleType

import numpy as np
import pytest

import opdock
from opdock._tools.dropin import modules
from opdock._tools.dropin.type_helper import TypeHelper
from support import model

NEGATE = model("g (float[2] x) => (float[2] y) { y = Neg(x) }").SerializeToString()
CPU = "CPUExecutionProvider"


def served(name):
    module = ModuleType(name)
    modules.fill(module)
    return module


native = served("onnxruntime.capi._pybind_state")


class Reopening(native.InferenceSession):
    """onnxruntime's sessions cannot be pickled, so libraries write this."""

    def __getstate__(self):
        return {"providers": self.get_providers()}

    def __setstate__(self, state):
        self.__init__(NEGATE, **state)


@pytest.mark.parametrize(
    ("asked", "shown"),
    [
        (None, [CPU]),
        (["CUDAExecutionProvider"], [CPU]),
        (["cuda", None], [CPU]),
        (["cpu-numpy"], ["cpu-numpy", CPU]),
        ([CPU, "cpu-numpy"], [CPU, "cpu-numpy"]),
    ],
)
def test_providers_are_shown_as_they_were_asked_for_and_can_be_given_back(asked, shown):
    session = native.InferenceSession(NEGATE, providers=asked)
    assert session.get_providers() == session._providers == list(session.get_provider_options()) == shown
    placement = session.placement()
    session.set_providers(shown, list(session.get_provider_options().values()))
    assert session.placement() == placement
    (subgraph,) = session.get_provider_graph_assignment_info()
    assert subgraph.ep_name in shown
    assert [node.op_type for node in subgraph.get_nodes()] == ["Neg"]


def test_the_cpus_name_is_the_first_available_one():
    assert native.get_available_providers()[0] == CPU
    assert sorted(native.get_available_providers()) == sorted(opdock.get_available_providers())


@pytest.mark.parametrize("cls", [native.InferenceSession, Reopening])
def test_a_pickle_or_a_copy_keeps_its_class(cls):
    session = cls(NEGATE)
    for twin in pickle.loads(pickle.dumps(session)), copy.deepcopy(session):
        assert (type(twin), twin.get_providers()) == (cls, [CPU])
        assert twin.run(None, {"x": [1, 2]})[0].tolist() == [-1, -2]
    assert (NEGATE in pickle.dumps(session)) == (cls is not Reopening)
    assert b"as_onnxruntime" not in pickle.dumps(session)


def test_a_session_has_all_of_onnxruntimes_methods_but_those_for_training(peer):
    absent = {name for name in dir(peer.InferenceSession) if not hasattr(native.InferenceSession, name)}
    assert {name for name in absent if not name.startswith("_")} == {"run_with_ortvaluevector"}


def test_enums_have_onnxruntimes_members(peer):
    for name in native.__all__:
        if hasattr(getattr(native, name), "__members__"):
            assert getattr(native, name).__members__ == {
                k: int(at) for k, at in getattr(peer, name).__members__.items()
            }


def test_the_cpu_can_be_chosen_as_a_device():
    options = native.SessionOptions()
    options.add_provider_for_devices(native.get_ep_devices(), {})
    session = native.InferenceSession(NEGATE, options)
    info = session.get_input_memory_infos()[0]
    x = native.OrtValue.ortvalue_from_shape_and_type([2], np.float32, memory_info=info)
    assert (session.get_providers(), x.device_name()) == ([CPU], "cpu")


def test_what_opdock_lacks_can_be_named_and_says_so_when_used():
    with pytest.raises(opdock.errors.NotImplemented, match="no SparseTensor"):
        native.SparseTensor.sparse_coo_from_numpy()


def test_the_type_helper_reads_onnxruntimes_type_strings():
    session = native.InferenceSession(model("g (float[1] x, bool[1] b) => (double[1] y) { y = Cast<to = 11>(x) }"))
    assert TypeHelper.get_io_numpy_type_map(session) == {"x": np.float32, "b": np.bool_, "y": np.float64}
    assert TypeHelper.get_io_onnx_type_map(session) == {"x": 1, "b": 9, "y": 11}
    assert TypeHelper.get_output_type(session, "y") == "tensor(double)"
    with pytest.raises(ValueError, match="not the type of a tensor"):
        TypeHelper.ort_type_to_numpy_type("seq(tensor(float))")


def weights(rows, columns, dtype):
    matrix = np.random.default_rng(rows).standard_normal((rows, columns)).astype(dtype)
    matrix[:16, 0], matrix[:, 1] = 0, abs(matrix[:, 1])
    return matrix


def assert_same_fill(peer, name, matrix, outputs, *arguments, used=lambda packed: packed):
    ours, theirs = outputs, copy.deepcopy(outputs)
    for runtime, (packed, *rest) in (native, ours), (peer.capi._pybind_state, theirs):
        getattr(runtime, name)(packed, matrix, *rest, *arguments)
    for got, want in [(used(ours[0]), used(theirs[0])), *zip(ours[1:], theirs[1:])]:
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize(("rows", "columns"), [(64, 6), (37, 5)])
class TestQuantizersGiveOnnxruntimesBytes:
    @pytest.mark.parametrize("bits", [2, 4, 8])
    def test_for_matmul_nbits(self, peer, bits, rows, columns, is_symmetric, dtype):
        blocks = -(-rows // 16)
        matrix = np.pad(weights(rows, columns, dtype), ((0, -rows % 16), (0, 0)))
        packed, scales = np.zeros((columns, blocks, 2 * bits), np.uint8), np.zeros((columns, blocks), dtype)
        outputs = packed, scales, np.zeros((columns, -(-blocks * bits // 8)), np.uint8)

        def used(packed):
            """onnxruntime leaves stale codes in the padding of the last block."""
            return np.unpackbits(packed.reshape(columns, -1), 1, rows * bits, "little")

        arguments = 16, columns, rows, is_symmetric
        assert_same_fill(peer, f"quantize_matmul_{bits}bits", matrix, outputs, *arguments, used=used)

    def test_for_dequantize_linear(self, peer, rows, columns, is_symmetric, dtype):
        blocks, matrix = -(-rows // 16), weights(rows, columns, dtype)
        packed, scales = np.zeros((matrix.size + 1) // 2, np.uint8), np.zeros((blocks, columns), dtype)
        outputs = packed, scales, np.zeros((scales.size + 1) // 2, np.uint8)
        assert_same_fill(peer, "quantize_qdq_matmul_4bits", matrix, outputs, 16, columns, rows, is_symmetric)

    def test_for_matmul_bnb4(self, peer, rows, columns, is_symmetric, dtype):
        matrix = weights(rows, columns, dtype).T.copy()
        outputs = np.zeros((matrix.size + 1) // 2, np.uint8), np.zeros(-(-matrix.size // 16), dtype)
        assert_same_fill(peer, "quantize_matmul_bnb4", matrix, outputs, 16, int(is_symmetric), columns, rows)
