"""Where the standard is silent or exporters ignore it, onnxruntime's behaviour is the rule."""

import itertools

import numpy as np
import pytest

import opdock
import support
from opdock.errors import InvalidArgument
from support.inferred import assert_inference_agrees
from support.peer_nodes import Values, assert_matches_peer, run_node

each_provider = pytest.mark.parametrize("provider", ["cpu-numpy", "cpu-jit"])


def run_preferring(provider, proto, feeds):
    return opdock.InferenceSession(proto, providers=[provider]).run(None, feeds)


def assert_agrees(provider, op_type, inputs, **options):
    proto, feeds = support.node_model(op_type, inputs, **options)
    got = run_preferring(provider, proto, feeds)
    support.assert_same(got, support.run_peer(proto, feeds), atol=1e-5)
    assert_inference_agrees(proto, feeds, got)


POOLS = [
    ("MaxPool", 7, {}),
    ("MaxPool", 12, {"ceil_mode": 1}),
    ("MaxPool", 12, {"auto_pad": "VALID"}),
    ("MaxPool", 12, {"outputs": 2}),
    ("AveragePool", 11, {}),
    ("AveragePool", 11, {"count_include_pad": 1}),
    ("AveragePool", 11, {"count_include_pad": 1, "ceil_mode": 1}),
    ("AveragePool", 19, {"count_include_pad": 1}),
    ("LpPool", 18, {}),
]


@each_provider
@pytest.mark.parametrize(("op_type", "opset", "options"), POOLS, ids=str)
@pytest.mark.parametrize("size", [(2,), (2, 7), (7, 1), (2, 5, 1)], ids=str)
def test_a_pool_window_may_overhang_a_small_input(provider, op_type, opset, options, size):
    x, threes = Values().floats(2, 3, *size) - 1, [3] * len(size)
    assert_agrees(provider, op_type, [x], opset=opset, kernel_shape=threes, strides=threes, **options)


@each_provider
@pytest.mark.parametrize(("op_type", "options"), [("MaxPool", {}), ("AveragePool", {"count_include_pad": 1})], ids=str)
def test_a_dilated_window_may_overhang_its_padding(provider, op_type, options):
    window = {"kernel_shape": [3], "dilations": [2], "strides": [3], "pads": [1, 0]}
    assert_agrees(provider, op_type, [Values().floats(1, 2, 3)], opset=19, **window, **options)


@pytest.mark.parametrize("taps", [4, 5])
def test_a_window_that_overhangs_by_a_stride_gives_nothing(taps):
    assert_agrees("cpu-numpy", "MaxPool", [Values().floats(1, 1, 2)], kernel_shape=[taps], strides=[2])


def test_a_convolution_may_not_overhang():
    with pytest.raises(InvalidArgument, match="does not fit"):
        run_node("Conv", [np.ones((1, 1, 2), np.float32), np.ones((1, 1, 5), np.float32)], strides=[2])


@each_provider
@pytest.mark.parametrize(("shape", "slope"), [((), (1,)), ((3,), (2, 1)), ((2, 1), (3,))], ids=str)
def test_a_slope_may_stretch_the_input(provider, shape, slope):
    v = Values()
    assert_agrees(provider, "PRelu", [v.floats(*shape) - 1, v.floats(*slope)], opset=9)


@each_provider
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
@pytest.mark.parametrize(("bias", "lambd"), [(1.5, 1.5), (-0.5, 0.5), (2.0, 2.5), (1.0, -1.5), (0.0, 300.0)])
def test_shrink_of_integers_truncates_last(provider, dtype, bias, lambd):
    x = np.array([2, 3, 9, 100] if dtype == np.uint8 else [-9, -2, -1, 0, 1, 2, 9], dtype)
    assert_agrees(provider, "Shrink", [x], opset=13, bias=bias, lambd=lambd)


@pytest.mark.parametrize("split", [np.int64(1), np.int32(1), np.int64([1, 1, 1])], ids=repr)
@pytest.mark.parametrize("constant", [(), (1,)])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_only_a_scalar_split_of_one_may_drop_its_axis(split, constant, keepdims):
    inputs = [Values().floats(2, 3), split]
    assert_agrees("cpu-numpy", "SplitToSequence", inputs, axis=-1, keepdims=keepdims, constant=constant)


@pytest.mark.parametrize(("queries", "keys", "past"), list(itertools.product([1, 2, 3], [2, 4], [0, 2])))
@pytest.mark.parametrize("by_head", [False, True])
def test_the_last_causal_query_sees_every_key(queries, keys, past, by_head):
    v = Values()
    new = v.floats(2, 2, 2, keys, 4) if by_head else v.floats(2, 2, keys, 8)
    inputs = [v.floats(2, queries, 8), *new, None, None, None, *(v.floats(2, 2, 2, past, 4) if past else ())]
    options = {"domain": "com.microsoft", "opset": 1, "num_heads": 2, "unidirectional": 1}
    assert_matches_peer(
        "MultiHeadAttention",
        inputs,
        outputs=3,
        compare=lambda got, want: support.assert_same(got[0], want[0], atol=1e-5),
        **options,
    )


@pytest.mark.parametrize("weights", [[0.25, 2.0], [0.0, 0.25], [-0.25, 0.25]], ids=str)
@pytest.mark.parametrize(("scored", "base"), [(0, None), (0, [-0.125]), (1, None)], ids=str)
def test_a_boosted_tree_names_its_more_probable_class(weights, scored, base):
    nodes = {"treeids": [0, 0, 0], "nodeids": [0, 1, 2], "featureids": [0, 0, 0], "values": [0.5, 0.0, 0.0]}
    nodes |= {"modes": ["BRANCH_LT", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    votes = {"class_treeids": [0, 0], "class_nodeids": [1, 2], "class_ids": [scored] * 2, "class_weights": weights}
    labels, scores = run_node(
        "TreeEnsembleClassifier",
        [np.float32([[0], [1]])],
        outputs=2,
        domain="ai.onnx.ml",
        opset=3,
        classlabels_int64s=[0, 1],
        post_transform="LOGISTIC",
        base_values=base,
        **{f"nodes_{name}": value for name, value in nodes.items()},
        **votes,
    )
    assert labels.tolist() == scores.argmax(axis=1).tolist()


@pytest.mark.parametrize("omitted", [0, 1, 2])
def test_an_empty_limit_of_non_max_suppression_counts_as_omitted(omitted):
    v, limits = Values(), [np.int64([3]), np.float32([0.3]), np.float32([0.5])]
    boxes = [v.floats(1, 9, 4), v.floats(1, 2, 9)]

    def selected(limit):
        inputs = [*boxes, *limits[:omitted], limit, *limits[omitted + 1 :]]
        return support.run(*support.node_model("NonMaxSuppression", inputs, opset=11))

    support.assert_same(selected(limits[omitted][:0]), selected(None))


def test_the_mode_of_roi_align_may_be_in_capitals():
    inputs = [Values().floats(1, 2, 5, 5), np.float32([[0, 1, 3, 4]]), np.int64([0])]
    assert_agrees("cpu-numpy", "RoiAlign", inputs, opset=16, mode="AVG", output_height=2)


def test_the_condition_of_compress_may_have_any_rank():
    assert_agrees("cpu-numpy", "Compress", [Values().floats(3, 2), np.array([[True], [False], [True]])], axis=0)
