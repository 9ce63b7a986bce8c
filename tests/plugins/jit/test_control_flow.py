"""If, Loop and Scan, taken whole."""

import signal
import threading

import numpy as np
import pytest

import opdock
import opdock.diagnostics
from opdock.errors import Fail, InvalidArgument
from opdock_jit.executable import JitExecutable
from support import assert_same, count_calls, model, run

RNG = np.random.default_rng(0)
CONSTANTS = {"zero": [0], "one": [1], "unit": 1, "two": 2, "half": np.float32(0.5), "no": False}


def noise(*shape):
    return RNG.standard_normal(shape, np.float32)


def whole(text):
    proto = model(text, constants=CONSTANTS)
    session = opdock.InferenceSession(proto)
    control = [row for row in session.placement() if row.op_type in ("If", "Loop", "Scan")]
    assert control and {(row.provider, row.reason) for row in control} == {("cpu-jit", "")}
    return proto, session


def check(proto, session, feeds):
    expected, kept = run(proto, feeds), {name: value.copy() for name, value in feeds.items()}
    assert_same(session.run(None, feeds), expected, atol=1e-4, rtol=1e-4)
    for _ in (steps := session.steps(feeds)):
        pass
    assert_same(steps.outputs, expected, atol=1e-4, rtol=1e-4)
    assert_same(list(feeds.values()), list(kept.values()))


IFS = {
    "fed": """g (float[N, 4] x, int64 k) => (float[] y) { a = Relu(x)  c = Equal(k, two)
        b = If(c) <then_branch = t () => (float[] r) { r = Concat <axis = 0> (a, x) },
                   else_branch = e () => (float[] r) { r = Identity(x) }>
        y = Neg(b) }""",
    "of a shape": """g (float[N, 4] x, int64 k) => (float[] y) { a = Relu(x)  s = Shape <end = 1> (a)  c = Equal(s, one)
        b = If(c) <then_branch = t () => (float[] r) { r = Squeeze(a, zero) },
                   else_branch = e () => (float[] r) { n = Sub(s, one)  r = Slice(a, zero, n) }>
        y = Neg(b) }""",
    "computed": """g (float[N, 4] x, int64 k) => (float[] y, float[] z) { a = Tanh(x)
        m = ReduceSum(a)  c = Less(m, half)
        b, z = If(c) <then_branch = t () => (float[] r, float[] q) { r = Softmax(a)  q = Identity(half) },
            else_branch = e () => (float[] r, float[] q) { q = ReduceMax <keepdims = 0> (a)  d = Less(half, q)
                r = If(d) <then_branch = u () => (float[] p) { p = Identity(x) },
                           else_branch = v () => (float[] p) { p = Neg(a) }> }>
        y = Add(b, a) }""",
}


@pytest.mark.parametrize("text", IFS.values(), ids=IFS)
def test_an_if_stays_in_the_partition_of_its_neighbours(text):
    proto, session = whole(text)
    for turn in range(40):
        check(proto, session, {"x": noise(1 + turn % 7, 4) * (turn % 3) / 3, "k": np.array(turn % 3)})
    assert len(opdock.diagnostics.explain(proto).partitions) == 1
    assert session.recordings().count <= 8


def test_a_computed_if_whose_branches_differ_in_shape_starts_a_partition():
    proto, session = whole(
        """g (float[N] x) => (float[] y) { m = ReduceSum(x)  c = Less(m, half)
        b = If(c) <then_branch = t () => (float[] r) { r = Concat <axis = 0> (x, x) },
                   else_branch = e () => (float[] r) { r = Abs(x) }>
        y = Neg(b) }"""
    )
    for sign in 1, -1, 1:
        check(proto, session, {"x": np.full(3, sign, np.float32)})


def test_a_branch_that_cannot_run_fails_only_when_it_is_taken():
    _, session = whole(
        """g (float[N] x, float[M] w) => (float[] y) { m = ReduceSum(x)  c = Less(m, half)
        y = If(c) <then_branch = t () => (float[] r) { [bad] s = Add(x, w)  r = ReduceMax(s) },
                   else_branch = e () => (float[] r) { r = Neg(m) }> }"""
    )
    feeds = {"x": np.ones(3, np.float32), "w": np.ones(5, np.float32)}
    assert session.run(None, feeds)[0] == -3
    with pytest.raises(InvalidArgument, match=r"bad'.*do not broadcast"):
        session.run(None, {**feeds, "x": -feeds["x"]})
    assert session.run(None, {"x": -feeds["w"], "w": feeds["w"]})[0] == 0


def loop(body, results="float[] next", outputs="y", state="h"):
    declared = ", ".join(f"float[] {name}" for name in outputs.split(", "))
    formal = "float[] s" + ", float[] other" * state.count(",")
    return f"""g (int64 n, float[T, 4] x, float[1, 4] h) => ({declared}) {{
        {outputs} = Loop(n, , {state})
        <body = b (int64 i, bool go, {formal}) => (bool more, {results}) {{ {body} }}> }}"""


