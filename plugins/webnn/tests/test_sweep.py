"""The provider on onnx's node tests, and against cpu-numpy on seeded random nodes and graphs."""

import os

import pytest

import opdock
from opdock.testing import node_tests, sweep
from random_graphs import random_model
from support import assert_same, run

ROUNDS = int(os.environ.get("OPDOCK_SWEEP_ROUNDS", "1"))
OPTIONS = {"providers": "cpu-numpy"}

TestNodes = node_tests("webnn", OPTIONS, at_least=1)
TestSweep = sweep("webnn", OPTIONS, at_least=1, forms=["small", "ragged", "empty", "scalar"] * ROUNDS)


@pytest.mark.parametrize("seed", range(60 * ROUNDS))
def test_a_graph_gives_what_cpu_numpy_gives(seed):
    proto, feeds = random_model(seed)
    session = opdock.InferenceSession(proto, providers=[("webnn", OPTIONS)])
    assert_same(session.run(None, feeds), run(proto, feeds), atol=1e-4)
