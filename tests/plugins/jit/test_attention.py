"""Attention at the sizes of real decoders, where keys come in several chunks and threads share the positions."""

import numpy as np
import pytest

import opdock
from opdock.errors import InvalidArgument
from support import assert_same, node_model, run
from support.guard_zones import run_guarded

MICROSOFT = {"domain": "com.microsoft", "opset": 1}


def noise(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def decoder_step(heads, groups, depth, queries, lengths, capacity=400, dtype=np.float32):
    """GroupQueryAttention's inputs up to the rotary tables. The rows that are not in use hold NaN."""
    batch, angles = len(lengths), noise(capacity + queries, depth // 2)
    pasts = [noise(batch, groups, capacity, depth, seed=seed, dtype=dtype) for seed in (1, 2)]
    for past in pasts:
        for sequence, length in zip(past, lengths):
            sequence[:, max(length - queries, 0) :] = np.nan
    packed = noise(batch, queries, (heads + 2 * groups) * depth, dtype=dtype)
    counts = np.int32(lengths) - 1, np.array(max(lengths), np.int32)
    return [packed, None, None, *pasts, *counts, np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)]


def grouped(inputs, heads, groups, **options):
    options = {"num_heads": heads, "kv_num_heads": groups, "do_rotary": 1, "outputs": 3, **MICROSOFT, **options}
    return node_model("GroupQueryAttention", inputs, **options)


def assert_equals_numpy(monkeypatch, proto, feeds, tolerance=2e-5, **options):
    assert_same(run_guarded(monkeypatch, proto, feeds, **options), run(proto, feeds), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("queries", [1, 2, 150])
@pytest.mark.parametrize(("heads", "groups", "depth"), [(9, 3, 64), (2, 2, 80), (7, 1, 32), (4, 1, 256), (4, 2, 96)])
def test_heads_of_any_number_and_size(monkeypatch, heads, groups, depth, queries):
    inputs = decoder_step(heads, groups, depth, queries, [333, 140])
    assert_equals_numpy(monkeypatch, *grouped(inputs, heads, groups), threads=3)


@pytest.mark.parametrize("queries", [1, 110])
@pytest.mark.parametrize(
    "options",
    [{"local_window_size": 100}, {"softcap": 1.5, "rotary_interleaved": 1}, {"smooth_softmax": 1}, {"causal": 0}],
    ids=str,
)
def test_options_across_chunks_of_keys(monkeypatch, options, queries):
    inputs = decoder_step(4, 2, 24, queries, [290, 120])
    assert_equals_numpy(monkeypatch, *grouped(inputs, 4, 2, **options))


@pytest.mark.parametrize("queries", [1, 110])
@pytest.mark.parametrize("vector_width", [4, 8, 16])
def test_positions_a_bias_sinks_and_norms(monkeypatch, queries, vector_width):
    inputs = decoder_step(6, 2, 72, queries, [290, 120])
    inputs += [np.random.default_rng(0).integers(0, 400, (2, queries)), noise(2, 6, queries, 300), noise(6)]
    inputs += [None, None, noise(72), noise(72, seed=1), np.int32([queries, 1])]
    inputs[3:5] = np.nan_to_num(inputs[3:5])
    assert_equals_numpy(monkeypatch, *grouped(inputs, 6, 2), tolerance=1e-4, vector_width=vector_width)


@pytest.mark.parametrize("queries", [1, 20])
def test_a_cache_of_float16_is_read_as_it_is(monkeypatch, queries):
    proto, feeds = grouped(decoder_step(4, 2, 40, queries, [200, 77], dtype=np.float16), 4, 2)
    assert_equals_numpy(monkeypatch, proto, feeds, tolerance=3e-3)
    launches = opdock.InferenceSession(proto, providers=["cpu-jit"], fallback=False).steps(feeds)
    assert [launch.kernel for launch in launches].count("widen") == 3  # the packed input, and the two tables


@pytest.mark.parametrize("queries", [1, 3, 130])
@pytest.mark.parametrize("options", [{"is_causal": 1}, {"left_window_size": 70, "right_window_size": 5}], ids=str)
def test_the_standard_operator_in_a_preallocated_cache(monkeypatch, options, queries):
    k, v = noise(2, 2, 300, 32), noise(2, 2, 300, 48)
    k[0, :, 250:] = v[0, :, 250:] = k[1, :, 99:] = v[1, :, 99:] = np.nan
    inputs = noise(2, 4, queries, 32), k, v, noise(2, 1, queries, 280) > -1, None, None, np.array([250, 99])
    assert_equals_numpy(monkeypatch, *node_model("Attention", inputs, opset=25, **options))


@pytest.mark.parametrize("queries", [1, 40])
def test_each_row_of_a_mask_may_keep_any_range_of_keys(monkeypatch, queries):
    first, end = np.random.default_rng(queries).integers(20, 280, (2, 2, 6, queries, 1))  # half of them are empty
    k, v = noise(2, 2, 300, 16), noise(2, 2, 300, 16, seed=1)
    k[:, :, :20] = v[:, :, :20] = k[:, :, 280:] = v[:, :, 280:] = np.nan
    inputs = noise(2, 6, queries, 16), k, v, (first <= np.arange(300)) & (np.arange(300) < end)
    assert_equals_numpy(monkeypatch, *node_model("Attention", inputs, opset=23))


@pytest.mark.parametrize("provider", ["cpu-jit", "cpu-numpy"])
@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("length", [-1, 6, 2**62])
def test_a_length_beyond_the_keys_is_refused(provider, queries, length):
    inputs = noise(1, 1, queries, 4), noise(1, 1, 5, 4), noise(1, 1, 5, 4), None, None, None, np.array([length])
    with pytest.raises(InvalidArgument, match="between 0 and the number of keys, 5"):
        run(*node_model("Attention", inputs, opset=24), provider)


@pytest.mark.parametrize("position", [-1, 5, 2**62])
def test_a_position_beyond_the_rotary_tables_is_refused(position):
    inputs = noise(1, 2, 1, 8), noise(5, 4), noise(5, 4), np.array([[position]])
    with pytest.raises(InvalidArgument, match="out of range for a cache of 5"):
        run(*node_model("RotaryEmbedding", inputs, opset=23), "cpu-jit")


@pytest.mark.parametrize("options", [{}, {"is_causal": 1}], ids=str)
def test_a_fixed_length_in_the_widest_tiles(monkeypatch, options):
    inputs = [noise(1, 2, 440, 40), noise(1, 2, 210, 40), noise(1, 2, 210, 24), noise(440, 210)]
    assert_equals_numpy(monkeypatch, *node_model("Attention", inputs, opset=23, **options), vector_width=16)
