"""Recording once for each set of shapes, and replaying."""

import numpy as np
import pytest

import opdock
from opdock.errors import InvalidArgument
from opdock.toolkit._recording import recorder
from opdock.toolkit.recording import Recorder
from opdock_jit import executable
from opdock_jit.codegen.compiler import Compiler
from opdock_jit.runtime import playback
from support import assert_same, count_calls, model, run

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
    linked = count_calls(monkeypatch, Compiler, "_link")
    for shape in (1, 1), (1, 17), (4, 2), (2, 129):
        feeds = ids(*shape)
        assert_same(session.run(None, feeds), run(ENCODER, feeds), atol=1e-4)
    assert not linked


def test_a_known_shape_is_one_native_call_despite_shape_arithmetic(session, monkeypatch):
    session.run(None, ids(2, 9))
    recorded = count_calls(monkeypatch, Recorder, "_record")
    played = count_calls(monkeypatch, executable.JitExecutable, "_play")
    feeds = ids(2, 9)
    assert_same(session.run(None, feeds), run(ENCODER, feeds), atol=1e-4)
    assert (len(recorded), len(played)) == (0, 1)


def test_only_recent_recordings_are_kept(session, monkeypatch):
    monkeypatch.setattr(recorder, "_MOST_RECORDINGS", 3)
    recorded = count_calls(monkeypatch, Recorder, "_record")
    for length in 1, 2, 3, 4, 4, 2, 1:
        session.run(None, ids(1, length))
    assert [inputs[0].shape[1] for _, inputs, _ in recorded] == [1, 2, 3, 4, 1]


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
    monkeypatch.setattr(playback, "_CYCLES_PER_PART", 2000)
    played, feeds = count_calls(monkeypatch, executable.JitExecutable, "_play"), ids(3, 70)
    assert_same(session.run(None, feeds), run(ENCODER, feeds), atol=1e-4)
    assert len(played) > 20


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
