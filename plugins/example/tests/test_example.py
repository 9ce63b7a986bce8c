import numpy as np
import onnx.parser
import pytest

import opdock
from opdock.errors import InvalidArgument, NotImplemented
from opdock.testing import node_tests, sweep, whole_graphs

TestNodes = node_tests("example", at_least=11)
TestSweep = sweep("example", at_least=13)
TestGraphs = whole_graphs("example", at_least=8)

X = np.array([-2, -0.5, 0, 3], np.float32)


def session(graph, providers, **options):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "com.example": 1]> {graph}')
    return opdock.InferenceSession(model, providers=providers, **options)


def test_opdock_finds_the_provider():
    assert "example" in opdock.get_available_providers()


def test_a_model_is_split_with_cpu_numpy():
    both = session("g (float[4] x) => (float[4] y) { a = Relu(x) b = Exp(a) y = Add(b, x) }", ["example", "cpu-numpy"])
    assert [row.provider for row in both.placement()] == ["example", "cpu-numpy", "example"]
    np.testing.assert_allclose(both.run(None, {"x": X})[0], np.exp(np.maximum(X, 0)) + X, rtol=1e-6)


def test_other_types_are_declined_with_a_reason():
    with pytest.raises(NotImplemented, match=r"example: its kernel takes T in \{float32\}"):
        session("g (double[4] x) => (double[4] y) { y = Relu(x) }", ["example"], fallback=False)


def test_cpu_numpy_gains_the_custom_operator():
    snake = session("g (float[4] x) => (float[4] y) { y = com.example.Snake<frequency = 2.0>(x) }", ["cpu-numpy"])
    np.testing.assert_allclose(snake.run(None, {"x": X})[0], X + np.sin(2 * X) ** 2 / 2, rtol=1e-6)


def test_a_kernels_error_names_the_node():
    snake = session("g (float[4] x) => (float[4] y) { [s] y = com.example.Snake<frequency = 0.0>(x) }", ["cpu-numpy"])
    with pytest.raises(InvalidArgument, match=r"Node 's' \(com.example.Snake\) failed on float32\[4\]"):
        snake.run(None, {"x": X})
