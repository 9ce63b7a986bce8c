"""com.microsoft's operators other than attention, against onnxruntime."""

import itertools
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import opdock
import support
from opdock import errors
from opdock_microsoft import opdock_schemas
from support.peer_nodes import Values, assert_matches_peer, run_node

matches = partial(assert_matches_peer, domain="com.microsoft", opset=1)
run = partial(run_node, domain="com.microsoft", opset=1)
each_byte = pytest.mark.parametrize("dtype", [np.uint8, np.int8])
close = partial(support.assert_same, atol=1e-4)


def within_one_step(got, want):
    """Rounding in another order moves a few values that are near a tie."""
    assert (got[0].shape, got[0].dtype) == (want[0].shape, want[0].dtype)
    steps = np.abs(got[0].astype(int) - want[0])
    assert steps.max() <= 1
    assert steps.mean() < 0.05


@pytest.fixture
def v():
    return Values()


@pytest.mark.parametrize("schema", opdock_schemas(), ids=lambda schema: schema.op_type)
def test_schemas_take_all_that_onnxruntime_takes(schema):
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    key = schema.domain, schema.op_type, schema.since_version
    (peer,) = (s for s in get_all_operator_schema() if (s.domain, s.name, s.since_version) == key)
    assert set(schema.attributes) == set(peer.attributes)
    assert set(schema.required) == {name for name, attribute in peer.attributes.items() if attribute.required}
    for ours, theirs in ((schema.input_parameters, peer.inputs), (schema.output_parameters, peer.outputs)):
        for parameter, formal in zip(ours, theirs, strict=True):
            assert parameter.optional or formal.option.name != "Optional"
            assert len(schema.allowed(parameter.constraint)) == len(formal.types)


def test_gelus(v):
    x, bias = v.floats(2, 3, 8), v.floats(8)
    matches("Gelu", [x])
    matches("BiasGelu", [x, bias])
    matches("FastGelu", [x])
    matches("FastGelu", [x, bias], constant=[1])
    matches("QuickGelu", [x], alpha=1.5)


def test_bias_add_and_bias_split_gelu(v):
    x, bias = v.floats(2, 3, 8), v.floats(8)
    support.assert_same(run("BiasAdd", [x, bias, x]), [2 * x + bias])
    support.assert_same(run("BiasSplitGelu", [x, bias]), [(x + bias)[..., :4] * run("Gelu", [x + bias])[0][..., 4:]])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_rounded_once(v, dtype):
    inputs = [v.floats(*shape, dtype=dtype) for shape in ((2, 3, 8), (2, 3, 8), (8,), (8,), (8,))]
    y, mean, inverse, total = run("SkipLayerNormalization", [x.astype(np.float32) for x in inputs], outputs=4)
    want = [y.astype(dtype), mean, inverse, total.astype(dtype)]
    support.assert_same(run("SkipLayerNormalization", inputs, outputs=4), want, 0, 0)


@pytest.mark.parametrize("op_type", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
@pytest.mark.parametrize("skip", [(2, 3, 8), (1, 3, 8), (3, 8)])
def test_skip_normalization(v, op_type, skip):
    inputs = [v.floats(2, 3, 8), v.floats(*skip), *v.floats(2 if "Simplified" in op_type else 3, 8)]
    matches(op_type, inputs[:3])
    proto, feeds = support.node_model(op_type, inputs, outputs=4, domain="com.microsoft", opset=1, epsilon=0.1)
    proto.graph.node[0].output[1:3] = ["", ""]
    del proto.graph.output[1:3]
    support.assert_same(support.run(proto, feeds), support.run_peer(proto, feeds))
    matches(op_type, inputs, outputs=4)


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_layer_normalization_is_in_the_default_domain(v, axis):
    x = v.floats(2, 3, 8)
    assert_matches_peer("SimplifiedLayerNormalization", [x, v.floats(*x.shape[axis:])], outputs=2, axis=axis, opset=14)


@pytest.mark.parametrize("outputs", [1, 3])
def test_layer_normalization_before_it_was_standard(v, outputs):
    assert_matches_peer(
        "LayerNormalization", [v.floats(2, 3, 8), *v.floats(2, 3, 8)], outputs=outputs, axis=1, opset=11
    )


@pytest.mark.parametrize("full", [False, True])
def test_embed_layer_normalization(v, full):
    ids, segments, positions = (v.rng.integers(count, size=(2, 5), dtype=np.int32) for count in (9, 2, 7))
    mask = np.array([[1, 1, 1, 0, 0], [1] * 5], np.int32)
    inputs = [ids, segments, v.floats(9, 8), v.floats(7, 8), v.floats(2, 8), v.floats(8), v.floats(8), mask, positions]
    if not full:
        inputs[1], inputs[4], inputs[7:] = None, None, []
    matches("EmbedLayerNormalization", inputs, outputs=3, constant=[2, 3])


@pytest.mark.parametrize("flags", list(itertools.product([0, 1], repeat=4)))
def test_fused_matmul(v, flags):
    options = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags))
    matches("FusedMatMul", [v.floats(3, 3, 3, 3), v.floats(3, 3, 3, 3)], alpha=0.5, **options)


