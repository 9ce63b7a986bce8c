"""A program takes PoCL a second or more to build, so these take samples. OPDOCK_TEST_ALL=1 takes everything."""

import os

import numpy as np
import pytest

import opdock.testing
from on_device import PROVIDER, assert_like_numpy, kernels_of, noise, open_session
from opdock.errors import InvalidArgument
from support import assert_same, model, node_model, run

HEAVY = r"(Conv|ConvTranspose|MatMul|Gemm|Attention|.*Pool|LRN|.*Normalization|Resize|.*To(Space|Depth))-.*"


def share(count):
    return None if os.environ.get("OPDOCK_TEST_ALL") else count


TestNodes = opdock.testing.node_tests(PROVIDER, sample=share(60), at_least=25)
TestSweep = opdock.testing.sweep(PROVIDER, {"schedule": "cpu", "layout": "nhwc"}, sample=share(140), at_least=100)
TestCpuChannelsFirst = opdock.testing.sweep(
    PROVIDER, {"schedule": "cpu", "layout": "nchw"}, only=HEAVY, sample=share(6)
)
TestGpu = opdock.testing.sweep(PROVIDER, {"schedule": "gpu", "layout": "nhwc"}, sample=share(6))
TestGpuChannelsFirst = opdock.testing.sweep(
    PROVIDER, {"schedule": "gpu", "layout": "nchw"}, only=HEAVY, sample=share(3)
)


def test_a_mean_of_more_inputs_than_a_program_takes_runs_on_the_device():
    proto, feeds = node_model("Mean", list(noise(100, 3, 5)))
    assert_same(open_session(proto).run(None, feeds), run(proto, feeds), atol=1e-6)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [("bxi,oij,byj->boxy", [(2, 5, 3), (4, 3, 6), (2, 7, 6)]), ("ij,kl,jk,,m->il", [(3, 4), (5, 2), (4, 5), (), (6,)])],
)
def test_einsum_of_more_than_two_operands(equation, shapes):
    assert_like_numpy(*node_model("Einsum", [noise(*shape) for shape in shapes], equation=equation))


def test_a_bool_mask_is_expanded_and_gathered_on_the_device():
    masks = model("""g (bool[1, 1, 1, 625] x, int64[3] rows) => (bool[] y, bool[] some)
    <int64[4] to = {1, 1, 625, 625}> {
        y = Expand(x, to)
        some = Gather <axis = 3> (y, rows)
    }""")
    feeds = {"x": noise(1, 1, 1, 625) > 0, "rows": np.array([624, 0, -3])}
    assert_same(open_session(masks).run(None, feeds), run(masks, feeds))


def test_any_byte_but_zero_is_true():
    text = """g (bool[N] x) => (float[] y, bool[] no, bool[] both, bool[] same, bool[] every) {
        y = Cast <to = 1> (x)
        no = Not(x)
        both = And(x, fixed)
        same = Equal(x, fixed)
        every = ReduceMin(both)
    }"""
    x, fixed = np.uint8([[0, 255, 2, 1, 128], [4, 1, 1, 0, 64]]).view(bool)
    session = open_session(model(text, 20, {"fixed": fixed}))
    wanted = [[0, 1, 1, 1, 1], [1, 0, 0, 0, 0], [0, 1, 1, 0, 1], [0, 1, 1, 0, 1], [0]]
    for feed in x, opdock.OrtValue.ortvalue_from_numpy(x, PROVIDER):
        y, *truths = session.run(None, {"x": feed})
        assert [y.tolist(), *(each.view(np.uint8).tolist() for each in truths)] == wanted


def test_a_transpose_of_more_axes_than_kernels_have():
    assert_like_numpy(*node_model("Transpose", [noise(*[2, 3] * 4)], perm=[7, 2, 5, 0, 3, 6, 1, 4]), tolerance=0)


@pytest.mark.parametrize(("shape", "axis"), [((70_001, 3), 0), ((2, 300_001), 1)])
def test_a_long_sum_is_made_in_parts_and_stays_accurate(shape, axis):
    proto, feeds = node_model("ReduceSum", [noise(*shape) + 100, np.array([axis])], constant=(1,))
    session = open_session(proto)
    (x,) = feeds.values()
    np.testing.assert_allclose(session.run(None, feeds)[0], x.sum(axis, np.float64, keepdims=True), rtol=2e-6)
    assert kernels_of(session, feeds).count("reduce") > 1


def test_gelu_is_accurate_far_into_its_tail():
    x = np.concatenate([np.linspace(-12, 12, 999), [np.inf, np.nan]]).astype(np.float32)
    got = open_session(model("g (float[N] x) => (float[N] y) { y = Gelu(x) }", 20)).run(None, {"x": x})
    want = run(model("g (double[N] x) => (double[N] y) { y = Gelu(x) }", 20), {"x": x.astype(np.float64)})
    np.testing.assert_allclose(got[0], want[0], rtol=3e-5, atol=1e-14)


def test_integer_division_by_zero_names_its_node_among_fused_ones():
    session = open_session(model("g (int32[N] x, int32[N] d) => (int32[N] y) { n = Neg(x) [quotient] y = Div(n, d) }"))
    x = np.array([7, -7, 9], np.int32)
    assert session.run(None, {"x": x, "d": np.array([2, 2, -1], np.int32)})[0].tolist() == [-3, 3, 9]
    with pytest.raises(InvalidArgument, match=r"'quotient' \(Div\).*division by zero"):
        session.run(None, {"x": x, "d": np.array([2, 2, 0], np.int32)})


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Gather", [noise(3, 0), np.array([1, 3])], {}),
        ("GatherND", [noise(3, 0), np.array([[-4]])], {}),
        ("GlobalAveragePool", [noise(3)], {}),
        ("GlobalLpPool", [noise(1, 2, 3)], {"p": 0}),
        ("Div", [np.int32([1, -(2**31)]), np.int32([-1, -1])], {}),
        ("Div", [np.int64([-(2**63)]), np.int64([-1])], {}),
    ],
)
def test_it_refuses_what_cpu_numpy_refuses(op_type, inputs, attributes):
    proto, feeds = node_model(op_type, inputs, **attributes)
    with pytest.raises(InvalidArgument):
        run(proto, feeds)
    with pytest.raises(InvalidArgument):
        open_session(proto).run(None, feeds)


def test_a_large_odd_exponent_keeps_the_sign():
    proto, feeds = node_model("Pow", [np.array([-1, -1, -2], np.float32), np.array([2**24 + 1, 2**40, -3])])
    assert open_session(proto).run(None, feeds)[0].tolist() == [-1, 1, -0.125]


def test_padding_nothing_by_its_edge_gives_nothing():
    assert_like_numpy(*node_model("Pad", [noise(0, 0), np.array([0, 1, 0, 1])], constant=(1,), mode="edge"))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
def test_padding_nothing_with_a_constant_gives_that_constant(shape):
    proto, feeds = node_model("Pad", [noise(*shape), np.array([2, 1, 1, 3]), np.float32(7)], constant=(1, 2))
    (y,) = open_session(proto).run(None, feeds)
    np.testing.assert_array_equal(y, np.full((shape[0] + 3, shape[1] + 4), 7))
