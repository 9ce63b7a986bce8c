"""The forms that Chromium refuses or gets wrong: the API predicts them, and the provider and the export avoid them."""

import re

import numpy as np
import pytest

import browser
from graphs import numbers, on_webnn
from opdock_webnn import MLGraphBuilder, NotSupportedError, create_context
from opdock_webnn.provider.chromium import large
from support import assert_same, model, node_model, run

single = np.float32
IMAGE, SPECIAL = numbers(1, 2, 6, 6), single([np.nan, np.inf, -np.inf, 0, 1, 30])
FAR = single([0.1, 1234.567]).repeat(768).reshape(1, 2, 768)
QUANTIZED_CONV = model("""g (float[1,2,6,6] x) => (float[1,1,6,6] y) <float s = {0.03}, uint8 z = {123},
                                                                      float[1,2,1,1] w = {2, 1}> {
    q = QuantizeLinear(x, s, z)
    d = DequantizeLinear(q, s, z)
    c = Conv(d, w)
    r = QuantizeLinear(c, s, z)
    y = DequantizeLinear(r, s, z) }""")


def fixed(op_type, *inputs, **attributes):
    return node_model(op_type, inputs, constant=range(1, len(inputs)), **attributes)


def pool(op_type, **attributes):
    return fixed(op_type, IMAGE, **{"kernel_shape": [2, 3], **attributes})


# Each case has the text that an export must not have, since it is the faulty form, or else the text of its remedy.
AVOIDED = {
    "padded average": (pool("AveragePool", pads=[1, 1, 0, 2]), "padding"),
    "overhanging average": (pool("AveragePool", strides=[2, 2], ceil_mode=1), "padding"),
    "dilated average": (pool("AveragePool", dilations=[2, 2], pads=[1] * 4), "dilations"),
    "dilated maximum": (pool("MaxPool", dilations=[2, 1], pads=[1] * 4, strides=[1, 2]), "dilations"),
    "dilated L2": (pool("LpPool", dilations=[1, 2]), "dilations"),
    "padded L2": (pool("LpPool", auto_pad="SAME_UPPER"), "padding"),
    "grouped": (fixed("ConvTranspose", IMAGE, numbers(2, 2, 3, 2), numbers(4), group=2, strides=[2, 3]), "convTrans"),
    "dilated": (fixed("ConvTranspose", IMAGE, numbers(2, 1, 2, 2), dilations=[2, 1], pads=[1] * 4), "convTrans"),
    "cropped": (fixed("ConvTranspose", IMAGE, numbers(2, 1, 2, 2), pads=[1] * 4), "padding"),
    "edges": (fixed("Pad", IMAGE, np.int64([0, 0, 1, 2, 0, 0, 2, 0]), mode="edge"), "edge"),
    "tied neighbours": (fixed("Resize", IMAGE, None, None, np.int64([1, 2, 3, 3])), "resample2d"),
    "wide stride": (fixed("Slice", numbers(4), *np.int64([[0], [1], [0], [3]])), "strides"),
    "fed gather": (node_model("GatherElements", [numbers(2, 3), np.int64([[-1], [1]])], axis=1), "gatherElements"),
    "fed scatter": (node_model("ScatterElements", [numbers(3, 2), np.int64([[-1, 1]]), numbers(1, 2)]), "scatterEl"),
    "repeated index": (fixed("ScatterElements", numbers(3), np.int64([2, 0, -1]), numbers(3) + 9), "scatterEl"),
    "mask": (fixed("Trilu", np.full((2, 3, 4), -np.inf, single), np.int64(1)), "triangular"),
    "large terms": (fixed("ReduceLogSumExp", single([[200, 201], [-200, -201]]), np.int64([1])), "reduceLogSumExp"),
    "infinite L2": (fixed("ReduceL2", single([np.inf, 1])), "reduceL2"),
    "infinite sum": (fixed("ReduceLogSum", single([np.inf, 1])), "reduceLogSum"),
    "quantised convolution": ((QUANTIZED_CONV, {"x": IMAGE}), ".quantizeLinear"),
    "negative scale": (fixed("DequantizeLinear", np.int8([1, 2]), single(-2)), "dequantizeLinear"),
}
REMEDIED = {
    **{op_type: (fixed(op_type, SPECIAL), ".where") for op_type in ("Exp", "Log", "Sqrt")},
    "Log1p": (fixed("Log1p", SPECIAL, opset=29), ".lesser"),
    "Max": (node_model("Max", [SPECIAL, SPECIAL[::-1]]), ".isNaN"),
    "Softplus": (fixed("Softplus", single([-200, 0, 200])), ".relu"),
    "negative power": (node_model("Pow", [np.int32([2, -1, 3]), np.int32([-1, -3, 2])]), ".abs"),
    "constant row": (fixed("LayerNormalization", FAR, numbers(768), epsilon=1e-12), ".sub"),
    "constant plane": (fixed("InstanceNormalization", FAR, numbers(2), numbers(2), epsilon=1e-12), ".sub"),
}
CASES = AVOIDED | REMEDIED


