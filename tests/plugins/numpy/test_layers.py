"""Layers at sizes that take the blocked paths, cases that onnxruntime cannot judge, and bad input."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import support
from opdock.errors import InvalidArgument


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def run(op_type, *inputs, **options):
    return support.run(*support.node_model(op_type, inputs, **{"opset": 25, **options}))[0]


def assert_like_peer(op_type, *inputs, **options):
    proto, feeds = support.node_model(op_type, inputs, **options)
    support.assert_same(support.run(proto, feeds), support.run_peer(proto, feeds), 1e-4, 5e-4)


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((2, 32, 130, 90), (8, 32, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((1, 64, 120, 70), (8, 32, 5, 3), {"pads": [9, 0, 1, 2], "dilations": [2, 3], "group": 2}),
        ((1, 32, 150, 150), (4, 32, 3, 4), {"strides": [1, 2], "pads": [0, 3, 7, 0]}),
        ((1, 64, 30000), (8, 64, 7), {"dilations": [5], "pads": [15, 15]}),
        ((1, 16, 20, 30, 30), (4, 16, 3, 3, 3), {"pads": [1, 0, 1, 2, 1, 0]}),
        ((1, 3, 300, 200), (16, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 30, 3]}),
        ((40, 8, 24, 24), (8, 8, 3, 3), {}),
        ((1, 24, 90, 90), (48, 1, 3, 3), {"group": 24, "pads": [1, 1, 1, 1]}),
        ((2, 96, 14, 15), (96, 1, 5, 3), {"group": 96, "strides": [2, 1], "pads": [2, 1, 0, 1]}),
        ((2, 96, 9), (96, 1, 3), {"group": 96, "dilations": [2]}),
    ],
)
def test_a_convolution_in_blocks_has_no_seams(x, w, attributes):
    assert_like_peer("Conv", normal(*x), normal(*w), normal(w[0]), **attributes)


def test_a_transposed_convolution_in_blocks_has_no_seams():
    inputs = normal(2, 4, 120, 110), normal(4, 3, 5, 4), normal(6)
    assert_like_peer("ConvTranspose", *inputs, group=2, strides=[2, 3], dilations=[3, 1], pads=[4, 1, 0, 2])


def test_attention_in_blocks_has_no_seams():
    q, k, v = normal(3, 4, 520, 8), normal(3, 2, 520, 8), normal(3, 2, 520, 4)
    assert_like_peer("Attention", q, k, v, normal(520, 520), opset=23, is_causal=1)


def test_a_pool_with_a_long_window_matches_onnxruntime():
    assert_like_peer("MaxPool", normal(1, 2, 50, 60), kernel_shape=[20, 33], pads=[3, 0, 0, 9], strides=[3, 2])


def test_same_padding_is_never_negative():
    x = np.arange(6, dtype=np.float32).reshape(1, 1, 6)
    assert run("MaxPool", x, kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER").ravel().tolist() == [0, 3]


def test_a_transposed_convolution_with_same_padding_multiplies_the_size_by_the_stride():
    y = run("ConvTranspose", np.float32([[[1, 2]]]), np.float32([[[1]]]), strides=[3], auto_pad="SAME_UPPER")
    assert y.ravel().tolist() == [1, 0, 0, 2, 0, 0]


def test_a_stride_far_beyond_the_image_costs_nothing():
    y = run("ConvTranspose", np.float32([[[[2]]]]), np.float32([[[[3]]]]), strides=[2**30, 2**30])
    assert y.tolist() == [[[[6]]]]


def test_col2im_adds_overlapping_blocks_in_three_dimensions():
    blocks, want = normal(2, 3, 2, 3, 2, 4), np.zeros((5, 6, 5), np.float32)
    for i, j, k, a, b, c in np.ndindex(blocks.shape):
        want[a + 2 * i, 3 * b + j, c + k] += blocks[i, j, k, a, b, c]
    y = run("Col2Im", blocks.reshape(1, 12, 24), [5, 6, 5], [2, 3, 2], dilations=[2, 1, 1], strides=[1, 3, 1])
    support.assert_same(y[0, 0], want)


def test_an_average_does_not_count_what_overhangs_the_padding():
    y = run(
        "AveragePool", np.float32([[[1, 2, 3, 4, 5]]]), kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1
    )
    assert y.ravel().tolist() == [1.5, 3.5, 5]


def test_an_attention_mask_with_one_column_broadcasts():
    q, k, v = normal(2, 2, 3, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 6)
    support.assert_same(run("Attention", q, k, v, normal(3, 1)), run("Attention", q, k, v))


def test_a_lone_causal_query_sees_only_the_first_key():
    v = normal(1, 1, 5, 6)
    support.assert_same(run("Attention", normal(1, 1, 1, 4), normal(1, 1, 5, 4), v, is_causal=1), v[:, :, :1])


def test_the_shape_of_attention_scores_counts_a_past_of_unknown_length():
    proto = support.model(
        """g (float[1,1,2,4] q, float[1,1,past,4] cache) => (int64[4] size) {
            y, keys, values, scores = Attention(q, q, q, "", cache, cache)
            size = Shape(scores)
        }""",
        opset=23,
    )
    assert support.run(proto, {"q": normal(1, 1, 2, 4), "cache": normal(1, 1, 5, 4)})[0].tolist() == [1, 1, 2, 7]


@pytest.mark.parametrize("op_type", ["LayerNormalization", "InstanceNormalization"])
def test_a_large_offset_does_not_spoil_a_normalisation(op_type):
    x = np.tile(np.float32([9999, 10001]), (1, 1, 5000))
    support.assert_same(run(op_type, x, np.float32([1]), np.float32([0])), x - 10000, 1e-3)


def test_integer_products_are_exact_beyond_the_precision_of_floats():
    a, b = np.array([[2**53 + 1, 1]]), np.array([[3], [2]])
    assert run("MatMul", a, b).item() == run("Einsum", a, b, equation="ij,jk").item() == 3 * 2**53 + 5
    assert run("Gemm", a, b, np.array([1]), alpha=2.0, beta=-1.0).item() == 6 * 2**53 + 9


def extreme_bytes(*shape):
    return np.random.default_rng(shape).choice(np.uint8([251, 253, 255]), shape)


def test_a_long_quantised_product_is_exact():
    a, b, zero = extreme_bytes(2, 3, 5000), extreme_bytes(5000, 4).view(np.int8) + 125, np.int8([-128, 0, 1, 127])
    support.assert_same(run("MatMulInteger", a, b, None, zero), a.astype(np.int32) @ (b.astype(np.int32) - zero))


@pytest.mark.parametrize("shape", [(200, 3, 3), (2, 25, 25)], ids=["channels", "taps"])
def test_a_deep_quantised_convolution_is_exact(shape):
    x, w = extreme_bytes(1, 2 * shape[0], *shape[1:]), extreme_bytes(2, *shape)
    want = (x.reshape(w.shape).astype(np.int32) * w).sum((1, 2, 3))
    assert run("ConvInteger", x, w, group=2).ravel().tolist() == want.tolist()


def test_a_quantised_product_takes_8_bit_floats():
    a, b, zero = (np.float32(x).astype("float8_e4m3fn") for x in ([[1.5, -2]], [[4], [0.5]], 0))
    scale = np.float32(0.5)
    assert run("QLinearMatMul", a, scale, zero, b, scale, zero, scale, zero).astype(float).item() == 2.5


FORMATS = (
    "q1_0:36 q2_0:72 q4_0:144 q4_1:160 q5_0:176 q5_1:192 q8_0:272 q8_1:288 q2_k:84 q3_k:110 q4_k:144 q5_k:176 "
    "q6_k:210 q8_k:292 tq1_0:54 tq2_0:66 iq1_s:50 iq1_m:56 iq2_xxs:66 iq2_xs:74 iq2_s:82 iq3_xxs:98 iq3_s:110 "
    "iq4_nl:144 iq4_xs:136 mxfp4:136 nvfp4:144"
)
"""Each with its bytes for 256 elements."""


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "size"), [entry.split(":") for entry in FORMATS.split()])
def test_a_packed_format_decodes_bit_for_bit_as_in_onnx(name, size):
    data = np.random.default_rng(0).integers(0, 256, 40 * int(size), np.uint8)
    proto, feeds = support.node_model("DequantizePacked", [data], opset=29, format=f"gguf:{name}", shape=[20, 512])
    support.assert_same(support.run(proto, feeds), ReferenceEvaluator(proto).run(None, feeds), 0, 0)


def test_a_scale_of_a_third_takes_every_third_element():
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    assert run("Resize", np.arange(9), None, np.float32([1 / 3]), **options).tolist() == [0, 3, 6]


def test_blended_integers_are_rounded_and_saturate():
    x = np.uint8([0, 0, 255, 255])
    want = run("Resize", x.astype(np.float64), None, None, [8], mode="cubic")
    assert want.min() < 0 and want.max() > 255
    assert run("Resize", x, None, None, [8], mode="cubic").tolist() == np.rint(want).clip(0, 255).tolist()


def test_a_crop_applies_to_an_axis_that_keeps_its_size():
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear"}
    assert run("Resize", np.float32([0, 2, 4]), np.float32([0.5, 1]), None, [3], **options).tolist() == [2, 3, 4]


@pytest.mark.parametrize("first", ["Relu", "Affine", "LeakyRelu", "HardSigmoid", "Elu", "Softsign", "Softplus"])
def test_a_recurrent_layers_activation_takes_its_alpha_and_beta(first):
    options = {"activations": [first], "activation_alpha": [0.3], "activation_beta": [0.4], "hidden_size": 4}
    assert_like_peer("RNN", normal(3, 2, 5), normal(1, 4, 5), normal(1, 4, 4), **options)


def test_an_lstm_clips_the_input_of_every_activation():
    ones, cell = np.ones((1, 4, 1), np.float32), np.float32([[[50]]])
    y = run("LSTM", cell, ones, ones, None, None, None, cell, hidden_size=1, clip=0.5)
    assert y.item() == pytest.approx(np.tanh(0.5) / (1 + np.exp(-0.5)))


def test_a_batch_first_layout_only_transposes():
    x, w, r = normal(5, 3, 2), normal(2, 12, 2), normal(2, 12, 4)
    options = {"hidden_size": 4, "direction": "bidirectional"}
    want = run("GRU", x, w, r, **options).transpose(2, 0, 1, 3)
    support.assert_same(run("GRU", x.swapaxes(0, 1), w, r, layout=1, **options), want)


IMAGE, ONE = normal(1, 2, 4, 4), np.float32([1])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "cause"),
    [
        ("Conv", [IMAGE, normal(1, 3, 1, 1)], {}, "do not suit 2 channels"),
        ("Conv", [IMAGE, normal(3, 2, 1, 1), ONE], {}, "one value for each of the 3"),
        ("Conv", [IMAGE, normal(1, 2, 9, 9)], {}, "does not fit"),
        ("ConvTranspose", [IMAGE, normal(3, 1, 1, 1)], {}, "do not suit 2 channels"),
        ("MatMul", [IMAGE, normal(3, 3)], {}, "inner dimensions"),
        ("MaxUnpool", [IMAGE, np.full(IMAGE.shape, -1)], {"kernel_shape": [1, 1]}, "indices must be from 0"),
        ("BatchNormalization", [IMAGE, ONE, ONE, ONE, ONE], {}, r"channels need \[2\]"),
        ("Resize", [IMAGE, None, np.float32([1, 1, np.nan, 1])], {}, "must be positive"),
        ("Resize", [IMAGE, None, None, [4, 4]], {}, "with 4 values"),
        ("RoiAlign", [IMAGE, np.float32([[0, 0, 1, 1]]), [-1]], {}, "batch index"),
        ("RoiAlign", [IMAGE, np.float32([[0, 0, 1e9, 1e9]]), [0]], {}, "far more samples"),
        ("RNN", [normal(2, 1, 1), normal(1, 1, 1), normal(1, 1, 1), None, np.int32([3])], {}, "from 0 to 2"),
        ("Attention", [IMAGE, normal(1, 2, 4, 3), IMAGE], {}, "do not suit"),
        ("RotaryEmbedding", [IMAGE, normal(3, 2), normal(3, 2), [[0, 1, 2, 3]]], {}, "position is out of range"),
        ("SoftmaxCrossEntropyLoss", [normal(1, 3), [-1]], {}, "label is out of range"),
        ("QuantizeLinear", [IMAGE, normal(4)], {}, r"expected \[2\]"),
        ("GroupedMatMul", [normal(1, 2), normal(2, 2, 2), [[-1]]], {"opset": 29}, "group -1"),
        ("DequantizePacked", [np.uint8([0])], {"opset": 29, "format": "gguf:q4_0", "shape": [32]}, "needs 18 bytes"),
    ],
)
def test_bad_input_is_refused_with_its_cause(op_type, inputs, attributes, cause):
    with pytest.raises(InvalidArgument, match=cause):
        run(op_type, *inputs, **attributes)


@pytest.mark.parametrize("provider", ["cpu-numpy", "CPUExecutionProvider"])
def test_a_mask_short_of_keys_is_an_error_before_attention_24(provider):
    x, mask = np.ones((1, 1, 4, 2), np.float32), np.zeros((4, 3), np.float32)
    assert support.run(*support.node_model("Attention", [x, x, x, mask], opset=24), provider)[0].shape == x.shape
    with pytest.raises(InvalidArgument, match="broadcast"):
        support.run(*support.node_model("Attention", [x, x, x, mask], opset=23), provider)
