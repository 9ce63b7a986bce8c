"""One recording serves many shapes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest

import networks
from on_device import assert_like_numpy, kernels_of, noise, open_session
from opdock.errors import Fail, InvalidArgument
from opdock_opencl import schedules
from opdock_opencl.provider import OpenCLProvider
from opdock_opencl.runtime.discovery import open_device
from opdock_opencl.runtime.memory import Memory
from support import count_calls, model, run

pytestmark = pytest.mark.usefixtures("one_gpu_tile")
in_both_schedules = pytest.mark.parametrize("schedule", ["cpu", "gpu"])

TWO_KERNELS = model("g (float[N, 64] x) => (float[] y) { s = Softmax(x) y = LogSoftmax(s) }")


@pytest.fixture
def executables(monkeypatch):
    made, real = [], OpenCLProvider.compile

    def compile_and_note(provider, graph):
        made.append(real(provider, graph))
        return made[-1]

    monkeypatch.setattr(OpenCLProvider, "compile", compile_and_note)
    return made


@pytest.fixture
def pool(monkeypatch):
    """One that no other test has used."""
    device = open_device("")
    monkeypatch.setattr(device, "memory", Memory(device._queue))
    return device.memory._pool


@in_both_schedules
@pytest.mark.parametrize(
    ("network", "sizes", "most"),
    [
        (networks.decoder, range(2, 302), 6),
        (networks.encoder, range(4, 304, 3), 6),
        (networks.segmenter, range(20, 120), 8),
    ],
    ids=["cache lengths", "sentence lengths", "image sizes"],
)
def test_many_sizes_make_a_handful_of_recordings(network, sizes, most, schedule, executables, monkeypatch):
    proto, feeds = network()
    session = assert_like_numpy(proto, feeds(sizes[0]), schedule=schedule)
    (executable,), built = executables, count_calls(monkeypatch, cl, "Program")
    for size in sizes:
        assert_like_numpy(proto, feeds(size), session)
    assert executable.recordings.count <= most and not executable.recordings.specializations
    assert not built


@in_both_schedules
def test_threads_with_different_shapes_share_a_session(schedule):
    proto, feeds = networks.segmenter()
    session, sizes = open_session(proto, schedule=schedule), [9 + turn * 7 % 45 for turn in range(135)]
    wanted = {size: run(proto, feeds(size))[0] for size in set(sizes)}
    with ThreadPoolExecutor(5) as threads:
        for size, (got,) in zip(sizes, threads.map(lambda size: session.run(None, feeds(size)), sizes)):
            np.testing.assert_allclose(got, wanted[size], atol=1e-4 * np.abs(wanted[size]).max())


def test_one_recording_serves_any_number_of_winograds_rounds(executables):
    text = "g (float[1, 32, H, W] x) => (float[] y) { y = Conv <pads = [1, 1, 1, 1]> (x, w) }"
    proto = model(text, constants={"w": noise(32, 32, 3, 3)})
    session, rounds = open_session(proto, schedule="cpu"), []
    for height in 9, 50, 131:
        assert_like_numpy(proto, feeds := {"x": noise(1, 32, height, 170)}, session)
        rounds.append(kernels_of(session, feeds).count("winograd.input"))
    assert rounds == [1, 2, 4] and executables[0].recordings.count == 1


@pytest.mark.parametrize(("shape", "lengths"), [("N, 3", [300, 512, 513, 4096]), ("N", [20_000, 20_480, 20_481])])
def test_one_recording_serves_long_sums_whether_or_not_their_parts_are_even(shape, lengths, executables):
    proto = model(f"g (float[{shape}] x) => (float[] y) <int64[1] axes = {{0}}> {{ y = ReduceMean(x, axes) }}")
    session = open_session(proto)
    for length in lengths:
        assert_like_numpy(proto, {"x": noise(length, *[3] * shape.count(",")) + 1}, session)
    assert executables[0].recordings.count == 1


def test_a_tiling_for_a_small_product_is_not_kept_for_a_large_one(monkeypatch):
    monkeypatch.setattr(schedules, "_GPU_TILES", (schedules.Tile(64, 64, 16, 4, 4, 0.7), *schedules._GPU_TILES))
    proto = model("g (float[N, 16] x) => (float[] y) { y = MatMul(x, w) }", constants={"w": noise(16, 64)})
    session = open_session(proto, schedule="gpu")
    chosen = [kernels_of(session, {"x": noise(rows, 16)})[-1] for rows in (5, 50_000, 6)]
    assert chosen == ["gemm.32x32", "gemm.64x64", "gemm.32x32"]


@pytest.mark.parametrize(("start", "step"), [(3, 1), (2**31 - 2, 1), (2**40 + 7, -(2**39)), (5, 2**33 + 1)])
def test_a_range_of_a_varying_length_has_all_64_bits(start, step):
    text = f"g (int64 a, int64 b) => (int64[] y) <int64 d = {{{step}}}> {{ r = Range(a, b, d) y = Neg(r) }}"
    session = open_session(model(text))
    for count in 2, 9:
        (y,) = session.run(None, {"a": np.array(start), "b": np.array(start + count * step)})
        assert y.tolist() == [-start - at * step for at in range(count)]


def test_a_repeated_shape_reuses_what_follows_from_its_sizes(monkeypatch):
    proto, feeds = networks.segmenter()
    session = open_session(proto)
    assert "ramp" in kernels_of(session, feeds(21))
    for size in 21, 30, 21, 30:
        assert_like_numpy(proto, feeds(size), session)
    assert "ramp" not in kernels_of(session, feeds(21))
    copies = count_calls(monkeypatch, cl, "enqueue_copy")
    session.run(None, feeds(21))
    assert len(copies) == 2  # the input and the output


def test_errors_and_steps_have_the_sizes_of_their_own_run(executables):
    session = open_session(model("g (float[N, 3] x, int64[1] i) => (float[] y) { y = Gather(x, i) }"))
    session.run(None, {"x": noise(9, 3), "i": np.array([8])})
    with pytest.raises(InvalidArgument, match=r"(?s)(?=.*float32\[6, ?3\]).*an axis of size 6"):
        session.run(None, {"x": noise(6, 3), "i": np.array([8])})
    *_, launch = session.steps({"x": noise(12, 3), "i": np.array([8])})
    assert launch.inputs[0].shape == (12, 3) and executables[0].recordings.count == 1


def test_a_known_index_is_checked_again_for_a_shorter_axis():
    session = open_session(model("g (float[N] x) => (float[] y) <int64[2] i = {-7, 4}> { y = Gather(x, i) }"))
    assert session.run(None, {"x": np.arange(7, dtype=np.float32)})[0].tolist() == [0, 4]
    with pytest.raises(InvalidArgument, match="out of range"):
        session.run(None, {"x": noise(6)})


def test_a_size_that_outgrows_the_kernels_is_an_error_after_smaller_ones():
    proto = model("g (float[N, 1] x, float[M] z) => (float[] y) { [outer] big = Add(x, z) y = ReduceMax(big) }")
    session = assert_like_numpy(proto, {"x": noise(400, 1), "z": noise(300)})
    with pytest.raises(Fail, match=r"'outer'.*kernels can count"):
        session.run(None, {"x": noise(50_000, 1), "z": noise(60_000)})


def test_device_memory_stays_flat_over_new_sizes(pool):
    session, held = open_session(TWO_KERNELS), []
    for rows in np.random.default_rng(0).permutation(np.arange(1000, 1600)):
        session.run(None, {"x": np.zeros((rows, 64), np.float32)})
        held.append(pool.managed_bytes)
    assert max(held) == max(held[:100]) < 20 * 1600 * 64 * 4


def test_working_memory_goes_back_when_shapes_stay_far_smaller(pool):
    session = assert_like_numpy(TWO_KERNELS, {"x": noise(20_000, 64)})
    assert pool.managed_bytes > 15_000_000
    for _ in range(40):
        session.run(None, {"x": noise(20, 64)})
    assert pool.managed_bytes < 100_000


def test_working_memory_stays_while_large_shapes_keep_coming_back(pool):
    session, large, held = open_session(TWO_KERNELS), noise(20_000, 64), []
    for turn in range(400):
        session.run(None, {"x": large[:20] if turn % 40 else large})
        held.append(pool.managed_bytes)
    assert min(held[-200:]) > 15_000_000