@pytest.fixture
def exported(export, tmp_path):
    def exported(proto, feeds):
        for name, array in feeds.items():
            np.save(tmp_path / f"{name}.npy", array)
        assert export(proto, *(f"--input={name}={tmp_path / name}.npy" for name in feeds)) == 0
        return tmp_path / "out"

    return exported


@pytest.mark.parametrize("name", CASES)
def test_an_export_avoids_the_form_by_default(exported, capsys, name):
    (proto, feeds), text = CASES[name]
    assert (text in (exported(proto, feeds) / "model.js").read_text()) == (name in REMEDIED)
    assert not capsys.readouterr().err
    assert_same(on_webnn(proto, feeds, limits="chromium"), run(proto, feeds), atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_the_other_form_is_right_in_the_browser(chromium, exported, name):
    with browser.opened(chromium, exported(*CASES[name][0])) as page:
        assert page.inner_text("#verdict").startswith("Passed"), page.inner_text("body")


@pytest.mark.parametrize(
    "case",
    [
        fixed("MatMul", numbers(2, 3, 20), numbers(20, 31)),
        fixed("Gemm", numbers(3, 20), numbers(31, 20), numbers(31), transB=1, alpha=2.0, beta=0.5),
        node_model("Gather", [numbers(20, 31), np.int64([[3, -1]])], constant=[0]),
    ],
)
def test_a_constant_that_is_too_large_is_used_in_pieces(exported, monkeypatch, case):
    monkeypatch.setattr(large, "MOST_CONSTANT_BYTES", 1000)
    assert len(re.findall(r'weight\("float32", \[\d+, \d+\]', (exported(*case) / "model.js").read_text())) == 3
    assert_same(on_webnn(*case, limits="chromium"), run(*case), atol=1e-5)


def per_tensor(b):
    return [b.constant(np.ones((1, 1, 1, 1), each)) for each in ("float32", "uint8")]


def quantized_convolution_of_floats(b, x):
    image = b.dequantize_linear(b.cast(x, "uint8"), *per_tensor(b))
    return b.quantize_linear(b.conv2d(image, b.constant(numbers(1, 2, 1, 1))), *per_tensor(b))


@pytest.mark.parametrize(
    ("reason", "call"),
    [
        ("dilated pooling", lambda b, x: b.max_pool2d(x, window_dimensions=[2, 2], dilations=[2, 2])),
        ("wrong values", lambda b, x: b.average_pool2d(x, padding=[1] * 4)),
        ("dilations or groups", lambda b, x: b.conv_transpose2d(x, b.constant(numbers(2, 1, 2, 2)), groups=2)),
        ("only as", lambda b, x: b.conv_transpose2d(x, b.constant(numbers(2, 1, 2, 2)), padding=[1] * 4)),
        ("edge", lambda b, x: b.pad(x, [1] * 4, [1] * 4, mode="edge")),
        ("constant indices", lambda b, x: b.gather_elements(x, b.cast(x, "int32"))),
        ("crashes", lambda b, x: b.quantize_linear(b.max_pool2d(x), *per_tensor(b))),
        ("crashes", quantized_convolution_of_floats),
    ],
)
def test_the_api_refuses_it_under_chromiums_limits(reason, call):
    builder = MLGraphBuilder(create_context(["cpu-numpy"], limits="chromium"))
    with pytest.raises(NotSupportedError, match=reason):
        call(builder, builder.input("x", "float32", IMAGE.shape))
