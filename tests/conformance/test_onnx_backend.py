"""onnx's own tests: one node, simple models and the light models that ship with it. Nothing is downloaded."""

import unittest
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import DATA_DIR

import opdock
import support
from opdock._tools.testing.onnx_tests import all_node_tests
from opdock.backend import Backend
from opdock.testing import node_tests
from support.inferred import assert_inference_agrees

TestNodesOnCpuNumpy = node_tests("cpu-numpy", at_least=2200)


@pytest.mark.parametrize("case", all_node_tests(), ids=lambda case: case.name)
def test_a_node_test_passes_on_the_default_list(case):
    session = opdock.InferenceSession(case.model)
    for feeds, wanted in case.examples():
        case.compare(session.run(None, feeds), wanted)


class NumpyBackend(Backend):
    @classmethod
    def prepare(cls, model, device="CPU", **kwargs):
        return super().prepare(model, device, providers=["cpu-numpy"], fallback=False)


def model_tests(backend):
    """What onnx has beyond the node tests."""
    kinds = BackendTest(backend, __name__).exclude("test_gradient_|test_squeezenet_").test_cases
    tests = {name: test for kind, each in kinds.items() if "Node" not in kind for name, test in vars(each).items()}
    return type("Models", (unittest.TestCase,), {name: test for name, test in tests.items() if name.endswith("_cpu")})


TestModelsOnTheDefaultList = model_tests(Backend)
TestModelsOnCpuNumpy = model_tests(NumpyBackend)


@pytest.fixture(autouse=True, scope="module")
def scratch_for_light_models(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNX_MODELS", str(tmp_path_factory.mktemp("light")))
        yield


@pytest.mark.parametrize("backend", [Backend, NumpyBackend])
def test_squeezenet_agrees_with_onnxruntime_up_to_its_softmax(backend):
    """onnx's test needs 1,000 logits near 1e10 to tie to the last bit, but BLAS rounds some rows differently."""
    proto = onnx.load(Path(DATA_DIR, "light/light_squeezenet.onnx"))
    logits = proto.graph.output[0].name = proto.graph.node.pop().input[0]
    prepared = backend.prepare(proto)
    feeds = {prepared.session.get_inputs()[0].name: np.random.default_rng(0).random((1, 3, 224, 224), np.float32)}
    support.assert_same(prepared.run(feeds)[logits], support.run_peer(proto, feeds)[0])


def with_constant_arguments(proto, feeds):
    """All tensor inputs but the first become initializers, which gives inference their values."""
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    for declared in list(copy.graph.input[1:]):
        if declared.type.HasField("tensor_type"):
            copy.graph.initializer.append(onnx.numpy_helper.from_array(feeds[declared.name], declared.name))
            copy.graph.input.remove(declared)
    return copy


@pytest.mark.parametrize(
    "case", [case for case in all_node_tests() if "_expanded" not in case.name], ids=lambda c: c.name
)
def test_inference_never_contradicts_the_expected_results(case):
    feeds, results = case.examples()[0]
    assert_inference_agrees(with_constant_arguments(case.model, feeds), feeds, results)
