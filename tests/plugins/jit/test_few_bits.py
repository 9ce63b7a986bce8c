"""MatMulNBits and GatherBlockQuantized on packed weights."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import opdock
import support
from opdock_jit.codegen.target import host_target
from opdock_jit.routines.few_bits.layout import pack
from opdock_jit.runtime.weights import WeightStore
from support.few_bits import Layer, packed
from support.guard_zones import run_each_guarded, run_guarded

each_level = pytest.mark.parametrize("level", [0, 4])


def session_of(proto, threads=2):
    options = opdock.SessionOptions()
    options.intra_op_num_threads = threads
    return opdock.InferenceSession(proto, options, ["cpu-jit"], fallback=False)


@each_level
@pytest.mark.parametrize(
    ("depth", "columns", "bits", "block", "zero_points", "scales", "width"),
    [
        (96, 130, 4, 32, "none", ml_dtypes.bfloat16, 8),
        (70, 17, 4, 16, "packed", np.float16, 4),
        (300, 33, 4, 256, "float", np.float32, 16),
        (100, 5, 4, 48, "none", np.float32, 8),
        (129, 70, 8, 64, "packed", np.float32, 8),
        (40, 1, 8, 512, "none", np.float16, 16),
        (50, 40, 2, 16, "none", np.float32, 8),
        (256, 9, 2, 128, "packed", np.float32, 4),
        (8300, 20, 4, 32, "none", ml_dtypes.bfloat16, 8),
        (32, 6200, 4, 32, "none", ml_dtypes.bfloat16, 8),
    ],
)
def test_products(monkeypatch, level, depth, columns, bits, block, zero_points, scales, width):
    layer = Layer(depth, columns, bits, block, zero_points, scales)
    bias = layer.rng.standard_normal(columns).astype(np.float32)
    proto, name = layer.model(level, bias)
    stream = [{name: (layer.steps if level else layer.noise)(rows)} for rows in (1, 3, 2, 7, 151, 4, 0)]
    for feeds, (y,) in zip(stream, run_each_guarded(monkeypatch, proto, stream, threads=3, vector_width=width)):
        layer.assert_right(y, feeds[name], bias)


@each_level
def test_a_gate_and_its_values_fuse_into_their_products(monkeypatch, level):
    gate, up = Layer(64, 200), Layer(64, 200, bits=8)
    constants = {"g": packed(gate.fields, 4), "gs": gate.scales, "u": packed(up.fields, 8), "us": up.scales}
    attributes = f"K = 64, N = 200, block_size = 32, accuracy_level = {level}"
    text = f"""g (float[n, 64] x) => (float[n, 200] y) {{
        gate = com.microsoft.MatMulNBits<{attributes}, bits = 4>(x, g, gs)
        up = com.microsoft.MatMulNBits<{attributes}, bits = 8>(x, u, us)
        opened = Relu(gate)  y = Mul(opened, up)
    }}"""
    proto = support.model(text, constants=constants, com_microsoft=1)
    stream = [{"x": gate.steps(rows)} for rows in (1, 3, 9)]
    for feeds, (y,) in zip(stream, run_each_guarded(monkeypatch, proto, stream, threads=3)):
        want = np.maximum(feeds["x"] @ gate.weights.T, 0) * (feeds["x"] @ up.weights.T)
        np.testing.assert_allclose(y, want, atol=1e-5 * np.abs(want).max())
    assert len(list(session_of(proto).steps(stream[0]))) == 2


@each_level
def test_float16(level):
    layer = Layer(80, 24, zero_points="float", dtype=np.float16)
    proto, name = layer.model(level)
    session = session_of(proto)
    for x in layer.steps(1), layer.steps(9):
        layer.assert_right(session.run(None, {name: x})[0], x, tolerance=1e-3)


@pytest.mark.parametrize("level", [1, 2, 3])
def test_only_level_four_rounds_the_activations(level):
    layer = Layer(96, 20)
    proto, name = layer.model(level)
    x = layer.noise(1)
    layer.assert_right(session_of(proto).run(None, {name: x})[0], x)


@pytest.mark.parametrize(
    ("bits", "block", "zero_points"), [(4, 16, "none"), (4, 32, "none"), (4, 128, "packed"), (8, 32, "packed")]
)
def test_int8_is_about_as_close_to_the_unrounded_result_as_onnxruntimes(bits, block, zero_points):
    layer = Layer(512, 256, bits, block, zero_points)
    proto, name = layer.model(4)
    session = session_of(proto)
    for rows in 2, 40:
        x = layer.noise(rows) * layer.rng.lognormal(size=layer.depth).astype(np.float32)
        results = session.run(None, {name: x}), support.run_peer(proto, {name: x})
        ours, theirs = (np.sqrt(np.mean((y - x @ layer.weights.T) ** 2)) for (y,) in results)
        assert ours <= 1.2 * theirs or theirs < 1e-4  # on some processors, onnxruntime stays in float32
        assert ours < 0.02 * results[0][0].std()


@each_level
@pytest.mark.parametrize("rows", [3, 6])
def test_a_row_that_is_not_finite_spoils_its_own_results_only(level, rows):
    layer = Layer(96, 20)
    proto, name = layer.model(level)
    session = session_of(proto)
    for bad in np.nan, np.inf, -np.inf:
        x = layer.steps(rows)
        x[0, 37] = bad
        (y,) = session.run(None, {name: x})
        assert not np.isfinite(y[0]).any()
        layer.assert_right(y[1:], x[1:])


@each_level
@pytest.mark.parametrize("factor", [0, 2.0**-100, 2.0**100])
def test_activations_of_any_magnitude(level, factor):
    layer = Layer(96, 20)
    proto, name = layer.model(level)
    x = layer.steps(2) * np.float32(factor)
    layer.assert_right(session_of(proto).run(None, {name: x})[0], x)


@each_level
def test_a_few_recordings_give_the_same_bits_on_any_threads(level):
    layer = Layer(256, 700)
    proto, name = layer.model(level)
    alone, shared = session_of(proto, 1), session_of(proto, 3)
    for rows in 1, 2, 3, 4, 7, 33, 200:
        feeds = {name: layer.noise(rows)}
        np.testing.assert_array_equal(shared.run(None, feeds)[0], alone.run(None, feeds)[0])
    assert shared.recordings().count == 3


@pytest.mark.parametrize(
    ("scales", "points", "size"),
    [
        (ml_dtypes.bfloat16, None, 18),
        (np.float16, 8, 18),
        (np.float32, None, 20),
        (np.float16, 7, 19),
        (np.float16, 0.1, 22),
    ],
)
def test_a_block_takes_only_the_bytes_that_hold_it_exactly(scales, points, size):
    layer, store = Layer(64, 32, scales=scales), WeightStore(host_target())
    zero_points = None if points is None else np.full((32, 2), points, np.float32)
    pack(store, packed(layer.fields, 4).reshape(32, -1), layer.scales, zero_points, 4, 32)
    assert store.nbytes == 64 * size


def test_packing_makes_no_copy_of_the_matrix():
    fields, scales = np.ones((4001, 2048), np.uint8), np.ones((4001, 128), np.float32)
    tracemalloc.start()
    try:
        pack(WeightStore(host_target()), fields, scales, None, 4, 32)
        assert tracemalloc.get_traced_memory()[1] < fields.nbytes / 8
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("dtype", "name"), [(np.float32, "float"), (np.float16, "float16")])
@pytest.mark.parametrize("zero_points", ["none", "packed"])
def test_a_tied_table_is_held_once(monkeypatch, dtype, name, zero_points):
    layer = Layer(64, 4096, zero_points=zero_points, dtype=dtype)
    constants = {"b": packed(layer.fields, 4), "scales": layer.scales, "shape": [4096, 32]}
    constants |= {} if layer.given_points is None else {"points": layer.given_points}
    others = ", ".join(["scales", *constants.keys() & {"points"}])
    text = f"""g (int64[n] ids) => ({name}[n, 4096] y) {{
        table = Reshape(b, shape)
        x = com.microsoft.GatherBlockQuantized<bits = 4, block_size = 32>(table, ids, {others})
        y = com.microsoft.MatMulNBits<K = 64, N = 4096, bits = 4, block_size = 32>(x, b, {others})
    }}"""
    stored, ids = support.count_calls(monkeypatch, WeightStore, "room"), np.array([4095, 17, -2])
    (y,) = session_of(support.model(text, constants=constants, com_microsoft=1)).run(None, {"ids": ids})
    layer.assert_right(y, layer.weights[ids], tolerance=1e-3)
    assert len(stored) == 1


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_a_table_gives_its_rows_and_zeros_beyond_them(monkeypatch, dtype, has_zero_points):
    rng, is_bytes = np.random.default_rng(0), dtype == np.uint8
    data, points = (rng.integers(256, size=(21, n)).astype(dtype) for n in ((22, 2) if is_bytes else (43, 3)))
    indices, scales = np.array([[20, -21, 3], [21, -22, -(2**63)]]), rng.random((21, 3), np.float32)
    inputs = [data, indices, scales, points if has_zero_points else None]
    options = {"domain": "com.microsoft", "opset": 1, "constant": [0, 2, 3], "block_size": 16}
    proto, feeds = support.node_model("GatherBlockQuantized", inputs, **options)
    stored = support.count_calls(monkeypatch, WeightStore, "room")
    (y,) = run_guarded(monkeypatch, proto, feeds)
    support.assert_same([y], support.run_peer(proto, feeds))
    assert stored
    assert y[0].any()
    assert not y[1].any()
