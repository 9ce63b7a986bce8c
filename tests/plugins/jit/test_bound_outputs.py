"""Outputs that are computed in the caller's buffers, and caches that are appended to in place."""

import numpy as np
import pytest

import opdock
from opdock._session import binding as binding_module
from opdock.errors import InvalidArgument
from opdock_jit.routines import caches
from support import assert_same, model
from support.guard_zones import before_forbidden_page

CAPACITY, DEPTH = 200, 16
GROUPED = """g (T[B, S, 128] x, T[B, 2, P, 16] k, T[B, 2, P, 16] v, int32[B] last, int32 total)
    => (T[B, S, 64] y, T[B, 2, N, 16] k2, T[B, 2, N, 16] v2) {
    y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
        x, "", "", k, v, last, total, cos, sin)
}"""
MULTI_HEAD = """g (T[B, S, 32] x, T[B, 2, P, 16] k, T[B, 2, P, 16] v, int32[1] start)
    => (T[B, S, 32] y, T[B, 2, P, 16] k2, T[B, 2, P, 16] v2) {
    negated = Neg(x)
    y, k2, v2 = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, negated, "", "", "", k, v, start)
}"""
STANDARD = """g (T[B, 2, S, 16] x, T[B, 2, P, 16] k, T[B, 2, P, 16] v, int64[B] starts, int64[B] lengths)
    => (T[B, 2, S, 16] y, T[B, 2, P, 16] k2, T[B, 2, P, 16] v2) {
    negated = Neg(x)
    k2 = TensorScatter(k, x, starts)
    v2 = TensorScatter(v, negated, starts)
    y = Attention<is_causal=1>(x, k2, v2, "", "", "", lengths)
}"""
each_decoder = pytest.mark.parametrize("text", [GROUPED, MULTI_HEAD, STANDARD], ids=["grouped", "multi", "standard"])


def open_decoder(text, provider="cpu-jit", dtype=np.float32, fallback=False):
    angles = np.random.default_rng(0).uniform(0, 6, (2 * CAPACITY, DEPTH // 2))
    tables = {"cos": np.cos(angles).astype(dtype), "sin": np.sin(angles).astype(dtype)} if "cos" in text else None
    text = text.replace("T[", "float16[" if dtype == np.float16 else "float[")
    return opdock.InferenceSession(model(text, 24, tables, com_microsoft=1), providers=[provider], fallback=fallback)


def step_feeds(text, starts, count, dtype=np.float32):
    """For two sequences. MultiHeadAttention has one start for both."""
    starts = np.array(starts)
    shape = (2, count, 128) if "Group" in text else (2, count, 32) if text == MULTI_HEAD else (2, 2, count, DEPTH)
    x = np.random.default_rng(abs(starts)).standard_normal(shape).astype(dtype)
    if "Group" in text:
        return {"x": x, "last": np.int32(starts + count - 1), "total": np.array(starts[0] + count, np.int32)}
    if text == MULTI_HEAD:
        return {"x": x, "start": np.int32(starts[1:])}
    return {"x": x, "starts": starts, "lengths": starts + count}


def unused_caches(dtype=np.float32):
    return {name: np.full((2, 2, CAPACITY, DEPTH), np.nan, dtype) for name in "kv"}


def bind(session, feeds, buffers, binding=None):
    binding = binding or session.io_binding()
    for name, array in feeds.items():
        binding.bind_ortvalue_input(name, opdock.OrtValue.ortvalue_from_numpy(array))
    for name, array in buffers.items():
        if array is None:
            binding.bind_output(name)
        else:
            binding.bind_ortvalue_output(name, opdock.OrtValue.ortvalue_from_numpy(array))
    return binding


def bind_in_place(session, cache, y=None):
    return bind(session, cache, {"y": y, "k2": cache["k"], "v2": cache["v"]})


@pytest.fixture
def copies(monkeypatch):
    """The buffers that the session copies a result into."""
    made, overwrite = [], binding_module.overwrite
    monkeypatch.setattr(binding_module, "overwrite", lambda *both: made.append(both[0]) or overwrite(*both))
    return made


@each_decoder
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float16, 4e-3)])
def test_a_cache_grows_in_place_over_many_lengths_with_few_recordings(text, dtype, tolerance, copies):
    session, reference = (open_decoder(text, provider, dtype) for provider in ("cpu-jit", "cpu-numpy"))
    cache, expected = unused_caches(dtype), unused_caches(dtype)
    binding = bind_in_place(session, cache)
    for starts, count in [((0, 0), 12), *(((at, at - 5), 1) for at in range(12, 150))]:
        feeds = step_feeds(text, starts, count, dtype)
        session.run_with_iobinding(bind(session, feeds, {}, binding))
        y, expected["k"], expected["v"] = reference.run(None, feeds | expected)
        assert_same(binding.get_outputs()[0].numpy(), y, rtol=tolerance, atol=tolerance)
    assert_same([*cache.values()], [*expected.values()], rtol=tolerance, atol=tolerance)
    assert not copies
    assert session.recordings().count <= 4
    assert not session.recordings().specializations


@each_decoder
def test_steps_append_in_place_too_and_give_the_bits_of_run(text, copies):
    session, cache, feeds = open_decoder(text), unused_caches(), step_feeds(text, (0, 0), 3)
    want = session.run(None, feeds | cache)
    assert np.isnan(cache["k"]).all()
    run = session.steps(bind(session, feeds, {}, bind_in_place(session, cache)))
    feeds["x"][:] = 0
    assert "copy" not in [launch.kernel for launch in run]
    np.testing.assert_equal([run.outputs[0], *cache.values()], want)
    assert not copies


