"""float16's narrow range, scales that WebNN leaves undefined, and inputs that an output does not read."""

import numpy as np
import pytest

from graphs import compute, numbers, on_webnn, webnn_calls
from opdock_webnn import MLGraphBuilder
from support import assert_same, model, node_model, run

half, single = np.float16, np.float32
ZEROS, ONES, TINY = np.zeros((1, 2, 4), half), np.ones(2, half), {"epsilon": 1e-12}
LARGE = half([[[300, -400, 500, 600]]])
NARROWING = [
    ("LayerNormalization", [ZEROS, np.ones(4, half)], TINY),
    ("LayerNormalization", [half([[0, 1e-4]]), ONES], {"epsilon": 1e-8, "outputs": 3}),
    ("RMSNormalization", [half([[6e4, 1e-3]]), half([1, 6e4])], TINY),
    ("InstanceNormalization", [ZEROS, ONES, ONES], TINY),
    ("GroupNormalization", [ZEROS, ONES, ONES], {"num_groups": 2, **TINY}),
    ("BatchNormalization", [ZEROS, ONES, ONES, 0 * ONES, 0 * ONES], TINY),
    ("BatchNormalization", [LARGE, single([1e5]), single([0]), single([300.1]), single([1e10])], {}),
    ("Gemm", [half([[6e4]]), half([[6e4]])], {"alpha": 1e-9}),
    ("Gemm", [half([[1]]), half([[1]]), half([1e-4])], {"beta": 1e5}),
    ("LeakyRelu", [half([-6e4])], {"alpha": 1e-8}),
    ("Elu", [half([-1e-3])], {"alpha": 1e6}),
    ("Selu", [half([1e-3, -1e-3])], {"gamma": 1e6}),
    ("HardSigmoid", [half([6e4])], {"alpha": 1e-8, "beta": 0.0}),
    ("Mean", [half([6e4]), half([6e4])], {}),
    ("Sum", [half([6e4]), half([6e4]), half([-6e4])], {}),
    ("Pow", [half([-1]), np.int32([2049])], {}),
    ("Pow", [half([6e4]), single([1.0004])], {}),
    ("ReduceL2", [LARGE], {}),
    ("LpPool", [LARGE], {"kernel_shape": [2]}),
    ("Attention", [LARGE[None], LARGE[None], LARGE[None]], {}),
    ("DequantizeLinear", [np.int32([10**8]), single(1e-9)], {"output_dtype": 10}),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), NARROWING)
def test_what_float16_cannot_hold_is_not_narrowed(op_type, inputs, attributes):
    proto, feeds = node_model(op_type, inputs, opset=23, **attributes)
    wide = [each.astype(single) if each.dtype == half else each for each in inputs]
    options = {name: value for name, value in attributes.items() if name != "output_dtype"}
    for got, want in zip(on_webnn(proto, feeds), run(*node_model(op_type, wide, opset=23, **options)), strict=True):
        assert np.isfinite(got).all()
        np.testing.assert_allclose(got, want, rtol=1e-3)


@pytest.mark.parametrize("back_end", ["cpu-numpy", "cpu-jit"])
def test_each_float16_operation_of_the_api_rounds(back_end):
    y = compute(lambda b, x, one: b.sub(b.add(x, one), x), half([2048]), half([1]), providers=[back_end])
    assert y == 0


def test_the_statistics_of_a_constant_row_far_from_zero():
    inputs = [np.full((1, 768), 1234.567, single), np.ones(768, single)]
    y, _, inverse = on_webnn(*node_model("LayerNormalization", inputs, outputs=3, **TINY))
    assert np.abs(y).max() < 1e-3
    np.testing.assert_allclose(inverse, 1e6, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("constant", [(), (1, 2)])
@pytest.mark.parametrize(
    ("scale", "attributes"),
    [
        (single(0), {}),
        (single(-0.5), {}),
        (single([0.5, -2]), {"axis": 0}),
        (single([[1, 0], [-1, 2]]), {"block_size": 2}),
    ],
)
def test_a_scale_that_is_not_positive_never_reaches_webnn(monkeypatch, scale, attributes, constant):
    calls, x = quantizing_calls(monkeypatch), single([[1.5, -2.5, 0, 300], [7, -7, 0.2, -300]])
    parameters = scale, np.full(scale.shape, 3, np.int8)
    for op_type, data in ("QuantizeLinear", x), ("DequantizeLinear", np.int8(x.clip(-9, 9))):
        proto, feeds = node_model(op_type, [data, *parameters], constant=constant, **attributes)
        assert_same(on_webnn(proto, feeds), run(proto, feeds))
    assert calls == [[], []]


def test_a_float16_quotient_is_rounded_to_float16_before_it_is_quantised():
    proto, feeds = node_model("QuantizeLinear", [half([9.55]), half(0.1)], constant=[1])
    assert on_webnn(proto, feeds)[0].tolist() == run(proto, feeds)[0].tolist() == [96]  # the exact quotient is 95.49


def test_only_a_constant_scale_is_left_to_webnn(monkeypatch):
    quantized, dequantized = quantizing_calls(monkeypatch)
    proto = model("""g (float[2] x, float fed) => (float[2] y) <float fixed = {0.5}> {
        computed = Neg(fed)
        q = QuantizeLinear(x, fixed)
        y = DequantizeLinear(q, computed) }""")
    assert on_webnn(proto, {"x": single([1, 2]), "fed": np.array(1, single)})[0].tolist() == [-2, -4]
    assert quantized
    assert not dequantized


def quantizing_calls(monkeypatch):
    return [webnn_calls(monkeypatch, MLGraphBuilder, method) for method in ("quantize_linear", "dequantize_linear")]


@pytest.mark.parametrize("garbage", [np.nan, np.inf])
@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("hidden_by", ["lengths", "mask"])
def test_attention_does_not_read_the_unused_part_of_a_cache(hidden_by, queries, garbage):
    q, cache, lengths = numbers(2, 4, queries, 8), numbers(2, 2, 6, 8), np.int64([3, 5])
    used = np.arange(6) < lengths.reshape(2, 1, 1, 1)
    rest = [None, None, None, lengths] if hidden_by == "lengths" else [used]
    dirty = np.where(used.swapaxes(2, 3), cache, single(garbage))
    options = {"opset": 24, "is_causal": int(hidden_by == "lengths")}
    wanted = run(*node_model("Attention", [q, cache, cache, *rest], **options))
    assert_same(on_webnn(*node_model("Attention", [q, dirty, dirty, *rest], **options)), wanted, atol=1e-5)


def test_causal_attention_does_not_read_a_later_value():
    x, v = numbers(1, 1, 3, 2), numbers(1, 1, 3, 2)
    v[0, 0, 2, 0] = np.nan
    (y,) = on_webnn(*node_model("Attention", [x, x, v], opset=23, is_causal=1))
    assert np.array_equal(np.isnan(y), np.isnan(v))


def test_resizing_does_not_read_a_neighbour_of_no_weight():
    inputs = [single([[[[1, np.nan, 3]]]]), None, None, np.int64([1, 1, 1, 9])]
    (y,) = on_webnn(*node_model("Resize", inputs, constant=[3], mode="linear"))
    assert y.ravel()[[0, 1, 7, 8]].tolist() == [1, 1, 3, 3]
