"""Quantised models: their weights stay quantised in an export, and with OPDOCK_BROWSER they run in a browser."""

import ml_dtypes
import numpy as np
import pytest

import browser
from graphs import numbers, on_webnn
from opdock import InferenceSession
from support import assert_same, model, node_model, run


def integers(low, high, dtype, *shape):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def scales(*shape):
    return np.float32(0.02) * numbers(*shape)


def qdq_network():
    """A pointwise and a depthwise convolution, as onnxruntime's quantiser writes them."""
    constants = {"s": np.float32(0.05), "z": np.uint8(120), "bias": integers(-900, 900, np.int32, 64)}
    constants |= {"w": integers(-127, 128, np.int8, 64, 64, 1, 1), "deep": integers(-127, 128, np.int8, 64, 1, 3, 3)}
    constants |= {"ws": abs(scales(64)) / 9, "wz": np.zeros(64, np.int8), "bs": abs(scales(64)) / 180}
    text = """g (float[1,64,6,6] x) => (float[1,64,4,4] y) {
        wf = DequantizeLinear<axis=0>(w, ws, wz)
        df = DequantizeLinear<axis=0>(deep, ws, wz)
        bf = DequantizeLinear<axis=0>(bias, bs)
        xq = QuantizeLinear(x, s, z)  xf = DequantizeLinear(xq, s, z)
        c = Conv(xf, wf, bf)
        cq = QuantizeLinear(c, s, z)  cf = DequantizeLinear(cq, s, z)
        d = Conv<group=64>(cf, df)
        dq = QuantizeLinear(d, s, z)  y = DequantizeLinear(dq, s, z) }"""
    return model(text, constants=constants)


def product(body, **constants):
    return model(f"g (float[3,100] x) => (float[3,64] y) {{ {body} }}", constants=constants, com_microsoft=1)


def blocked(dtype, low, has_zero_points):
    return product(
        f"f = DequantizeLinear<axis=0, block_size=32>(w, s{', z' * has_zero_points})  y = MatMul(x, f)",
        w=integers(low, low + 16, dtype, 100, 64),
        s=scales(4, 64),
        z=integers(low, low + 16, dtype, 4, 64),
    )


def n_bits(bits, zero_points):
    return product(
        f"y = com.microsoft.MatMulNBits<K=100, N=64, bits={bits}, block_size=32>(x, w, s, z)",
        w=integers(0, 256, np.uint8, 64, 4, 4 * bits),
        s=scales(64, 4),
        z=zero_points,
    )


DYNAMIC = product(
    """q, step, zero = DynamicQuantizeLinear(x)
    sums = MatMulInteger(q, w, zero, z)  wide = Cast<to=1>(sums)  both = Mul(step, s)  y = Mul(wide, both)""",
    w=integers(0, 256, np.uint8, 100, 64),
    z=integers(100, 150, np.uint8, 64),
    s=scales(64),
)
TABLE = model(
    """g (int64[2,3] at) => (float[2,3,63] y) { y = com.microsoft.GatherBlockQuantized<block_size=32>(w, at, s, z) }""",
    constants={
        "w": integers(0, 16, ml_dtypes.uint4, 100, 63),
        "s": scales(100, 2),
        "z": integers(0, 16, ml_dtypes.uint4, 100, 2),
    },
    com_microsoft=1,
)
# Each model, and the bytes of its quantised weights. Short last blocks are filled up.
MODELS = {
    "QDQ": (qdq_network(), 64 * 73),
    "dynamic": (DYNAMIC, 6400),
    "int4 blocks": (blocked(ml_dtypes.int4, -8, True), 4096),
    "uint4 blocks": (blocked(ml_dtypes.uint4, 0, False), 4096),
    "MatMulNBits": (n_bits(4, integers(0, 256, np.uint8, 64, 2)), 4096),
    "MatMulNBits of 8 bits": (n_bits(8, integers(0, 256, np.uint8, 64, 4)), 8192),
    "table": (TABLE, 3200),
}
each_model = pytest.mark.parametrize(("proto", "size"), MODELS.values(), ids=MODELS)


@each_model
def test_the_weights_stay_quantised(export, tmp_path, proto, size):
    assert export(proto, "--limits", "chromium") == 0
    assert size <= (tmp_path / "out/weights.bin").stat().st_size < size + 1400


@each_model
def test_the_graph_of_an_export_gives_opdocks_result(proto, size):
    (fed,) = InferenceSession(proto).get_inputs()
    feeds = {fed.name: numbers(*fed.shape) if fed.name == "x" else np.int64([[0, 99, -1], [100, -101, 5]])}
    step = 0.051 if size == 64 * 73 else 1e-3
    assert_same(on_webnn(proto, feeds, limits="chromium"), run(proto, feeds), atol=step)


@each_model
def test_it_runs_in_the_browser_with_its_weights_expanded_or_not(chromium, export, tmp_path, proto, size):
    assert export(proto) == 0
    for expands in "true", "false":
        with browser.opened(chromium, tmp_path / "out", f"expandWeights={expands}") as page:
            assert page.inner_text("#verdict").startswith("Passed"), page.inner_text("body")


def test_four_bits_are_widened_in_a_browser_without_int4(chromium, export, tmp_path):
    assert export(MODELS["MatMulNBits"][0]) == 0
    script = """async () => {
        const {load} = await import("./model.js"), x = Float32Array.from({length: 300}, (_, at) => at % 7);
        const results = [await (await load({expandWeights: false}))({x})];
        MLContext.prototype.opSupportLimits = () => ({dequantizeLinear: {input: {dataTypes: ["int8"]}}});
        delete MLGraphBuilder.prototype.dequantizeLinear;
        results.push(await (await load())({x}));
        return results.map(({y}) => [...y]); }"""
    with browser.opened(chromium, tmp_path / "out") as page:
        native, widened = page.evaluate(script)
    np.testing.assert_allclose(widened, native, atol=1e-3)


@pytest.mark.parametrize("constant", [(), (1,)])
@pytest.mark.parametrize(
    ("op_type", "x_shape", "w_shape"),
    [("MatMulInteger", (2, 9000), (9000, 3)), ("ConvInteger", (1, 64, 30, 30), (64, 64, 3, 3))],
)
def test_sums_of_integers_are_exact_beyond_float32(op_type, x_shape, w_shape, constant):
    inputs = [integers(200, 256, np.uint8, *shape) for shape in (x_shape, w_shape)]
    proto, feeds = node_model(op_type, inputs, constant=constant)
    (expected,) = run(proto, feeds)
    assert expected.min() > 2**24
    np.testing.assert_array_equal(on_webnn(proto, feeds, providers=None)[0], expected, strict=True)