def test_fused_matmul_does_not_transpose_a_vector(v):
    matches("FusedMatMul", [v.floats(3), v.floats(4, 3)], transA=1, transB=1)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("Tanh", None), ("LeakyRelu", [0.1]), ("Clip", [-1.0, np.inf]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_conv(v, activation, parameters):
    inputs = [v.floats(1, 4, 6, 6), v.floats(6, 2, 3, 3), v.floats(6), v.floats(1, 6, 3, 3)]
    options = {"group": 2, "pads": [1] * 4, "strides": [2, 2], "activation_params": parameters}
    matches("FusedConv", inputs, activation=activation, **options)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Sigmoid", {}),
        ("LeakyRelu", {"activation_alpha": 0.2}),
        ("Selu", {"activation_alpha": 1.5, "activation_gamma": 1.1}),
        ("ScaledTanh", {"activation_alpha": 2.0, "activation_beta": 0.3}),
        ("ParametricSoftplus", {"activation_alpha": 2.0, "activation_beta": 0.3}),
    ],
)
def test_fused_gemm(v, activation, parameters):
    inputs = [v.floats(3, 4), v.floats(5, 4), v.floats(5)]
    matches("FusedGemm", inputs, transB=1, alpha=0.5, beta=2.0, activation=activation, **parameters)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_pairwise_distances(v, metric):
    matches("CDist", [v.floats(3, 4), v.floats(5, 4)], metric=metric)


@pytest.mark.parametrize(
    "attributes",
    [{"activation": "Exp"}, {"activation": "com.microsoft.Gelu"}, {"auto_pad": "?"}, {"group": "1"}, {"pads": ["0"]}],
    ids=str,
)
def test_a_bad_attribute_is_an_error_that_names_it(v, attributes):
    with pytest.raises((errors.InvalidGraph, errors.InvalidArgument), match=next(iter(attributes))):
        run("FusedConv", [v.floats(1, 1, 3, 3), v.floats(1, 1, 3, 3)], **attributes)


def quantized(v, dtype, *shape):
    return [v.integers(dtype, *shape), v.scales(), v.integers(dtype) // 4 + dtype(96 * (dtype == np.uint8))]


@each_byte
def test_qlinear_zero_points_default_to_0(v, dtype):
    x, scale = v.integers(dtype, 9), v.scales()
    support.assert_same(run("QLinearAdd", [x, scale, None, np.zeros_like(x), scale, None, scale]), [x])


@each_byte
def test_qlinear_elementwise(v, dtype):
    a, b, y = quantized(v, dtype, 4, 5, 6), quantized(v, dtype, 5, 1), quantized(v, dtype)[1:]
    matches("QLinearAdd", a + b + y, compare=within_one_step)
    matches("QLinearMul", a + b + y, compare=within_one_step)
    matches("QLinearSigmoid", a + y, compare=within_one_step)
    matches("QLinearLeakyRelu", a + y, alpha=0.2, compare=within_one_step)


@each_byte
@pytest.mark.parametrize("channels_last", [0, 1])
def test_qlinear_pools(v, dtype, channels_last):
    inputs = quantized(v, dtype, 3, 7, 8, 9) + quantized(v, dtype)[1:]
    pools = partial(matches, inputs=inputs, channels_last=channels_last, compare=within_one_step)
    pools("QLinearGlobalAveragePool")
    pools("QLinearAveragePool", kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1])
    pools("QLinearAveragePool", kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)


@each_byte
@pytest.mark.parametrize("version", [11, 13])
def test_qlinear_softmax(v, dtype, version):
    inputs = [*quantized(v, dtype, 4, 5, 6), np.float32(1 / 256), dtype(np.iinfo(dtype).min)]
    proto, feeds = support.node_model("QLinearSoftmax", inputs, domain="com.microsoft", opset=1, axis=1)
    proto.graph.node[0].attribute.add(name="opset", i=version, type="INT")
    within_one_step(support.run(proto, feeds), support.run_peer(proto, feeds))


@each_byte
def test_qlinear_concat_where_and_conversions(v, dtype):
    a, b, y = quantized(v, dtype, 4, 9), quantized(v, dtype, 4, 9), quantized(v, dtype)[1:]
    matches("QLinearConcat", y + a + b, axis=-1, compare=within_one_step)
    matches("QLinearWhere", [v.floats(4, 9) > 0, *a, *b, *y], compare=within_one_step)
    matches("DequantizeLinear", a)
    matches("QuantizeLinear", [v.floats(4, 9), v.scales(4), v.integers(dtype, 4)], axis=0)


def narrow_weights(v, dtype, *shape):
    """Seven bits, since onnxruntime's sums of two products can saturate on x86."""
    return v.integers(dtype, *shape) // 2


