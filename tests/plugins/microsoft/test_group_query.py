"""GroupQueryAttention against onnxruntime: cpu-numpy's kernel, and the body that other providers get."""

from functools import partial

import numpy as np
import pytest

import opdock_numpy
import support
from opdock import errors
from opdock.plugin import hookimpl
from support.fake_providers import install
from support.peer_nodes import Values, assert_matches_peer, run_node

HEADS, SIZE = 4, 16

matches = partial(assert_matches_peer, domain="com.microsoft", opset=1, compare=partial(support.assert_same, atol=1e-4))
run = partial(run_node, domain="com.microsoft", opset=1)


@pytest.fixture(params=["kernel", "body"])
def v(request, monkeypatch):
    """Random values, for a test that runs once each way."""
    if request.param == "body":
        others = [
            kernel for kernel in opdock_numpy.opdock_kernels("cpu-numpy") if kernel.op_type != "GroupQueryAttention"
        ]
        monkeypatch.setattr(opdock_numpy, "opdock_kernels", hookimpl(lambda: others))
        install(monkeypatch)
    return Values()


def int32(*values):
    return np.array(values, np.int32)


def decoder_step(v, batch, length, past, *, packed=False, half=SIZE // 2):
    """GroupQueryAttention's inputs up to the rotary tables, with two heads of keys."""
    qkv = [v.floats(batch, length, heads * SIZE) for heads in (HEADS, 2, 2)]
    cache = [None] * 2 if past is None else v.floats(2, batch, 2, past, SIZE)
    total = length + (past or 0)
    counts = [np.full(batch, total - 1, np.int32), np.int32(total)]
    return [*([np.concatenate(qkv, axis=2), None, None] if packed else qkv), *cache, *counts, *v.floats(2, 12, half)]


grouped = partial(matches, "GroupQueryAttention", outputs=3, num_heads=HEADS, kv_num_heads=2)
each_step = pytest.mark.parametrize("step", [(2, 5, None), (2, 5, 0), (2, 1, 6), (1, 3, 4)], ids=str)


@each_step
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"do_rotary": 1}, {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 2}, {"softcap": 1.0}],
    ids=str,
)
def test_prompts_and_steps(v, step, packed, options):
    inputs = decoder_step(v, *step, packed=packed)
    grouped(inputs if "do_rotary" in options else inputs[:7], scale=0.2, **options)


@each_step
def test_with_positions_a_bias_and_sinks(v, step):
    batch, length, past = step
    ids = v.rng.integers(6, size=(batch, length))
    bias = v.floats(batch, 1, length, length + (past or 0))
    grouped([*decoder_step(v, *step), ids, bias, v.floats(HEADS)], do_rotary=1, softcap=2.0)
    grouped(decoder_step(v, *step)[:7], smooth_softmax=1)


def test_it_rotates_part_of_a_head(v):
    inputs = [v.floats(1, 2, 64), *v.floats(2, 1, 2, 32), None, None, int32(1), np.int32(2), *v.floats(2, 4, 8)]
    grouped(inputs, num_heads=2, kv_num_heads=1, do_rotary=1)


def test_without_a_causal_mask(v):
    grouped(decoder_step(v, 2, 5, None)[:7], causal=0)


@pytest.mark.parametrize("stage", [1, 2])
def test_it_gives_its_scores(v, stage):
    grouped(decoder_step(v, 2, 1, 4)[:7], outputs=4, qk_output=stage)


@pytest.mark.parametrize(("length", "past", "total", "last"), [(1, 8, 6, (5, 2)), (4, 0, 4, (3, 1))])
def test_ragged_batches_agree_on_the_rows_in_use(v, length, past, total, last):
    def compare(got, want):
        assert [x.shape for x in got] == [x.shape for x in want]
        for index, position in enumerate(last):
            for one, other in zip(got, want):
                support.assert_same(one[index, ..., : position + 1, :], other[index, ..., : position + 1, :])

    inputs = decoder_step(v, 2, length, past)
    inputs[5:7] = int32(*last), np.int32(total)
    grouped(inputs, do_rotary=1, compare=compare)


def test_a_padded_chunk_equals_its_valid_part(v):
    inputs = decoder_step(v, 1, 4, 8)
    inputs[5:7] = int32(4), np.int32(8)
    attend = partial(run, "GroupQueryAttention", outputs=3, num_heads=HEADS, kv_num_heads=2, do_rotary=1)
    padded = attend([*inputs, *[None] * 7, int32(2)])
    exact = attend([*(x[:, :2] for x in inputs[:3]), *inputs[3:]])
    support.assert_same([padded[0][:, :2], padded[1][:, :, :5]], [exact[0], exact[1][:, :, :5]])


def test_queries_and_keys_are_normalised_per_head(v):
    inputs, weights = decoder_step(v, 1, 3, None)[:7], v.floats(2, SIZE)
    attend = partial(run, "GroupQueryAttention", num_heads=HEADS, kv_num_heads=2)
    heads = [x.reshape(1, 3, -1, SIZE) for x in inputs[:2]]
    normal = [(w * x / np.sqrt(np.mean(x * x, -1, keepdims=True))).reshape(1, 3, -1) for x, w in zip(heads, weights)]
    support.assert_same(attend([*inputs, *[None] * 7, *weights]), attend(normal + inputs[2:]))


@pytest.mark.parametrize("last", [-5, 40])
def test_a_length_outside_the_cache_is_refused(v, last):
    inputs = decoder_step(v, 1, 1, 3)[:7]
    inputs[5] = int32(last)
    with pytest.raises(errors.InvalidArgument):
        run("GroupQueryAttention", inputs, outputs=3, num_heads=HEADS, kv_num_heads=2)


@pytest.mark.parametrize("capacity", [3, 5])
def test_a_windowed_cache_gives_what_a_whole_one_does(capacity):
    v, total = Values(), 0
    options = {"outputs": 3, "num_heads": HEADS, "kv_num_heads": 2, "local_window_size": 3, "do_rotary": 1}
    whole, windowed = np.zeros((2, 1, 2, 0, SIZE), np.float32), np.zeros((2, 1, 2, capacity, SIZE), np.float32)
    for length in (2, 1, 1, 6, 1, 1):
        inputs = [*decoder_step(v, 1, length, total), None, v.floats(1, HEADS, length, total + length)]
        want, *whole = run("GroupQueryAttention", [*inputs[:3], *whole, *inputs[5:]], **options)
        inputs[3:5], total = windowed, total + length
        proto, feeds = support.node_model(
            "GroupQueryAttention", inputs, domain="com.microsoft", opset=1, sliding_window_cache=1, **options
        )
        got, *windowed = support.run(proto, feeds)
        support.assert_same(got, want)
        resident = min(total, 3)
        support.assert_same(windowed[0][:, :, :resident], support.run_peer(proto, feeds)[1][:, :, :resident])


def test_a_quantised_cache_is_declined_by_name():
    with pytest.raises(errors.NotImplemented, match="quantised cache"):
        inputs = decoder_step(Values(), 1, 1, 3)
        run("GroupQueryAttention", inputs, num_heads=HEADS, kv_num_heads=2, k_quant_type="PER_TENSOR")
