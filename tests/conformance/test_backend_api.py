"""The ways of calling `opdock.backend`."""

import numpy as np
import onnx
import pytest

import support
from opdock import backend
from opdock.errors import InvalidArgument

MODEL = support.model("g (float[2] a, float[2] b) => (float[2] sum, float[2] gap) { sum = Add(a, b) gap = Sub(a, b) }")
A, B = np.array([5, 7], np.float32), np.array([1, 2], np.float32)


@pytest.mark.parametrize("inputs", [[A, B], (A, B), {"b": B, "a": A}])
def test_inputs_go_by_position_or_name_and_so_do_outputs(inputs):
    outputs = backend.prepare(MODEL).run(inputs)
    assert outputs[0].tolist() == [6, 9]
    assert outputs["gap"].tolist() == [4, 5]


def test_a_lone_input_needs_no_list():
    assert backend.run_model(support.model("g (float[2] a) => (float[2] y) { y = Neg(a) }"), B)[0].tolist() == [-1, -2]


def test_session_arguments_reach_the_session():
    assert backend.prepare(MODEL, providers=["cpu-numpy"]).session.get_providers() == ["cpu-numpy"]


def test_a_node_runs_at_the_opset_asked_for():
    node, x = onnx.helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert backend.run_node(node, [x])["y"].max() == 0.5
    assert backend.run_node(node, [x], opset_version=11)["y"].max() == 0.25


def test_a_node_takes_sequences_and_skips_omitted_inputs():
    clip = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert backend.run_node(clip, [A, np.float32(6)])[0].tolist() == [5, 6]
    assert backend.run_node(onnx.helper.make_node("SequenceLength", ["s"], ["n"]), [[A, B, A]])[0] == 3


def test_a_wrong_count_of_inputs_names_those_expected():
    with pytest.raises(InvalidArgument, match="takes 2: a, b"):
        backend.run_model(MODEL, [A])


def test_only_the_cpu_is_a_device():
    assert backend.supports_device("CPU:0")
    assert not backend.is_compatible(MODEL, "CUDA")
    with pytest.raises(InvalidArgument, match="providers"):
        backend.prepare(MODEL, "CUDA")