@each_decoder
@pytest.mark.parametrize("count", [1, 9])
def test_a_cache_fills_to_its_last_row_and_nothing_beyond_is_touched(text, count, copies):
    session, feeds = open_decoder(text), step_feeds(text, [CAPACITY - count] * 2, count)
    cache = {name: before_forbidden_page(np.ones_like(x)) for name, x in unused_caches().items()}
    want = open_decoder(text, "cpu-numpy").run(None, feeds | cache)
    y = before_forbidden_page(np.zeros_like(want[0]))
    session.run_with_iobinding(bind(session, feeds, {}, bind_in_place(session, cache, y)))
    assert_same([y, *cache.values()], want, atol=2e-5)
    assert not copies


@each_decoder
@pytest.mark.parametrize("start", [-7, CAPACITY, 2**31 - 2])
def test_a_bad_length_of_one_sequence_leaves_the_whole_cache_untouched(text, start):
    session, cache = open_decoder(text), unused_caches()
    with pytest.raises(InvalidArgument):
        session.run_with_iobinding(bind(session, step_feeds(text, (0, start), 1), {}, bind_in_place(session, cache)))
    assert np.isnan([*cache.values()]).all()


@pytest.mark.parametrize(("start", "y_shape", "name"), [(0, (2, 1, 63), "y"), (CAPACITY, (2, 1, 64), "k2")])
def test_a_buffer_that_does_not_fit_leaves_the_others_untouched(start, y_shape, name):
    session, cache, y = open_decoder(GROUPED), unused_caches(), np.full(y_shape, np.nan, np.float32)
    binding = bind(session, step_feeds(GROUPED, (start, start), 1), {}, bind_in_place(session, cache, y))
    with pytest.raises(InvalidArgument, match=f"Output '{name}' is .* but its buffer"):
        session.run_with_iobinding(binding)
    assert all(np.isnan(buffer).all() for buffer in (y, *cache.values()))


@pytest.mark.parametrize("reader", ["Identity", "Neg", "Acosh", "Det"])
def test_another_reader_of_the_past_sees_it_as_it_was(reader):
    text = f"""g (float[1, 2, 2] past, float[1, 1, 2] x) => (float[1, 2, 2] present, other) {{
        present = TensorScatter(past, x)
        other = {reader}(past)
    }}"""
    session, feeds = opdock.InferenceSession(model(text, 24)), {"past": np.float32([[[1, 2], [3, 4]]]), "x": [[[5, 9]]]}
    want = session.run(None, feeds)
    binding = bind(session, feeds | {"x": np.float32(feeds["x"])}, {"present": feeds["past"], "other": None})
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), want)


def test_a_past_is_written_only_while_it_is_bound_as_the_present():
    session, cache, other = open_decoder(GROUPED), unused_caches(), unused_caches()
    binding = bind(session, step_feeds(GROUPED, (0, 0), 2), {}, bind_in_place(session, cache))
    for _ in range(3):
        session.run_with_iobinding(binding)
    session.run_with_iobinding(bind(session, other, {}, binding))
    assert np.isnan([*other.values()]).all()
    assert not np.isnan(cache["k"][:, :, :2]).any()


def test_presents_may_be_bound_to_each_others_pasts():
    session, feeds = open_decoder(GROUPED), step_feeds(GROUPED, (4, 2), 1)
    cache = dict(zip("kv", np.random.default_rng(0).standard_normal((2, 2, 2, 9, DEPTH), np.float32)))
    want = session.run(None, feeds | cache)
    binding = bind(session, feeds | cache, {"y": None, "k2": cache["v"], "v2": cache["k"]})
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), want)


REVERSING = """g (float[N] x) => (float[N] y, float[N] z) {
    y = Slice(x, last, first, axes, last)
    z = Add(x, y)
}"""


@pytest.mark.parametrize(
    ("y", "z", "copied"),
    [
        (np.s_[100:200], np.s_[200:300], 0),
        (np.s_[:100], np.s_[200:300], 1),
        (np.s_[100:200], np.s_[:100], 1),
        (np.s_[50:150], np.s_[200:300], 2),
        (np.s_[100:300:2], np.s_[300:400], 2),
    ],
    ids=["apart", "same as the input", "the other is", "shifted", "strided"],
)
def test_an_output_is_copied_only_if_its_buffer_overlaps_an_input_or_has_gaps(y, z, copied, copies):
    constants = {"last": np.array([-1]), "first": np.array([-1000]), "axes": np.array([0])}
    session = opdock.InferenceSession(model(REVERSING, constants=constants), providers=["cpu-jit"], fallback=False)
    memory = np.arange(400, dtype=np.float32) ** 2
    want = session.run(None, {"x": memory[:100]})
    session.run_with_iobinding(bind(session, {"x": memory[:100]}, {"y": memory[y], "z": memory[z]}))
    assert_same([memory[y], memory[z]], want)
    assert len(copies) == copied


def test_a_cache_stays_right_if_its_kernel_fails_to_compile(monkeypatch):
    def fail(*_):
        raise RuntimeError("no code")

    monkeypatch.setattr(caches, "scatter", fail)
    session, cache, feeds = open_decoder(STANDARD, fallback=True), unused_caches(), step_feeds(STANDARD, (0, 0), 3)
    want = open_decoder(STANDARD, "cpu-numpy").run(None, feeds | cache)
    binding = bind(session, feeds, {}, bind_in_place(session, cache))
    for _ in range(2):
        session.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu(), want)