GO, START = "more = Identity(go) ", "at = Unsqueeze(i, zero) end = Add(at, one) "
LOOPS = {
    "gather": loop(GO + "row = Gather(x, i) t = Add(s, row) next = Tanh(t)"),
    "slice": loop(GO + START + "row = Slice(x, at, end) next = Add(s, row)"),
    "prefix": loop(GO + START + "rows = Slice(x, zero, end) t = ReduceSum(rows, zero) next = Add(s, t)"),
    "stacked": loop(
        GO + "row = Gather(x, i) next = Add(s, row) f = Cast <to = 1> (i)",
        "float[] next, float[] next, float[] f, float[] half",
        "y, z, u, v",
    ),
    "ends early": loop(
        "next = Mul(s, half) m = ReduceL1 <keepdims = 0> (next) "
        "e = Constant <value = float {1e-6}> () more = Less(e, m)",
        "float[] next, float[] m",
        "y, z",
    ),
    "swapped": loop(GO + "next = Mul(s, half)", "float[] other, float[] next", "y, z", "h, h"),
    "unchanged": loop(GO + "row = Gather(other, i) next = Add(s, row)", "float[] next, float[] other", "y, z", "h, x"),
    "with an if": loop(
        GO
        + """row = Gather(x, i) m = ReduceSum(row) c = Less(m, half)
        t = If(c) <then_branch = t () => (float[] r) { r = Abs(row) },
                   else_branch = e () => (float[] r) { r = Neg(row) }>
        next = Add(s, t)"""
    ),
    "own index": """g (int64 n, float[T, 4] x, float[1, 4] h) => (float[] y) {
        y, last = Loop(n, , h, zero) <body =
          b (int64 i, bool go, float[] s, int64[1] at) => (bool go, float[] next, int64[1] end) {
            end = Add(at, one)  row = Slice(x, at, end)  next = Add(s, row) }> }""",
}


@pytest.mark.parametrize("text", LOOPS.values(), ids=LOOPS)
def test_a_loop_makes_its_trips_without_python(text, monkeypatch):
    proto, session = whole(text)
    for trips in 0, 1, 2, 3, 4, 37:
        check(proto, session, {"n": np.array(trips), "x": np.asfortranarray(noise(40, 4)), "h": noise(1, 4)})
    feeds, runs = (
        {"n": np.array(500), "x": noise(500, 4), "h": noise(1, 4)},
        count_calls(monkeypatch, JitExecutable, "run"),
    )
    assert_same(session.run(None, feeds), run(proto, feeds), atol=1e-2, rtol=1e-3)
    assert len(runs) <= 4 and session.recordings().count <= 8


def test_state_may_grow_on_every_trip():
    proto, session = whole(loop(GO + "next = Concat <axis = 0> (s, h)"))
    check(proto, session, {"n": np.array(50), "x": noise(1, 4), "h": noise(1, 4)})
    assert session.recordings().count <= 3


@pytest.mark.parametrize(
    "options", ["", ", scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [1]"]
)
def test_a_scan_makes_its_trips_without_python(options, monkeypatch):
    proto, session = whole(
        f"""g (float[] x, float[] h) => (float[] y, float[] z) {{ y, z = Scan(h, x) <num_scan_inputs = 1{options},
            body = b (float[] s, float[] row) => (float[] next, float[] t) {{ t = Add(s, row)  next = Tanh(t) }}> }}"""
    )
    for size in 1, 3, 30:
        check(proto, session, {"x": noise(size, size), "h": noise(size)})
    runs = count_calls(monkeypatch, JitExecutable, "run")
    session.run(None, {"x": noise(99, 99), "h": noise(99)})
    assert not runs


def test_a_bad_index_in_a_late_trip_names_its_node():
    _, session = whole(loop(GO + "[pick] row = Gather(x, i) next = Add(s, row)"))
    with pytest.raises(InvalidArgument, match=r"pick'.*out of range"):
        session.run(None, {"n": np.array(50), "x": noise(40, 4), "h": noise(1, 4)})


def test_rows_that_differ_in_shape_are_refused():
    _, session = whole(
        loop(GO + START + "next = Neg(s) rows = Slice(x, zero, end)", "float[] next, float[] rows", "y, z")
    )
    with pytest.raises(InvalidArgument, match="Loop"):
        session.run(None, {"n": np.array(9), "x": noise(40, 4), "h": noise(1, 4)})


def test_the_core_keeps_a_loop_whose_body_is_not_all_here():
    proto = model(loop(GO + "[odd] found = NonZero(s) f = Cast <to = 1> (found) t = ReduceMax(f) next = Add(s, t)"))
    (row,) = (row for row in opdock.InferenceSession(proto).placement() if row.op_type == "Loop")
    assert (row.provider, row.reason) == (
        "core",
        "cpu-jit: it does not take node 'Loop_0/body/odd' (NonZero) of its body",
    )


@pytest.fixture
def endless():
    _, session = whole(loop(GO + "next = Neg(s)"))
    feeds = {"n": np.array(9), "x": noise(1, 4), "h": noise(1, 4)}
    session.run(None, feeds)
    return lambda options=None: session.run(None, {**feeds, "n": np.array(2**62)}, options)


def test_terminate_stops_a_loop(endless):
    options = opdock.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(Fail, match="cancelled"):
        endless(options)


def test_ctrl_c_stops_a_loop(endless):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets signals")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, (signal.SIGINT,)).start()
            endless()
    finally:
        signal.signal(signal.SIGINT, before)
