"""Recording once for all shapes, and replaying."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import opdock
import opdock.diagnostics
from opdock.errors import InvalidArgument
from opdock.toolkit._recording import recorder
from opdock_jit import executable
from opdock_jit.codegen.compiler import Compiler
from opdock_jit.runtime import arena
from opdock_jit.runtime.trace import Trace
from support import assert_same, count_calls, model, run
from support.guard_zones import run_each_guarded

RNG = np.random.default_rng(0)
ENCODER = model(
    """g (int64[B, S] ids) => (float[B, S, 32] y) <int64[2] heads = {4, 8}, int64[1] rest = {-1}> {
        x = Gather(table, ids)
        sizes = Shape(ids)
        split = Concat <axis = 0> (sizes, heads)
        p = MatMul(x, w)
        r = Reshape(p, split)
        q = Transpose <perm = [0, 2, 1, 3]> (r)
        a = Attention(q, q, q)
        t = Transpose <perm = [0, 2, 1, 3]> (a)
        joined = Concat <axis = 0> (sizes, rest)
        j = Reshape(t, joined)
        s = Add(j, x)
        signal = Transpose <perm = [0, 2, 1]> (s)
        c = Conv <pads = [1, 1]> (signal, taps)
        back = Transpose <perm = [0, 2, 1]> (c)
        y = LayerNormalization(back, gain)
    }""",
    opset=23,
    constants={
        name: RNG.standard_normal(shape, np.float32) / 4
        for name, shape in {"table": (50, 32), "w": (32, 32), "taps": (32, 32, 3), "gain": (32,)}.items()
    },
)


def ids(batch, length):
    return {"ids": RNG.integers(0, 50, (batch, length))}


@pytest.fixture
def session():
    return opdock.InferenceSession(ENCODER, providers=["cpu-jit"], fallback=False)


def test_a_new_shape_compiles_nothing(session, monkeypatch):
    session.run(None, ids(3, 200))
    linked = count_calls(monkeypatch, Compiler, "_unless_cached")
    for shape in (1, 1), (1, 17), (4, 2), (2, 129):
        feeds = ids(*shape)
        assert_same(session.run(None, feeds), run(ENCODER, feeds), atol=1e-4)
    assert not linked


def test_a_new_shape_is_one_replay_and_no_recording(session, monkeypatch):
    session.run(None, ids(2, 9))
    played = count_calls(monkeypatch, executable.JitExecutable, "_play")
    feeds = ids(3, 14)
    assert_same(session.run(None, feeds), run(ENCODER, feeds), atol=1e-4)
    assert (session.recordings().count, len(played)) == (1, 1)


def assert_few_recordings(proto, stream, most):
    ours, reference = (opdock.InferenceSession(proto, providers=[name]) for name in ("cpu-jit", "cpu-numpy"))
    for feeds in stream:
        assert_same(ours.run(None, feeds), reference.run(None, feeds), atol=2e-4, rtol=2e-4)
    assert 0 < ours.recordings().count <= most
    assert not ours.recordings().specializations
    assert len(opdock.diagnostics.explain(proto).partitions) == 1


def test_300_sentence_lengths_make_a_handful_of_recordings():
    assert_few_recordings(ENCODER, (ids(1 + length % 3, length) for length in range(1, 301)), 6)


CACHED = model(
    """g (float[B, 2, T, 8] x, float[B, 2, P, 8] past) => (float[] y, float[] present)
    <int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] last = {-1},
     float lowest = {-1e30}, float none = {0}> {
        q = MatMul(x, w)
        present = Concat <axis = 2> (past, q)
        old = Shape(past)  before = Gather(old, two)
        new = Shape(present)  total = Gather(new, two)
        positions = Range(before, total, one)
        column = Unsqueeze(positions, last)
        keys = Range(zero, total, one)
        later = Greater(keys, column)
        mask = Where(later, lowest, none)
        angles = Cast <to = 1> (column)
        turn = Cos(angles)
        turned = Mul(q, turn)
        y = Attention(turned, present, present, mask)
    }""",
    opset=23,
    constants={"w": RNG.standard_normal((8, 8), np.float32) / 3},
)


def test_300_cache_lengths_make_a_handful_of_recordings():
    def step(tokens, past):
        return {"x": RNG.random((1, 2, tokens, 8), np.float32), "past": RNG.random((1, 2, past, 8), np.float32)}

    assert_few_recordings(CACHED, [step(5, 0), *(step(1, past) for past in range(5, 305))], 3)


DETECTOR = model(
    """g (float[1, 3, H, W] x) => (float[] y)
    <float[4] twice = {1, 1, 2, 2}, int64[8] pads = {0, 0, 1, 2, 0, 0, 2, 1}> {
        stem = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, first)
        a = Relu(stem)
        wide = Conv <pads = [1, 1, 1, 1]> (a, second)
        pooled = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (wide)
        each = Conv <group = 16, pads = [1, 1, 1, 1]> (pooled, depthwise)
        smooth = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (each)
        sizes = Shape(a)
        back = Resize <mode = "linear"> (smooth, "", "", sizes)
        squeezed = GlobalAveragePool(back)
        gated = Mul(back, squeezed)
        merged = Add(gated, a)
        framed = Pad <mode = "reflect"> (merged, pads)
        larger = Resize(framed, "", twice)
        y = ConvTranspose <strides = [2, 2]> (larger, last)
    }""",
    constants={
        name: RNG.standard_normal(shape, np.float32) / 8
        for name, shape in {
            "first": (16, 3, 3, 3),
            "second": (16, 16, 3, 3),
            "depthwise": (16, 1, 3, 3),
            "last": (16, 1, 2, 2),
        }.items()
    },
)


def images(count):
    return [{"x": RNG.random((1, 3, 21 + 3 * (at % 10), 19 + 5 * (at // 10)), np.float32)} for at in range(count)]


def test_100_image_sizes_make_a_handful_of_recordings():
    assert_few_recordings(DETECTOR, images(100), 6)


@pytest.mark.parametrize(
    ("proto", "stream"),
    [(ENCODER, [ids(2, 5), ids(3, 70), ids(5, 2), ids(2, 201)]), (DETECTOR, images(100)[::9])],
    ids=["text", "images"],
)
def test_a_recording_that_is_fitted_to_other_shapes_stays_within_its_buffers(proto, stream, monkeypatch):
    for feeds, outputs in zip(stream, run_each_guarded(monkeypatch, proto, stream)):
        assert_same(outputs, run(proto, feeds), atol=2e-4, rtol=2e-4)


def test_threads_share_a_session_with_different_shapes(session):
    cases = [(feeds := ids(1 + at % 3, 1 + 7 * at % 90), run(ENCODER, feeds)) for at in range(60)]
    with ThreadPoolExecutor(6) as pool:
        for outputs, (_, expected) in zip(pool.map(lambda case: session.run(None, case[0]), cases * 5), cases * 5):
            assert_same(outputs, expected, atol=1e-4)


def test_arithmetic_on_fed_sizes_and_shapes_fixes_neither():
    proto = model(
        """g (float[N] x, int64[1] cut) => (float[] y) <int64[1] zero = {0}, int64 least = {2}, int64 most = {30}> {
            n = Shape(x)  left = Sub(n, cut)  end = Clip(left, least, most)
            part = Slice(x, zero, end)  y = Neg(part) }"""
    )
    stream = ({"x": RNG.random(length, np.float32), "cut": np.array([length % 9])} for length in range(2, 60))
    assert_few_recordings(proto, stream, 6)


@pytest.mark.parametrize("rows", [1, 7, 300])
@pytest.mark.parametrize("threads", [1, 3])
def test_products_of_one_input_that_run_together_keep_their_results(rows, threads, monkeypatch):
    proto = model(
        """g (float[N, 64] x) => (float[] q, float[] k, float[] y, float[] crossed) {
            q = MatMul(x, wide)  k = MatMul(x, narrow)
            up = MatMul(x, first)  gate = MatMul(x, second)  open = Sigmoid(gate)  y = Mul(open, up)
            other = MatMul(x, third)  back = Slice(other, last, before, last, last)
            again = MatMul(x, fourth)  crossed = Add(again, back)
        }""",
        constants={
            **{name: RNG.standard_normal((64, 200), np.float32) for name in ("first", "second", "third", "fourth")},
            "wide": RNG.standard_normal((64, 700), np.float32),
            "narrow": RNG.standard_normal((64, 5), np.float32),
            "last": [-1],
            "before": [-999],
        },
    )
    feeds = {"x": RNG.standard_normal((rows, 64), np.float32)}
    (outputs,) = run_each_guarded(monkeypatch, proto, [feeds], threads=threads)
    assert_same(outputs, run(proto, feeds), atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
def test_weights_that_a_narrow_type_holds_take_half_the_memory(narrow, width, monkeypatch):
    exact = RNG.standard_normal((2, 70, 131)).astype(narrow).astype(np.float32)
    inexact = exact.copy()
    inexact[-1, -1, -1] = 1 + 2**-20
    protos = [
        model("g (float[N, 70] x) => (float[] y) { y = MatMul(x, w) }", constants={"w": w}) for w in (exact, inexact)
    ]
    stream = [{"x": RNG.standard_normal((rows, 70), np.float32)} for rows in (1, 5, 100)]
    for feeds, outputs in zip(stream, run_each_guarded(monkeypatch, protos[0], stream, vector_width=width)):
        assert_same(outputs, run(protos[0], feeds), atol=2e-5)
    half, whole = (opdock.diagnostics.explain(each).partitions[0].weight_bytes for each in protos)
    assert 2 * half == whole


STRETCHED = model('g (float[N] x, float[1] scale) => (float[] y) { [grow] y = Resize(x, "", scale) }')


def test_only_recent_recordings_are_kept(monkeypatch):
    monkeypatch.setattr(recorder, "_MOST_RECORDINGS", 3)
    session, counts = opdock.InferenceSession(STRETCHED), []
    for scale in 2, 3, 4, 5, 5, 3, 2:
        session.run(None, {"x": np.ones(4, np.float32), "scale": np.float32([scale])})
        counts.append(session.recordings().count)
    assert counts == [1, 2, 3, 4, 4, 4, 5]


def test_working_memory_goes_back_when_shapes_stay_small(monkeypatch):
    session = opdock.InferenceSession(model("g (float[N] x) => (float[1] y) { s = Softmax(x) y = ReduceMax(s) }"))
    session.run(None, {"x": np.ones(4_000_000, np.float32)})
    made = count_calls(monkeypatch, arena.Arena, "__init__")
    for _ in range(100):
        assert session.run(None, {"x": np.ones(4, np.float32)})[0] == 0.25
    assert [size < 1 << 20 for _, size in made] == [True]


DECODER = model(
    """g (float[B, T, 8] x, float[B, P, 8] past, int64[1] keep) => (float[] y, float[] present, float[] flat)
    <int64[1] end = {99999}, int64[1] axis = {1}, int64[2] rows = {-1, 8}> {
        q = MatMul(x, w)
        present = Concat <axis = 1> (past, q)
        recent = Slice(present, keep, end, axis)
        keys = Transpose <perm = [0, 2, 1]> (recent)
        flat = Reshape(recent, rows)
        scores = MatMul(q, keys)
        weights = Softmax(scores)
        mixed = MatMul(weights, recent)
        hidden = MatMul(mixed, w)
        y = Add(hidden, x)
    }""",
    constants={"w": RNG.standard_normal((8, 8), np.float32)},
)


def decoding(batch, tokens, past, keep):
    x, cache = (RNG.standard_normal((batch, length, 8), np.float32) for length in (tokens, past))
    return {"x": x, "past": cache, "keep": np.array([keep])}


def test_any_succession_of_shapes_gives_right_results(monkeypatch):
    monkeypatch.setattr(recorder, "_MOST_RECORDINGS", 2)
    ours, reference = (opdock.InferenceSession(DECODER, providers=[name]) for name in ("cpu-jit", "cpu-numpy"))
    sizes = np.array([1, 1, 0, 0])
    for _ in range(300):
        changing = RNG.integers(4)
        sizes[changing] = RNG.integers((1, 1, 0, -3)[changing], (3, 4, 5, 1)[changing])
        feeds = decoding(*sizes)
        assert_same(ours.run(None, feeds), reference.run(None, feeds), atol=1e-4)


def test_a_long_run_is_cut_into_parts_with_the_same_result(session, monkeypatch):
    launch = Trace.launch
    monkeypatch.setattr(
        Trace, "launch", lambda *given, **named: launch(*given[:4], given[4] * 100_000, *given[5:], **named)
    )
    played, feeds = count_calls(monkeypatch, executable.JitExecutable, "_play"), ids(3, 70)
    assert_same(session.run(None, feeds), run(ENCODER, feeds), atol=1e-4)
    assert len(played) > 10


def test_a_fed_shape_argument_is_part_of_the_key():
    proto = model("g (float[6] x, int64[2] to) => (float[] y) { n = Neg(x) y = Reshape(n, to) }")
    session, x, to = opdock.InferenceSession(proto, providers=["cpu-jit"]), np.ones(6, np.float32), np.array([2, 3])
    assert session.run(None, {"x": x, "to": to})[0].shape == (2, 3)
    to[:] = 3, 2
    assert session.run(None, {"x": x, "to": to})[0].shape == (3, 2)


def test_a_shape_argument_that_is_computed_from_data_is_read_in_each_run():
    proto = model(
        """g (float[N] x) => (float[] y, int64[1] end) <int64[1] start = {0}> {
            total = ReduceSum(x)
            end = Cast <to = 7> (total)
            part = Slice(x, start, end)
            y = Neg(part)
        }"""
    )
    session = opdock.InferenceSession(proto, providers=["cpu-jit"])
    assert [len(session.run(None, {"x": np.float32(x)})[0]) for x in ([1, 0, 0], [1, 1, 0], [1, 0, 0])] == [1, 2, 1]


@pytest.mark.parametrize("bad", [50, -51, 2**63 - 1, -(2**63)])
def test_an_index_is_checked_in_a_replay_too(session, bad):
    feeds = ids(2, 300)
    (before,) = session.run(None, feeds)
    spoiled = feeds["ids"].copy()
    spoiled[1, 299] = bad
    with pytest.raises(InvalidArgument, match=r"Gather.*out of range"):
        session.run(None, {"ids": spoiled})
    np.testing.assert_array_equal(session.run(None, feeds)[0], before)


def test_a_sequence_length_is_checked():
    proto = model(
        'g (float[3, 1, 2] x, int32[1] n) => (float[] y) { y = LSTM <hidden_size = 2> (x, w, w, "", n) }',
        constants={"w": np.ones((1, 8, 2), np.float32)},
    )
    with pytest.raises(InvalidArgument, match="sequence_lens must be from 0 to 3"):
        run(proto, {"x": np.ones((3, 1, 2), np.float32), "n": np.int32([4])}, "cpu-jit")
