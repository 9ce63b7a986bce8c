"""Every kernel against cpu-numpy: between guard zones, on one to three threads, at each vector width."""

import os

import numpy as np
import pytest

import opdock
from opdock._tools.testing.cases.draw import BUILDERS
from opdock._tools.testing.sweeping import combinations
from opdock.testing import node_tests, sweep
from support import node_model
from support.guard_zones import run_guarded

ROUNDS = int(os.environ.get("OPDOCK_SWEEP_ROUNDS", "1"))
TOLERANCES = {".*-float16": (2e-3, 2e-3), "Cast-.*": (2e-3, 2e-5), ".*": (2e-5, 2e-5)}


def guarded_sweep(width, forms, **choices):
    def run(model, feeds):
        return run_guarded(pytest.MonkeyPatch(), model, feeds, threads=1 + model.ByteSize() % 3, vector_width=width)

    return sweep("cpu-jit", {"vector_width": width}, run=run, forms=forms * ROUNDS, tolerances=TOLERANCES, **choices)


TestNodes = node_tests("cpu-jit", at_least=1500)
TestEveryVersionAndType = guarded_sweep(8, ["ragged"], at_least=1980)
TestOptionsAndEdges = guarded_sweep(8, ["small", "empty", "scalar"], sample=500, at_least=480)
TestNarrowVectors = guarded_sweep(4, ["ragged"], sample=300, at_least=280)
TestWideVectors = guarded_sweep(16, ["ragged"], sample=300, at_least=280)

# Products have many paths, and few versions and types to draw them.
TestProducts4, TestProducts8, TestProducts16 = (
    guarded_sweep(width, ["ragged"] * 5, only=".*(Conv|MatMul|Attention).*-(float32|u?int8)", at_least=20)
    for width in (4, 8, 16)
)


def test_every_kernel_has_cases():
    assert {each.operator for each in combinations("cpu-jit", ["small"])} <= set(BUILDERS)


@pytest.mark.parametrize(
    ("op_type", "opset", "name"),
    [("LogSoftmax", 13, "log_softmax"), ("LogSoftmax", 11, "log_softmax_flattened"), ("ReduceL2", 18, "reduce_l2")],
)
def test_placement_names_a_kernel_for_its_operator(op_type, opset, name):
    proto, _ = node_model(op_type, [np.ones((2, 3), np.float32)], opset=opset)
    for provider in "cpu-jit", "cpu-numpy":
        assert [row.kernel for row in opdock.InferenceSession(proto, providers=[provider]).placement()] == [name]
