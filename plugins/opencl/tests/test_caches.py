"""A decoder's cache, with one buffer bound as both its past and its present."""

import numpy as np
import pyopencl as cl
import pytest

import networks
import opdock
from on_device import PROVIDER, kernels_of, noise, open_session
from opdock.errors import InvalidArgument
from opdock_opencl.runtime.memory import Memory
from support import assert_same, count_calls, model, run

pytestmark = pytest.mark.usefixtures("one_gpu_tile")
on_each_device = pytest.mark.parametrize("device", ["cpu", PROVIDER])

PROTO, _ = networks.language_model()
CAPACITY = 90


def step_feeds(start, count):
    ids = np.arange(start, start + count)[None] % 70
    return {"ids": ids, "last": np.int32([start + count - 1]), "total": np.array(start + count, np.int32)}


def bind_caches(session, device):
    binding = session.io_binding()
    binding.bind_output("y")
    unused = np.full((1, 1, CAPACITY, 16), np.nan, np.float32)
    caches = {name: opdock.OrtValue.ortvalue_from_numpy(unused.copy(), device) for name in "kv"}
    for name, value in caches.items():
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(f"{name}2", value)
    return binding, caches


def step(session, binding, feeds):
    for name, value in feeds.items():
        binding.bind_cpu_input(name, value)
    session.run_with_iobinding(binding)
    return binding.get_outputs()[0].numpy()


@on_each_device
@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_a_bound_cache_gives_the_tokens_of_one_that_grows(device, schedule):
    session = open_session(PROTO, schedule=schedule)
    (binding, caches), k = bind_caches(session, device), np.zeros((1, 1, 0, 16), np.float32)
    v = k
    for count in 70, 1, 1, 3:
        feeds = step_feeds(k.shape[2], count)
        y, k, v = run(PROTO, feeds | {"k": k, "v": v})
        assert_same(step(session, binding, feeds), y, atol=1e-4)
    for value, wanted in zip(caches.values(), (k, v)):
        assert_same(value.numpy()[:, :, :75], wanted, atol=1e-5)
        assert np.isnan(value.numpy()[:, :, 75:]).all()


@on_each_device
@pytest.mark.parametrize("tune", [False, True])
def test_a_token_copies_no_cache(device, tune, monkeypatch):
    session = open_session(PROTO, tune=tune)
    binding, _ = bind_caches(session, device)
    step(session, binding, step_feeds(0, 1))
    launches = count_calls(monkeypatch, cl, "enqueue_nd_range_kernel")
    allocations = count_calls(monkeypatch, Memory, "pooled")
    step(session, binding, step_feeds(1, 1))
    assert len(launches) == 5 and max(size for _, size in allocations) < CAPACITY * 16 * 4


@on_each_device
def test_no_cache_is_written_if_another_buffer_does_not_fit(device):
    session = open_session(PROTO)
    binding, caches = bind_caches(session, device)
    binding.bind_ortvalue_output("y", opdock.OrtValue.ortvalue_from_numpy(noise(2), device))
    with pytest.raises(InvalidArgument, match="its buffer is"):
        step(session, binding, step_feeds(0, 1))
    assert all(np.isnan(value.numpy()).all() for value in caches.values())


@on_each_device
@pytest.mark.parametrize("provider", [PROVIDER, "cpu-jit"])
def test_a_cache_that_another_kernel_reads_is_updated_wherever_it_lies(device, provider):
    text = """g (float[1, 9, 3] cache, float[1, 2, 3] x) => (float[] y, float[] present) <int64[1] at = {7}> {
        present = TensorScatter(cache, x, at)
        y = Neg(present)
    }"""
    proto, feeds = model(text, 24), {"cache": noise(1, 9, 3), "x": noise(1, 2, 3)}
    session, (y, present) = opdock.InferenceSession(proto, providers=[provider], fallback=False), run(proto, feeds)
    binding, cache = session.io_binding(), opdock.OrtValue.ortvalue_from_numpy(feeds.pop("cache"), device)
    binding.bind_output("y")
    binding.bind_ortvalue_input("cache", cache)
    binding.bind_ortvalue_output("present", cache)
    assert_same([step(session, binding, feeds), cache.numpy()], [y, present])


@pytest.mark.parametrize("last", [-2, 5, 2**31 - 1])
def test_a_wrong_length_is_an_error_that_leaves_the_cache_as_it_was(last):
    session = open_session(PROTO)
    binding, caches = bind_caches(session, "cpu")
    with pytest.raises(InvalidArgument, match=r"GroupQueryAttention.*seqlens_k"):
        step(session, binding, step_feeds(0, 3) | {"last": np.int32([last])})
    assert all(np.isnan(value.numpy()).all() for value in caches.values())
    assert np.isfinite(step(session, binding, step_feeds(0, 3))).all()


def test_a_layer_of_attention_is_two_launches_for_a_token():
    _, feeds = networks.language_model()
    kernels = kernels_of(open_session(PROTO, schedule="gpu"), feeds(6))
    assert [name for name in kernels if "attention" in name] == ["attention.append", "attention.rows"]


@pytest.mark.parametrize(
    ("node", "feed", "reason"),
    [
        ("TensorScatter(cache, x, at)", [7], "outside the cache's 8 positions"),
        ("TensorScatter(cache, x, at)", [-1], "outside the cache's 8 positions"),
        ("RotaryEmbedding(x, table, table, at)", [[0, 5]], "out of range for a cache of 5"),
    ],
)
def test_a_position_out_of_range_is_an_error(node, feed, reason):
    text = f"g (float[1, 2, 2, 4] x, int64{list(np.shape(feed))} at) => (float[] y) {{ y = {node} }}"
    proto = model(text, 24, {"cache": noise(1, 2, 8, 4), "table": noise(5, 2)})
    with pytest.raises(InvalidArgument, match=reason):
        open_session(proto).run(None, {"x": noise(1, 2, 2, 4), "at": np.array(feed)})
