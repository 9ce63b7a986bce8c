"""Asking for other values than the model's outputs, and feeding its weights."""

import logging

import numpy as np
import onnx
import pytest

from opdock import InferenceSession
from opdock.errors import InvalidArgument
from support import assert_same, model, run_peer

BRANCHES = """g (float[N] a, float[N] b) => (float[N] first, float[N] second, float[N] other) {
    hidden = Neg(a)
    first = Abs(hidden)
    second = Sqrt(first)
    other = Exp(b)
}"""
FEEDS = {"a": np.float32([4]), "b": np.float32([0])}


@pytest.fixture
def plans_made(caplog):
    """Counts them by the line that each logs."""
    caplog.set_level(logging.INFO, "opdock")
    return lambda: sum(message.startswith("Nodes:") for message in caplog.messages)


def test_a_value_that_fusion_removed_can_be_asked_for(session_of):
    random = np.random.default_rng(0)
    shapes = {"w": (4, 3, 3, 3), "scale": 4, "bias": 4, "mean": 4, "variance": 4}
    proto = model(
        """g (float[1,3,5,5] x) => (float[1,4,3,3] y) {
            convolved = Conv(x, w)
            normal = BatchNormalization(convolved, scale, bias, mean, variance)
            y = Relu(normal)
        }""",
        constants={name: random.random(shape, np.float32) for name, shape in shapes.items()},
    )
    session, feeds = session_of(proto), {"x": random.standard_normal((1, 3, 5, 5), np.float32)}
    assert "BatchNormalization" not in [row.op_type for row in session.placement()]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in ("convolved", "normal"))
    assert_same(session.run(["y", "convolved", "normal"], feeds), run_peer(proto, feeds))


def test_only_what_the_outputs_need_is_computed_or_fed(session_of):
    session = session_of(BRANCHES)
    assert {node.op_type for launch in session.steps(FEEDS, ["first"]) for node in launch.nodes} == {"Neg", "Abs"}
    assert session.run(["hidden"], {"a": [4]})[0] == -4
    assert session.run(["other"], FEEDS)[0] == 1


def test_outputs_that_need_all_the_nodes_share_the_first_plan(plans_made):
    session, values = InferenceSession(model(BRANCHES)), {"first": 4, "second": 2, "other": 1}
    for names in (list(values), ["other", "first", "second"], ["other", "second"], ["second", "other", "other"]):
        assert [output.item() for output in session.run(names, FEEDS)] == [values[name] for name in names]
    assert plans_made() == 1


def test_plans_are_reused_and_the_oldest_is_dropped(plans_made):
    session = InferenceSession(model(BRANCHES))
    names = ["hidden", "first", "other", "a", "b"]  # one more than a session keeps
    for name in [*names, *names[1:]]:
        session.run([name], FEEDS)
    assert plans_made() == 1 + len(names)
    assert session.run(["hidden"], FEEDS)[0] == -4
    assert plans_made() == 2 + len(names)


@pytest.mark.parametrize(("ir_version", "listed"), [(3, []), (8, ["w"])])
def test_a_weight_that_is_also_an_input_is_a_constant_until_it_is_fed(session_of, ir_version, listed):
    text = "g (float[1] x, float[1] w) => (float[1] y) { root = Sqrt(w)\ny = Mul(x, root) }"
    proto = model(text, 8, {"w": np.float32([4])})
    proto.ir_version = ir_version
    session = session_of(proto)
    assert [argument.name for argument in session.get_inputs()] == ["x"]
    assert [argument.name for argument in session.get_overridable_initializers()] == listed
    assert [row.op_type for row in session.placement()] == ["Mul"]
    runs = [session.run(None, {"x": np.float32([1]), **more})[0].item() for more in ({}, {"w": [9]}, {"w": [16]}, {})]
    assert runs == [2, 3, 4, 2]
    with pytest.raises(InvalidArgument, match="Input 'w'"):
        session.run(None, {"x": [1], "w": [1, 2]})
