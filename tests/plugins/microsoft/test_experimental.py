"""The experiments that left the standard, against onnxruntime."""

import numpy as np
import pytest

import support
from opdock.errors import InvalidArgument, InvalidGraph
from support.peer_nodes import Values, assert_matches_peer, run_node

IMAGE = Values().floats(2, 3, 4, 5)
CASES = [
    ("Affine", {}),
    ("Affine", {"alpha": 2.0, "beta": -1.0, "note": 1}),
    ("Scale", {"scale": 0.25}),
    ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
    ("ParametricSoftplus", {"alpha": 0.5, "beta": 100.0}),
    ("ScaledTanh", {"alpha": 1.7, "beta": 0.6}),
    ("ThresholdedRelu", {}),
    ("ThresholdedRelu", {"alpha": -0.5}),
    ("MeanVarianceNormalization", {}),
    ("MeanVarianceNormalization", {"across_channels": 1}),
    ("MeanVarianceNormalization", {"normalize_variance": 0}),
    ("MeanVarianceNormalization", {"across_channels": 1, "normalize_variance": 0}),
    ("Crop", {"border": [0, 0, 0, 0]}),
    ("Crop", {"border": [1, 2, 3, 0]}),
    ("Crop", {"border": [2, 0, 3, 1]}),
    ("Crop", {"border": [2, 1, 9, 9], "scale": [3, 2]}),
]


@pytest.mark.parametrize(("op_type", "attributes"), CASES, ids=str)
def test_matches_onnxruntime(op_type, attributes):
    assert_matches_peer(op_type, [IMAGE], opset=7, **attributes)


@pytest.mark.parametrize(("op_type", "attributes"), CASES, ids=str)
def test_the_compiler_takes_the_whole_body(op_type, attributes):
    proto, feeds = support.node_model(op_type, [IMAGE], opset=8, **attributes)
    support.assert_same(support.run(proto, feeds, "cpu-jit"), support.run_peer(proto, feeds))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize(("op_type", "attributes"), CASES, ids=str)
def test_other_floats_give_what_float32_does(op_type, attributes, dtype):
    x = IMAGE.astype(dtype)
    (want,) = run_node(op_type, [x.astype(np.float32)], opset=1, **attributes)
    support.assert_same(run_node(op_type, [x], opset=1, **attributes), [want.astype(dtype)], 2e-3, 1e-5)


@pytest.mark.parametrize("rank", [2, 3, 5])
@pytest.mark.parametrize("across", [0, 1])
def test_mean_variance_of_other_ranks(rank, across):
    x = Values().floats(*[3] * rank)
    proto, feeds = support.node_model("MeanVarianceNormalization", [x], opset=7, across_channels=across)
    support.assert_same(support.run(proto, feeds), support.run_peer(proto, feeds), atol=1e-5)


def test_mean_variance_of_a_blank_image_is_zero():
    (y,) = run_node("MeanVarianceNormalization", [np.ones_like(IMAGE)], opset=7)
    assert not y.any()


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("axes", [None, [3, -2]])
@pytest.mark.parametrize("x", [IMAGE, IMAGE > 0, IMAGE.astype(np.int64)], ids=lambda x: x.dtype.name)
def test_dynamic_slice(x, axes, index):
    assert_matches_peer("DynamicSlice", [x, index([1, -2]), index([1000, -1]), axes and index(axes)], opset=9)


@pytest.mark.parametrize("attributes", [{"border": [1, 1]}, {"border": [-1, 0, 0, 0]}, {"scale": [2, 2]}], ids=str)
def test_a_crop_needs_four_borders(attributes):
    with pytest.raises(InvalidGraph, match="border"):
        run_node("Crop", [IMAGE], opset=8, **attributes)


@pytest.mark.parametrize("attributes", [{"border": [4, 0, 4, 0]}, {"border": [1, 1, 0, 0], "scale": [2, 9]}], ids=str)
def test_a_crop_may_not_be_larger_than_its_image(attributes):
    with pytest.raises(InvalidArgument, match="Crop"):
        run_node("Crop", [IMAGE], opset=8, **attributes)


@pytest.mark.parametrize(("op_type", "options"), [("Affine", {"alpha": 2.0, "beta": 1.0}), ("Scale", {"scale": 3.0})])
def test_unknown_attributes_are_ignored(op_type, options):
    assert_matches_peer(op_type, [np.float32([1, 2])], opset=7, note="by a converter", **options)
