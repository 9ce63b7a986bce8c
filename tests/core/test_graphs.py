"""Loading, inference and control flow."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import opdock
from opdock.errors import InvalidGraph
from opdock.toolkit import reshape_target
from support import assert_same, model, run, run_peer
from support.fake_providers import CountingDevice, claiming, install, plugin

X = {"x": np.array([[1, -2, 3], [4, 5, -6]], np.float32)}


def inferred(body, **constants):
    proto = model(f"g (float[n, m, 6] x) => (y) {{ {body} }}", constants=constants)
    (output,) = opdock.InferenceSession(proto, providers=["cpu-numpy"]).get_outputs()
    return output.shape


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("s = Shape<end = 2>(x) t = Concat<axis = 0>(s, split) y = Reshape(x, t)", ["n", "m", 2, 3]),
        ("s = Shape(x) t = Gather(s, swap) y = ConstantOfShape(t)", ["m", "n"]),
        ("s = Shape(x) m = Gather(s, one) y = Range(zero, m, one)", ["m"]),
        ("t = Transpose<perm = [0, 2, 1]>(x) y = MatMul(x, t)", ["n", "m", "m"]),
        ("t = Transpose<perm = [1, 0, 2]>(x) y = Add(x, t)", [None, None, 6]),
        ("y = NonZero(x)", [3, None]),
    ],
)
def test_sizes_are_followed_through_shape_arithmetic(body, shape):
    assert inferred(body, split=[2, -1], swap=[1, 0], zero=0, one=1) == shape


def test_stale_shapes_in_the_file_are_ignored():
    proto = model("g (float[n, 3] x) => (int64[2] y) <float[7, 7] a> { a = Relu(x) y = Shape(a) }")
    assert run(proto, X)[0].tolist() == [2, 3]


def test_two_sizes_of_one_name_may_differ():
    proto = model("g (float[n, n] x) => (int64[2] y, float[n, n] t) { t = Transpose(x) y = Shape(t) }")
    assert run(proto, X)[0].tolist() == [3, 2]


def test_a_node_whose_inference_fails_loads_and_fails_only_if_it_runs():
    text = """g (float[2, 3] x, bool c) => (y) { y = If(c) <
        then_branch = t () => (a) { a = MatMul(x, x) }, else_branch = e () => (b) { b = Neg(x) }> }"""
    session = opdock.InferenceSession(model(text), providers=["cpu-numpy"])
    assert_same(session.run(None, {**X, "c": np.array(False)}), [-X["x"]])
    with pytest.raises(opdock.errors.InvalidArgument, match="If_0/then_branch/MatMul_0"):
        session.run(None, {**X, "c": np.array(True)})


def test_operands_of_two_types_are_refused():
    with pytest.raises(InvalidGraph, match="needs 'x' and 'one' to have one type"):
        inferred("y = Add(x, one)", one=1)


def test_nodes_may_come_in_any_order():
    proto = model("g (float[2, 3] x) => (float[2, 3] y) { y = Add(b, a) b = Neg(a) a = Relu(x) }")
    assert not run(proto, X)[0].any()


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]], ids=["flat", "coordinates"])
def test_a_sparse_initializer_is_read(indices):
    proto = model("g (float[2, 3] x) => (float[2, 3] y) { y = Mul(x, w) }")
    parts = numpy_helper.from_array(np.array([2, 3], np.float32), "w"), numpy_helper.from_array(np.array(indices))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    assert run(proto, X)[0].tolist() == [[0, -4, 0], [0, 0, -18]]


def test_weights_that_are_listed_as_inputs_are_folded_until_a_feed_overrides_one():
    text = "g (float[2, 3] x, float w) => (float[2, 3] y) { minus = Neg(w) y = Mul(x, minus) }"
    session = opdock.InferenceSession(model(text, constants={"w": np.float32(2)}), providers=["cpu-numpy"])
    assert [row.op_type for row in session.placement()] == ["Mul"]
    for feeds, factor in ({}, -2), ({"w": np.array(5, np.float32)}, -5), ({}, -2):
        assert_same(session.run(None, {**X, **feeds}), [factor * X["x"]])


def test_local_functions_nest_and_pass_attributes_on():
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    text = f"""g (float[2, 3] x) => (float[2, 3] y) {{ [first] a = local.Twice<slope = 0.5>(x) y = local.Leak(a) }}
        {header} Twice <slope> (X) => (Y) {{
            H = local.Leak<a: float = @slope>(X) Y = local.Leak<a: float = @slope>(H) }}
        {header} Leak <a: float = 2.0> (X) => (Y) {{ Y = LeakyRelu<alpha: float = @a>(X) }}"""
    session = opdock.InferenceSession(model(text, local=1), providers=["cpu-numpy"])
    assert session.run(None, X)[0].tolist() == [[1, -1, 3], [4, 5, -3]]
    assert session.placement()[0].node == "first/Leak_0/LeakyRelu_0"


NESTED = """g (float[2, 3] x, int64 trips) => (float[2, 3] y, float[t] sums) {
    step = Abs(x)
    y, sums = Loop(trips, yes, x) <body = b (int64 i, bool go, float[2, 3] state) => (on, next, sum) {
        on = Identity(go) rest = Mod(i, two) even = Equal(rest, zero)
        next = If(even) <then_branch = t () => (float[2, 3] up) { up = Add(state, step) },
                         else_branch = e () => (float[2, 3] down) { down = Mul(state, half) }>
        sum = ReduceSum<keepdims = 0>(x)
    }> }"""
NESTED_CONSTANTS = {"yes": True, "two": 2, "zero": 0, "half": np.float32(0.5)}


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_nested_bodies_read_values_from_every_level(trips):
    proto, feeds = model(NESTED, constants=NESTED_CONSTANTS), {**X, "trips": np.array(trips)}
    assert_same(run(proto, feeds), run_peer(proto, feeds))


def test_a_body_is_compiled_once_and_a_loops_state_stays_on_its_device(monkeypatch):
    device, compiled = CountingDevice(), []
    install(monkeypatch, plugin({"p": claiming({"Abs", "Add", "Mul"}, device, compiled=compiled)}))
    proto, feeds = model(NESTED, constants=NESTED_CONSTANTS), {**X, "trips": np.array(20)}
    assert_same(opdock.InferenceSession(proto, providers=["p"]).run(None, feeds), run(proto, feeds))
    assert (len(compiled), len(device.uploads), len(device.downloads)) == (3, 2, 1)


def test_a_loops_state_may_change_its_shape():
    text = """g (float[2, 3] x) => (int64[2] y) {
        grown = Loop(three, , x) <body = b (int64 i, bool go, float[2, 3] state) => (bool on, float[4, 3] next) {
            on = Identity(go) next = Concat<axis = 0>(state, state) }>
        y = Shape(grown) }"""
    assert run(model(text, constants={"three": 3}), X)[0].tolist() == [16, 3]


def test_a_scan_runs_backwards_along_any_axis():
    text = """g (float[2, 3] x) => (float[2] total, float[2, 3] y) {
        total, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [1], body = b (float[2] sum, float[2] item) => (float[2] next, float[2] kept) {
                next = Add(sum, item) kept = Identity(next) }> }"""
    proto = model(text, constants={"start": np.zeros(2, np.float32)})
    assert_same(run(proto, X), run_peer(proto, X))


def test_a_branch_may_give_back_an_outer_value_or_a_constant():
    def branch(name):
        return helper.make_graph([], name, [], [onnx.ValueInfoProto(name=name)])

    proto = model("g (float[2, 3] x, bool c) => (y) { y = Identity(x) }", constants={"w": np.float32(7)})
    proto.graph.node[0].CopyFrom(helper.make_node("If", ["c"], ["y"], then_branch=branch("x"), else_branch=branch("w")))
    assert_same(run(proto, {**X, "c": np.array(True)}), [X["x"]])
    assert run(proto, {**X, "c": np.array(False)})[0] == 7


@pytest.mark.parametrize(
    ("shape", "target", "result"),
    [((0, 6), [0, -1, 2], (0, 3, 2)), ((1, 0, 4), [1, 0, 4, -1], (1, 0, 4, 1)), ((0, 0, 6), [0, -1], (0, 0))],
)
def test_the_sizes_that_a_reshape_copies_leave_its_free_one_determined(shape, target, result):
    assert reshape_target(shape, target) == result


@pytest.mark.parametrize(("target", "allowzero"), [([0, -1, 4], False), ([0, -1, -2], False), ([0, -1], True)])
def test_a_reshape_of_nothing_must_still_make_sense(target, allowzero):
    with pytest.raises(ValueError, match="cannot reshape"):
        reshape_target((0, 6), target, allowzero)