@each_byte
@pytest.mark.parametrize("columns", [(), (5,)])
def test_integer_products(v, dtype, columns):
    a, a_scale, a_zero = quantized(v, np.uint8, 2, 3, 16)
    b, b_scale, b_zero = narrow_weights(v, dtype, 16, 5), v.scales(*columns), narrow_weights(v, dtype, *columns)
    matches("MatMulIntegerToFloat", [a, b, a_scale, b_scale, a_zero, b_zero, v.floats(5)])
    matches("MatMulIntegerToFloat", [a, b, a_scale, b_scale])
    matches("DynamicQuantizeMatMul", [v.floats(2, 3, 16), b, b_scale, b_zero, v.floats(5)], constant=[1, 2, 3])
    gemm = [a[0], a_scale, a_zero, b.T, b_scale, b_zero, v.integers(np.int16, 5).astype(np.int32)]
    matches("QGemm", gemm, transB=1, alpha=0.5)
    matches("QGemm", [*gemm, np.float32(0.3), np.uint8(120)], transB=1)


@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
@pytest.mark.parametrize("per_gate", [(), (16,)])
def test_dynamic_quantize_lstm_rounds_its_state(v, direction, count, per_gate):
    weights = [narrow_weights(v, np.int8, count, size, 16) for size in (3, 4)]
    parameters = [v.scales(count, *per_gate) / 4, np.zeros((count, *per_gate), np.int8)] * 2
    inputs = [v.floats(5, 2, 3), *weights, v.floats(count, 32), None, v.floats(count, 2, 4), None, None, *parameters]
    matches("DynamicQuantizeLSTM", inputs, outputs=3, direction=direction, hidden_size=4, compare=close)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("depth", [32, 40])
@pytest.mark.parametrize("zero_points", ["none", "packed", "float"])
def test_matmul_n_bits(v, bits, depth, zero_points):
    blocks = -(-depth // 16)
    b, scales, bias = v.integers(np.uint8, 5, blocks, 2 * bits), v.scales(5, blocks), v.floats(5)
    points = v.rng.integers(1 << bits, size=(5, blocks))
    fields = np.pad(points, ((0, 0), (0, -blocks % (8 // bits)))).reshape(5, -1, 8 // bits)
    packed = (fields << np.arange(0, 8, bits)).sum(axis=2).astype(np.uint8)
    inputs = [v.floats(2, 3, depth), b, scales, None if zero_points == "none" else packed, None, bias]
    options = {"K": depth, "N": 5, "bits": bits, "block_size": 16}
    if zero_points == "float":  # onnxruntime has this form for some widths only
        as_floats = [*inputs[:3], points.astype(np.float32), *inputs[4:]]
        close(run("MatMulNBits", as_floats, **options), run("MatMulNBits", inputs, **options))
    else:
        matches("MatMulNBits", inputs, constant=[1, 2, 3], compare=close, **options)


def test_matmul_n_bits_with_group_indices_and_flat_scales(v):
    groups = v.rng.permutation(np.arange(32, dtype=np.int32) // 16)
    inputs = [v.floats(3, 32), v.integers(np.uint8, 5, 2, 8), v.scales(10)]
    matches("MatMulNBits", [*inputs, None, groups], K=32, N=5, block_size=16, compare=close)
    # onnxruntime misreads zero points when there are group indices, even those that change nothing.
    multiply, points = partial(run, "MatMulNBits", K=32, N=5, block_size=16), v.integers(np.uint8, 5)
    close(multiply([*inputs, points, np.sort(groups)]), multiply([*inputs, points]))


def test_constant_n_bit_weights_leave_only_a_product(v):
    inputs = [v.floats(1, 2048), v.integers(np.uint8, 1024, 64, 16), v.scales(1024, 64)]
    options = {"K": 2048, "N": 1024, "block_size": 32, "constant": [1, 2]}
    proto, feeds = support.node_model("MatMulNBits", inputs, domain="com.microsoft", opset=1, **options)
    assert len(list(opdock.InferenceSession(proto, providers=["cpu-numpy"]).steps(feeds))) == 1


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zero_points", [False, True])
def test_gather_block_quantized_bytes(v, bits, zero_points):
    points = v.integers(np.uint8, 6, -(-3 * bits // 8)) if zero_points else None
    inputs = [v.integers(np.uint8, 6, 6 * bits), np.array([[5, -1], [0, 2]]), v.scales(6, 3), points]
    matches("GatherBlockQuantized", inputs, constant=[0, 2, 3], bits=bits, block_size=16)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 1), (2, 1), (-1, 0)])
def test_gather_block_quantized_nibbles(v, dtype, gather_axis, quantize_axis):
    shape = [20, 20, 4]
    data = v.integers(np.int8, *shape).astype(dtype)
    shape[quantize_axis] = 2
    inputs = [data, np.array([3, -1, 0], np.int32), v.scales(*shape), v.integers(np.int8, *shape).astype(dtype)]
    options = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16}
    matches("GatherBlockQuantized", inputs, constant=[0, 2, 3], **options)


def test_gather_block_quantized_gives_zeros_out_of_range(v):
    data = v.floats(3, 4, dtype=ml_dtypes.float8_e4m3fn)
    inputs = [data, np.array([1, 3, -4]), np.full((1, 1), 2, np.float32)]
    want = np.vstack([2 * data[1].astype(np.float32), np.zeros((2, 4), np.float32)])
    support.assert_same(run("GatherBlockQuantized", inputs, constant=[0, 2], block_size=0), [want])
