"""Products of bytes, and QDQ models that run on them."""

import numpy as np
import pytest

import opdock
from support import assert_same, model, run
from support.guard_zones import run_each_guarded, run_guarded
from support.quantized import bias, qdq_model, weights, whole_range

each_type = pytest.mark.parametrize("dtype", ["uint8", "int8"])


def session_of(proto):
    return opdock.InferenceSession(proto, providers=["cpu-jit"], fallback=False)


def assert_exact(monkeypatch, proto, *stream):
    for feeds, results in zip(stream, run_each_guarded(monkeypatch, proto, stream)):
        for result, expected in zip(results, run(proto, feeds), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)


@each_type
@pytest.mark.parametrize("weight_type", ["uint8", "int8"])
@pytest.mark.parametrize("pairs", [9, 39])  # only the wider reaches the matrix registers
def test_the_largest_products_do_not_saturate(monkeypatch, dtype, weight_type, pairs):
    ends, other_ends = (np.array([np.iinfo(each).min, np.iinfo(each).max], each) for each in (dtype, weight_type))
    x, w = np.repeat(ends[:, None], 2001, 1), np.tile(other_ends, (2001, pairs))
    proto = model(f"g ({dtype}[2,2001] x) => (y) {{ y = MatMulInteger(x, w) }}", constants={"w": w})
    np.testing.assert_array_equal(run_guarded(monkeypatch, proto, {"x": x})[0], x.astype(int) @ w.astype(int))


@each_type
@pytest.mark.parametrize(
    ("depth", "columns"),
    [(0, 5), (5, 0), (1, 1), (3, 40), (17, 9), (64, 300), (130, 300), (128, 64), (4500, 33), (4500, 65)],
)
@pytest.mark.parametrize("weight_type", ["uint8", "int8"])
def test_a_product_is_exact_for_any_rows_and_a_fed_zero_point(monkeypatch, dtype, depth, columns, weight_type):
    constants = {"w": whole_range(weight_type, depth, columns), "wz": whole_range(weight_type, columns)}
    text = f"g ({dtype}[b,n,{depth}] x, {dtype} z) => (y) {{ m = Max(x, x) y = MatMulInteger(m, w, z, wz) }}"
    shapes = (2, 3), (1, 1), (3, 131), (2, 0)
    stream = [{"x": whole_range(dtype, *each, depth), "z": np.array(each[1] % 99, dtype)} for each in shapes]
    assert_exact(monkeypatch, model(text, constants=constants), *stream)


@each_type
@pytest.mark.parametrize(
    ("filters", "attributes"),
    [
        ((20, 3, 7, 7), "pads = [3, 3, 3, 3], strides = [2, 2]"),
        ((70, 3, 7, 7), "pads = [3, 3, 3, 3], strides = [2, 2]"),
        ((33, 8, 3, 3), "strides = [1, 2]"),
        ((80, 15, 3, 3), "pads = [1, 1, 1, 1]"),
        ((130, 30, 2, 3), "group = 2, dilations = [1, 2]"),
        ((40, 24, 1, 1), "strides = [2, 2]"),
        ((5, 6, 1, 1), "pads = [1, 0, 0, 2]"),
        ((6, 5, 2, 3), "group = 3, pads = [0, 1, 1, 0]"),
        ((8, 7, 3, 2), "dilations = [2, 3], pads = [2, 2, 2, 2]"),
        ((8, 5, 2, 2), "dilations = [40, 9], pads = [30, 9, 30, 9]"),
        ((8, 5, 2, 2), "dilations = [90, 1], pads = [50, 0, 50, 0]"),
        ((19, 1, 3, 3), "group = 19, pads = [1, 1, 1, 1]"),
        ((272, 1, 5, 5), "group = 272, pads = [2, 2, 2, 2], strides = [2, 2]"),
        ((6, 1, 3, 3), "group = 3, pads = [1, 1, 1, 1]"),
        ((2, 1, 17, 17), "group = 2, pads = [8, 8, 8, 8]"),
        ((9, 6, 5), "pads = [2, 2]"),
        ((4, 1, 3), "group = 4, pads = [2, 0]"),
    ],
)
def test_a_convolution_pads_with_the_zero_point(monkeypatch, dtype, filters, attributes):
    groups, rank = int(attributes.split(",")[0][8:]) if "group" in attributes else 1, len(filters)
    constants = {"w": whole_range(dtype, *filters), "wz": whole_range(dtype, filters[0])}
    constants["one"] = np.eye(channels := groups * filters[1], dtype=np.float32).reshape(
        -1, channels, *[1] * (rank - 2)
    )
    # The second reads an image whose channels are last in memory, and may do so in place.
    text = f"""g ({dtype}[{",".join("nchw"[:rank])}] x, {dtype} z) => (y, other) <float s = {{1}}, {dtype} o = {{0}}> {{
        y = ConvInteger<{attributes}>(x, w, z, wz)
        real = Cast<to = 1>(x)  same = Conv(real, one)  last = QuantizeLinear(same, s, o)
        other = ConvInteger<{attributes}>(last, w, o) }}"""
    shapes = (1, channels, 9, 11), (2, channels, 23, 19)
    stream = [{"x": whole_range(dtype, *each[:rank]), "z": np.array(77, dtype)} for each in shapes]
    assert_exact(monkeypatch, model(text, constants=constants), *stream)


