"""The com.microsoft operators that older exporters, and onnxruntime's own optimiser, wrote into models."""

from functools import partial

import numpy as np
import pytest

import support
from opdock.errors import InvalidArgument
from support.peer_nodes import Values, assert_matches_peer, run_node, strings

matches = partial(assert_matches_peer, domain="com.microsoft", opset=1, compare=partial(support.assert_same, atol=1e-5))
run = partial(run_node, domain="com.microsoft", opset=1)
V = Values()
IMAGE = V.floats(2, 3, 4, 5)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("ExpandDims", [IMAGE, np.int32(-1)], {}),
        ("ExpandDims", [IMAGE, np.int32(1)], {"constant": [1]}),
        ("GatherND", [IMAGE, np.int32([[1, 2], [0, -1]])], {}),
        ("GridSample", [IMAGE, V.floats(2, 3, 3, 2)], {}),
        ("GridSample", [IMAGE, V.floats(2, 3, 3, 2)], {"mode": "bicubic", "align_corners": 1}),
        ("GridSample", [IMAGE, V.floats(2, 3, 3, 2)], {"mode": "nearest", "padding_mode": "border"}),
        ("Pad", [IMAGE[0, 0], np.int64([[1, 0, 2, -1]]), np.float32([7])], {}),
        ("Pad", [IMAGE[0, 0], np.int64([1, 0, 2, 1])], {"mode": "reflect"}),
        ("Range", [np.int32(2), np.int32(6)], {}),
        ("Range", [np.float32([2]), np.float32([0]), np.float32([-0.5])], {}),
        ("Trilu", [IMAGE], {}),
        ("Trilu", [IMAGE, np.int64(-1)], {"upper": 0}),
        ("Unique", [np.float32([3, 1, 3, 2, 1, 3])], {"outputs": 3}),
        ("TransposeMatMul", [IMAGE, IMAGE], {"transA": 1, "alpha": 0.5}),
        ("Inverse", [V.floats(2, 3, 3) + 3 * np.eye(3, dtype=np.float32)], {}),
        ("NhwcMaxPool", [V.integers(np.uint8, 2, 5, 6, 3)], {"kernel_shape": [2, 3], "strides": [2, 1]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_matches_onnxruntime(op_type, inputs, options):
    matches(op_type, inputs, **options)


def test_a_singular_matrix_spoils_only_its_own_inverse():
    (y,) = run("Inverse", [np.float32([[[1, 2], [2, 4]], [[2, 0], [0, 4]]])])
    support.assert_same(y, np.float32([np.full((2, 2), np.nan), [[0.5, 0], [0, 0.25]]]))


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [(3, 4), (1, 1)], ids=str)
def test_crop_and_resize(mode, size):
    boxes = np.float32([[0, 0, 1, 1], [0.9, 0.2, 0.2, 0.7], [-0.3, 0.4, 0.6, 1.3], [np.nan, 0, 1, 1]])
    inputs = [IMAGE, boxes[:3], np.int32([1, 0, 1]), np.int32(size)]
    matches("CropAndResize", inputs, mode=mode, extrapolation_value=9.0)
    (y,) = run("CropAndResize", [IMAGE, boxes[3:], np.int32([0]), np.int32(size)], mode=mode, extrapolation_value=9.0)
    assert (y[:, :, 0] == 9).all()


def test_a_box_must_lie_in_an_image_of_the_batch():
    with pytest.raises(InvalidArgument, match="batch index"):
        run("CropAndResize", [IMAGE, np.float32([[0, 0, 1, 1]]), np.int32([-1]), np.int32([2, 2])])


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("axes", [1, 2])
def test_qlinear_conv(channels_last, axes):
    v, scale, zero = Values(), np.float32(2**-6), np.uint8(128)
    x, w = v.integers(np.uint8, 2, *[4] * (1 + axes)), v.integers(np.uint8, 6, 2, *[3] * axes)
    inputs = [x, scale, zero, w, scale, zero, np.float32(0.25), zero, np.arange(6, dtype=np.int32)]
    matches("QLinearConv", inputs, constant=range(1, 9), channels_last=channels_last, group=2, pads=[1] * 2 * axes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_small_matrices_are_inverted_by_any_provider(dtype):
    x = np.array([[[0, 2, 1], [1e-4, 0, 3], [4, 1, 0]], [[1, 2, 3], [2, 4, 6], [0, 0, 1]], np.eye(3)[::-1]], dtype)
    proto, feeds = support.node_model("Inverse", [x], domain="com.microsoft", opset=1)
    support.assert_same(support.run(proto, feeds, "cpu-jit"), support.run(proto, feeds), atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"positive": 0, "seed": 2**32 - 5}], ids=["unsigned", "signed"])
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64", "float32", "float64", "str"])
def test_murmur_hash(dtype, options):
    if dtype == "str":
        x = strings("", "a", "ab", "abc", "abcd", "naïve", "wxyz", "a longer text, 文").reshape(2, 4)
    else:
        x = V.floats(2, 4, dtype=dtype) if "float" in dtype else V.integers(dtype, 2, 4)
    matches("MurmurHash3", [x], compare=partial(support.assert_same, rtol=0, atol=0), **options)
    if dtype == "int64":
        proto, feeds = support.node_model("MurmurHash3", [x], domain="com.microsoft", opset=1, **options)
        support.assert_same(support.run(proto, feeds, "cpu-jit"), support.run(proto, feeds), 0, 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("full", [False, True])
def test_quantized_embed_layer_normalization(dtype, full):
    v = Values()
    ids, segments = (v.rng.integers(count, size=(2, 5), dtype=np.int32) for count in (9, 2))
    tables = [v.integers(dtype, *shape) for shape in ((9, 8), (7, 8), (2, 8), (8,), (8,))]
    inputs = [ids, segments, *tables, np.int32([[1, 1, 1, 0, 0], [1] * 5]), *v.scales(5), *v.integers(dtype, 5)]
    for at in () if full else (1, 4, 7, 10, 15):
        inputs[at] = None
    matches("QEmbedLayerNormalization", inputs, outputs=2, constant=range(2, 7), epsilon=0.1)
