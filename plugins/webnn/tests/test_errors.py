"""What is an error on the other providers is one on webnn, though the standard reports none."""

import numpy as np
import pytest

import opdock
from graphs import compute, numbers, on_webnn, webnn_calls
from opdock.errors import InvalidArgument
from opdock_webnn import MLGraphBuilder
from support import assert_same, model, node_model, run

TABLE = numbers(3, 2)
INDEXING = {
    "Gather": lambda at: [TABLE, np.int64([0, at])],
    "GatherElements": lambda at: [TABLE, np.int64([[0, at]])],
    "GatherND": lambda at: [TABLE, np.int64([[0, 1], [at, -2]])],
    "ScatterElements": lambda at: [TABLE, np.int64([[at]]), numbers(1, 1)],
    "ScatterND": lambda at: [TABLE, np.int64([[at]]), numbers(1, 2)],
}
LEAST = np.iinfo(np.int32).min


@pytest.mark.parametrize("limits", [None, "chromium"])
@pytest.mark.parametrize("constant", [(), (1,)])
@pytest.mark.parametrize("op_type", INDEXING)
def test_an_index_must_be_within_bounds(op_type, constant, limits):
    for at in 2, -3:
        proto, feeds = node_model(op_type, INDEXING[op_type](at), constant=constant)
        assert_same(on_webnn(proto, feeds, limits=limits), run(proto, feeds))
    for at in 3, -4, 2**32, -(2**63):
        with pytest.raises(InvalidArgument, match=rf"\({op_type}\).*out of bounds"):
            on_webnn(*node_model(op_type, INDEXING[op_type](at), constant=constant), limits=limits)


def test_each_coordinate_has_its_own_bound():
    with pytest.raises(InvalidArgument, match=r"sizes \[3, 2\]"):
        on_webnn(*node_model("GatherND", [TABLE, np.int64([[2, 2]])]))


def test_a_computed_index_blames_its_node_and_the_session_goes_on():
    proto = model("""g (float[3] x, int32[1] at) => (float[1] y) {
        first = Gather(x, at)
        doubled = Add(at, at)
        [second] other = Gather(x, doubled)
        y = Add(first, other) }""")
    session, x = opdock.InferenceSession(proto, providers=["webnn"]), np.float32([1, 2, 4])
    with pytest.raises(InvalidArgument, match="'second'"):
        session.run(None, {"x": x, "at": np.int32([2])})
    assert session.run(None, {"x": x, "at": np.int32([1])})[0] == 6


def test_an_index_inside_an_operators_body_is_checked():
    inputs = [np.int32([[0, 3]]), None, TABLE, TABLE, None, numbers(2), numbers(2)]
    with pytest.raises(InvalidArgument, match="out of bounds"):
        on_webnn(*node_model("EmbedLayerNormalization", inputs, domain="com.microsoft"))


def test_constants_that_are_valid_need_no_check(monkeypatch):
    builds = webnn_calls(monkeypatch, MLGraphBuilder, "build")
    on_webnn(*node_model("Gather", INDEXING["Gather"](-1), constant=[1]))
    on_webnn(*node_model("Div", [np.int32([7]), np.int32([2])], constant=[1]))
    assert [len(outputs) for (outputs,) in builds] == [1, 1]  # a check would be a second output


def test_the_api_itself_still_clamps():
    assert compute(lambda b, x, at: b.gather(x, at), np.float32([1, 2, 3]), np.int32([99])) == 3


@pytest.mark.parametrize("constant", [(), (1,)])
@pytest.mark.parametrize(
    ("op_type", "a", "b", "message"),
    [
        ("Div", 1, 0, "division by zero"),
        ("Mod", 1, 0, "division by zero"),
        ("Div", LEAST, -1, "overflows"),
        ("Pow", 0, -1, "negative"),
    ],
)
def test_integer_arithmetic_that_has_no_result(op_type, a, b, message, constant):
    with pytest.raises(InvalidArgument, match=rf"\({op_type}\).*{message}"):
        on_webnn(*node_model(op_type, [np.int32([5, a]), np.int32([2, b])], constant=constant))


def test_integer_arithmetic_at_its_edges():
    assert on_webnn(*node_model("Mod", [np.int32([LEAST]), np.int32([-1])]))[0] == 0
    (y,) = on_webnn(*node_model("Pow", [np.int32([2, -1, -1, 1, 0]), np.int32([-1, -3, LEAST, -2, 0])]))
    assert y.tolist() == [0, -1, 1, 1, 1]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("DequantizeLinear", [np.ones((2, 3), np.int8), numbers(3, 1)], {}),
        ("Conv", [numbers(1, 1, 4), numbers(1, 1, 3)], {"kernel_shape": [2]}),
        ("GroupNormalization", [numbers(1, 2, 3), numbers(1), numbers(2)], {"num_groups": 1}),
        ("LayerNormalization", [numbers(1, 3), numbers(2, 3)], {}),
        ("RMSNormalization", [numbers(1, 3), numbers(2, 3)], {}),
    ],
)
def test_shapes_that_webnn_would_broadcast_or_overlook(op_type, inputs, attributes):
    proto, feeds = node_model(op_type, inputs, opset=23, **attributes)
    for dim in proto.graph.input[1].type.tensor_type.shape.dim:
        dim.Clear()
    with pytest.raises(InvalidArgument, match=op_type):
        on_webnn(proto, feeds)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("ReduceSum", [TABLE, np.int64([1, -1])], {}),
        ("Squeeze", [numbers(1, 2), np.int64([0, 0])], {}),
        ("Pad", [TABLE, np.int64([0, 5, 4, 0])], {"mode": "reflect"}),
        ("Clip", [np.float32([np.inf, -1]), np.float32(0)], {}),
    ],
)
def test_what_the_other_providers_take_is_no_error(op_type, inputs, attributes):
    proto, feeds = node_model(op_type, inputs, **attributes)
    assert_same(on_webnn(proto, feeds), run(proto, feeds))


@pytest.mark.parametrize("constant", [(), (0,)])
def test_any_byte_but_zero_is_true(constant):
    odd, other = np.uint8([0, 1, 2, 255]).view(bool), np.uint8([0, 7, 1, 0]).view(bool)
    (same,) = on_webnn(*node_model("Equal", [odd, other], constant=constant))
    (both,) = on_webnn(*node_model("Concat", [odd, other], constant=constant, axis=0))
    assert same.view(np.uint8).tolist() == [1, 1, 1, 0]
    assert both.view(np.uint8).tolist() == [0, 1, 1, 1, 0, 1, 1, 0]