@each_type
def test_quantising_rounds_to_even_and_saturates(dtype):
    x = np.float32([0.5, 1.5, -0.5, -2.5, 126.5, 300, -300, 1e10, -1e10, np.inf, -np.inf, np.nan] * 5)
    proto = model(f"g (float[n] x) => (y) <float s = {{1}}, {dtype} z = {{3}}> {{ y = QuantizeLinear(x, s, z) }}")
    expected = np.nan_to_num(np.clip(np.rint(x) + 3, np.iinfo(dtype).min, np.iinfo(dtype).max)).astype(dtype)
    np.testing.assert_array_equal(run(proto, {"x": x}, "cpu-jit")[0], expected)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_quantising_divides_exactly_beside_every_tie(dtype):
    proto = model(f"g (float[n] x, float s) => (y) <{dtype} z = {{101}}> {{ y = QuantizeLinear(x, s, z) }}", opset=21)
    session, limits = session_of(proto), np.iinfo(dtype)
    ties = np.arange(max(limits.min, -3000) - 104, min(limits.max, 3000)) + 0.5
    nearly_two = np.nextafter(np.float32(2), 0)
    for scale in np.float32([*np.exp(np.random.default_rng(0).uniform(-40, 40, 500)), nearly_two, -0.3, 1e-40, 1e34]):
        x = ((ties * scale).astype(np.float32).view(np.int32) + np.int32([[-1], [0], [1]])).view(np.float32).ravel()
        (y,) = session.run(None, {"x": x, "s": np.array(scale)})
        np.testing.assert_array_equal(y, np.clip(np.rint(x / scale) + 101, limits.min, limits.max))


def test_dynamic_quantisation_finds_the_range_of_all_parts(monkeypatch):
    proto = model("g (float[n,m] x) => (y, s, z) { t = Transpose(x) y, s, z = DynamicQuantizeLinear(t) }")
    stream = [
        np.random.default_rng(0).normal(1, 2, shape).astype("f") for shape in [(3, 5), (700, 811), (0, 4), (1, 1)]
    ]
    stream[1][-1, -1], stream[1][300, 7] = 50, -40
    spoilt = stream[1][:40].copy()
    spoilt[33, 3] = np.nan
    assert_exact(monkeypatch, proto, *({"x": x} for x in (*stream, spoilt, 0 * stream[0], -abs(stream[0]))))


def test_one_recording_serves_a_dynamically_quantised_product_of_any_length():
    text = """g (float[1,n,48] x) => (y) { q, s, z = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, z)
        real = Cast<to = 1>(sums)  scale = Mul(s, scales)  y = Mul(real, scale) }"""
    proto = model(text, constants={"w": whole_range("int8", 48, 40), "scales": np.full(40, 0.01, np.float32)})
    session = session_of(proto)
    for length in 5, 2, 40, 300, 1000:
        feeds = {"x": np.random.default_rng(length).standard_normal((1, length, 48), np.float32)}
        assert_same(session.run(None, feeds), run(proto, feeds))
    assert session.recordings().count == 1


QUANTIZE = "y = QuantizeLinear(r, t, u)"
CONV = "Conv<pads = [1, 1, 1, 1]>"
LAYERS = {
    "per channel": (f"r = {CONV}(a, w, b)", {"w": weights(20, 8, 3, 3, axis=0), "b": bias(20)}),
    "per tensor": (f"r = {CONV}(a, w)", {"w": weights(20, 8, 3, 3, dtype="uint8", shifted=True)}),
    "relu": (f"c = {CONV}(a, w, b) r = Relu(c)", {"w": weights(8, 8, 3, 3), "b": np.ones(8, "f")}),
    "depthwise": (
        "c = Conv<group = 8, pads = [1, 1, 1, 1]>(a, w, b) r = Clip(c, s, t)",
        {"w": weights(8, 1, 3, 3, axis=0, shifted=True), "b": bias(8)},
    ),
    "residual": (f"c = {CONV}(a, w) m = Mul(c, a) g = Sigmoid(m) r = Add(g, a)", {"w": weights(8, 8, 3, 3)}),
    "matmul": ("r = MatMul(a, w)", {"w": weights(6, 21, axis=1, shifted=True)}),
    "transposed": ("v = Transpose(w) r = MatMul(a, v)", {"w": weights(21, 6, axis=0)}),
    "gemm": (
        "p = MaxPool<kernel_shape = [3, 3]>(a) f = Flatten(p) r = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(f, w, b)",
        {"w": weights(10, 96, axis=0), "b": bias(10)},
    ),
}


@each_type
@pytest.mark.parametrize("layer", LAYERS)
def test_a_qdq_layer_is_one_integer_product_within_a_step(monkeypatch, dtype, layer):
    nodes, constants = LAYERS[layer]
    proto, feeds = (
        qdq_model(f"{nodes} {QUANTIZE}", ("n", 8, 5, 6), dtype, **constants),
        {"x": whole_range(dtype, 3, 8, 5, 6)},
    )
    differences = abs(run_guarded(monkeypatch, proto, feeds)[0].astype(int) - run(proto, feeds)[0])
    assert differences.max() <= 1 and differences.mean() < 0.01
    (last,) = [launch for launch in session_of(proto).steps(feeds) if "Integer" in launch.nodes[0].op_type][-1:]
    assert last.nodes[-1].op_type == "QuantizeLinear"


@each_type
def test_pools_and_moves_between_quantisers_stay_in_bytes(monkeypatch, dtype):
    nodes = """p = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(a)
        q = QuantizeLinear(p, s, z)  d = DequantizeLinear(q, s, z)  big = Resize(d, "", twice)
        other = Add(a, a)  r = Concat<axis = 1>(big, other, a)"""
    proto = qdq_model(f"{nodes} {QUANTIZE}", ("n", 11, 6, 8), dtype, twice=np.float32([1, 1, 2, 2]))
    assert_exact(monkeypatch, proto, feeds := {"x": whole_range(dtype, 2, 11, 6, 8)})
    assert {each.dtype.name for launch in session_of(proto).steps(feeds) for each in launch.outputs} == {dtype}
