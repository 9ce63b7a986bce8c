"""The provider on onnx's node tests, and against cpu-numpy on seeded random nodes and graphs."""

import pytest

import opdock
from opdock.testing import node_tests, sweep
from support import assert_same, run
from support.random_graphs import random_model

OPTIONS = {"providers": "cpu-numpy"}

TestNodes = node_tests("webnn", OPTIONS, at_least=1330)
TestEveryVersionAndType = sweep("webnn", OPTIONS, forms=["small"], at_least=2060)
TestShapes = sweep("webnn", OPTIONS, forms=["ragged", "empty", "scalar"], sample=700, at_least=640)
TestFewBits = sweep("webnn", {**OPTIONS, "limits": "chromium"}, only=".*(NBits|BlockQuantized).*", at_least=10)


@pytest.mark.parametrize("seed", range(60))
def test_a_graph_gives_what_cpu_numpy_gives(seed):
    proto, feeds = random_model(seed)
    session = opdock.InferenceSession(proto, providers=[("webnn", OPTIONS)])
    assert_same(session.run(None, feeds), run(proto, feeds), atol=1e-4)
