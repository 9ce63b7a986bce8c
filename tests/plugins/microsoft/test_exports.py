"""The com.microsoft operators that older exporters, and onnxruntime's own optimiser, wrote into models."""

from functools import partial

import numpy as np
import pytest

import support
from opdock.errors import InvalidArgument
from support.peer_nodes import Values, assert_matches_peer, run_node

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
