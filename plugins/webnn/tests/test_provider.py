"""The provider: its graphs, what it does about WebNN's gaps, and what it predicts of a browser."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opdock
from graphs import numbers, webnn_calls
from opdock.errors import InvalidArgument, NotImplemented
from opdock.plugin import KernelProvider, KernelSet
from opdock_webnn import MLContext, MLGraphBuilder, create_context, hooks
from support import assert_same, model, node_model, run
from support.fake_providers import install, plugin

DENSE = model("g (float[n,3] x) => (float[n,4] y) { y = MatMul(x, w) }", constants={"w": numbers(3, 4)})


def session(proto, fallback=False, **options):
    return opdock.InferenceSession(
        proto, providers=[("webnn", {"providers": "cpu-numpy", **options})], fallback=fallback
    )


def test_a_bounded_cache_keeps_the_graphs_and_tensors_of_recent_shapes(monkeypatch):
    builds = webnn_calls(monkeypatch, MLGraphBuilder, "build")
    tensors = webnn_calls(monkeypatch, MLContext, "create_tensor")
    dense = session(DENSE, max_graphs="2")
    for rows, expected in (1, 1), (2, 2), (1, 2), (3, 3), (1, 3), (2, 4):
        x = numbers(rows, 3)
        assert_same(dense.run(None, {"x": x})[0], x @ numbers(3, 4))
        assert (len(builds), len(tensors)) == (expected, 2 * expected)


def test_the_graphs_of_all_shapes_read_one_copy_of_the_weights(monkeypatch):
    kernels, seen = KernelSet({"": 23}), []
    kernels.kernel("MatMul")(lambda a, b: seen.append(b) or a @ b)
    install(monkeypatch, hooks, plugin({"spy": KernelProvider}, {"spy": kernels}))
    dense = session(DENSE, providers="spy")
    for rows in 1, 2:
        dense.run(None, {"x": numbers(rows, 3)})
    assert np.shares_memory(*seen)


def test_outputs_belong_to_the_caller_on_any_thread():
    dense, feeds = session(DENSE), [numbers(2, 3) + shift for shift in range(64)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: dense.run(None, {"x": x})[0], feeds))
    assert_same(results, [x @ numbers(3, 4) for x in feeds])


def test_a_session_can_be_pickled_and_stepped():
    dense, x = pickle.loads(pickle.dumps(session(DENSE))), numbers(2, 3)
    assert [(launch.provider, launch.kernel) for launch in dense.steps({"x": x})] == [("webnn", "dispatch")]


def test_a_fed_shape_argument_gets_a_graph_for_each_value():
    reshaper = session(model("g (float[6] x, int64[2] shape) => (float[a,b] y) { y = Reshape(x, shape) }"))
    for shape in (2, 3), (3, 2), (2, 3):
        assert reshaper.run(None, {"x": numbers(6), "shape": np.array(shape)})[0].shape == shape
    with pytest.raises(InvalidArgument, match=r"Reshape.*cannot reshape"):
        reshaper.run(None, {"x": numbers(6), "shape": np.array([4, 4])})


def test_truth_values_travel_as_uint8():
    proto = model("""g (float[3] x, bool[3] mask) => (bool[3] y, float[3] z) {
        nonzero = Cast<to=9>(x)
        y = And(nonzero, mask)
        z = Where(y, x, x) }""")
    feeds = {"x": np.float32([0, 0.5, 256]), "mask": np.array([True, True, True])}
    assert_same(session(proto).run(None, feeds), [np.array([False, True, True]), feeds["x"]])


@pytest.mark.parametrize(("declared", "keepdims", "shape"), [("", 1, (1,)), ("[1]", 0, ())])
def test_an_output_may_be_declared_with_the_wrong_rank(declared, keepdims, shape):
    proto = model(f"g (float[3] x) => (float{declared} y) {{ y = ReduceSum<keepdims={keepdims}>(x) }}")
    assert_same(session(proto).run(None, {"x": np.float32([1, 2, 3])})[0], np.full(shape, 6, np.float32))


def test_inputs_that_only_give_a_shape_and_outputs_that_are_copies_work():
    proto = model("""g (float[n] x, float[m] other) => (float[m] y, int64[1] size, float[n] same, float[n] again) {
        negated = Neg(other)
        size = Shape(negated)
        total = ReduceSum(x)
        y = Expand(total, size)
        same = Identity(x)
        again = Identity(x) }""")
    feeds = {"x": numbers(2), "other": numbers(3)}
    assert_same(session(proto).run(None, feeds), run(proto, feeds))


@pytest.mark.parametrize(("past", "fresh"), [(0, 2), (3, 2), (3, 0), (0, 0)])
def test_tensors_that_turn_out_empty_are_worked_around(past, fresh):
    proto = model("""g (float[p,2] past, float[n,2] x) => (float[?,2] y, float[p,2] negated, float[1,1] total) {
        negated = Neg(past)
        y = Concat<axis=0>(negated, x)
        total = ReduceSum(negated) }""")
    feeds = {"past": numbers(past, 2), "x": numbers(fresh, 2)}
    assert_same(session(proto).run(None, feeds), run(proto, feeds))


def test_an_empty_tensor_that_cannot_be_worked_around_is_an_error_that_names_the_node():
    proto = model("g (float[2,k] a, float[k,2] b, float[2] c) => (float[2,2] y) { [dense] y = Gemm(a, b, c) }")
    with pytest.raises(NotImplemented, match=r"'dense'.*no empty tensors"):
        session(proto).run(None, {"a": numbers(2, 0), "b": numbers(0, 2), "c": numbers(2)})


@pytest.mark.parametrize(
    ("reason", "op_type", "inputs", "attributes"),
    [
        ("WebNN has no float64", "Relu", [np.ones(2)], {}),
        ("no kernel for Acos", "Acos", [numbers(2)], {}),
        ("WebNN has no empty tensors", "Relu", [numbers(0)], {}),
        ("in 3 dimensions", "Conv", [numbers(1, 1, 2, 2, 2), numbers(1, 1, 1, 1, 1)], {}),
        ("matmul: a is int32", "MatMul", [np.ones((2, 2), np.int32)] * 2, {}),
    ],
)
def test_placement_says_why_a_node_is_declined(reason, op_type, inputs, attributes):
    (row,) = session(node_model(op_type, inputs, **attributes)[0], fallback=True).placement()
    assert row.provider == "cpu-numpy"
    assert reason in row.reason


CHROMIUM_REFUSES = [
    ("abs: input is int64", "Abs", [np.arange(3)], {}),
    ("rank 6", "Div", [numbers(1, 1, 1, 1, 1, 2)] * 2, {}),
    ("concat of uint64", "Concat", [np.ones(2, np.uint64)] * 2, {"axis": 0}),
]


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(("reason", "op_type", "inputs", "attributes"), CHROMIUM_REFUSES)
def test_chromiums_limits_predict_its_refusals(reason, op_type, inputs, attributes, free):
    proto, feeds = node_model(op_type, inputs, **attributes)
    for dim in proto.graph.input[0].type.tensor_type.shape.dim if free else ():
        dim.Clear()
    assert_same(session(proto).run(None, feeds), run(proto, feeds))
    (row,) = session(proto, fallback=True, limits="chromium").placement()
    assert row.provider == "cpu-numpy"
    assert reason in row.reason


def test_a_file_of_limits_stands_for_any_browser(tmp_path):
    limits = create_context().op_support_limits()
    del limits["tanh"]
    limits["exp"]["input"]["dataTypes"] = ["float16"]
    limits["sin"]["input"]["rankRange"]["max"] = 1
    (tmp_path / "limits.json").write_text(json.dumps(limits))
    proto = model("g (float[2,2] x) => (float[2,2] y) { a = Tanh(x) b = Exp(a) c = Sin(b) y = Cos(c) }")
    assert [row.reason for row in session(proto, True, limits=str(tmp_path / "limits.json")).placement()] == [
        "webnn: tanh: this context does not support it",
        "webnn: exp: input is float32, and must be one of float16",
        "webnn: sin: input has rank 2, and must have rank 0 to 1",
        "",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": "chromium"}, "no option 'limit'"),
        ({"limits": "netscape"}, "opSupportLimits"),
        ({"max_graphs": 0}, "positive"),
        ({"providers": "webnn"}, "own back end"),
    ],
)
def test_a_wrong_option_is_an_error(options, message):
    with pytest.raises(InvalidArgument, match=message):
        session(DENSE, **options)


def test_a_squeeze_of_no_axes_drops_none():
    proto = model("g (float[1,2] x) => (float[1,2] y) { y = Squeeze(x, axes) }", constants={"axes": np.zeros(0, int)})
    unsimplified = opdock.SessionOptions()
    unsimplified.graph_optimization_level = opdock.GraphOptimizationLevel.ORT_DISABLE_ALL
    squeeze = opdock.InferenceSession(proto, unsimplified, ["webnn"], fallback=False)
    assert_same(squeeze.run(None, {"x": numbers(1, 2)})[0], numbers(1, 2))


def test_a_split_that_runs_out_before_its_last_part_is_an_error():
    split = session(model("g (float[n] x) => (float[k] d) { a, b, c, d = Split<num_outputs = 4>(x) }"))
    with pytest.raises(InvalidArgument, match="an axis of 5 does not split"):
        split.run(None, {"x": numbers(5)})
