"""Equal terms are the worst case for a float32 sum: added one by one, 200 000 of them are off by 2e-3."""

import numpy as np
import pytest

LONG = 200_000
TENTH = float(np.float32(0.1))


def tenths(*shape):
    return np.full(shape, TENTH, np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def assert_accurate(got, want):
    np.testing.assert_allclose(got, np.broadcast_to(want, got.shape), rtol=5e-5)


@pytest.mark.parametrize("constant", [(), (1,)])
@pytest.mark.parametrize(("rows", "columns"), [((), ()), ((), (3,)), ((3,), ()), ((2,), (2,)), ((7,), (20,))])
def test_matmul(run_node, rows, columns, constant):
    assert_accurate(run_node("MatMul", tenths(*rows, LONG), ones(LONG, *columns), constant=constant), LONG * TENTH)


@pytest.mark.parametrize("transposed", [0, 1])
def test_gemm(run_node, transposed):
    a, b = (tenths(LONG, 3), ones(2, LONG)) if transposed else (tenths(3, LONG), ones(LONG, 2))
    assert_accurate(run_node("Gemm", a, b, transA=transposed, transB=transposed), LONG * TENTH)


@pytest.mark.parametrize(
    ("op_type", "x", "w"),
    [
        ("MatMul", (14, 5003), (5003, 70)),
        ("Conv", (1, 600, 3, 9), (12, 600, 3, 3)),
        ("Conv", (1, 70, 9, 17), (67, 70, 8, 8)),
    ],
)
def test_a_deep_product_pairs_each_term_with_its_own_weight(run_node, op_type, x, w):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-3, 4, shape).astype(np.float32) for shape in (x, w))
    if op_type == "Conv":
        want = np.einsum("nchwij,ocij->nohw", np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3)), w)
    else:
        want = x @ w
    np.testing.assert_array_equal(run_node(op_type, x, w, constant=[1]), want)


def test_a_deep_product_keeps_an_infinity(run_node):
    a = ones(2, 9000)
    a[0, 5] = np.inf
    assert run_node("MatMul", a, ones(9000, 1)).tolist() == [[np.inf], [9000]]


@pytest.mark.parametrize(
    ("x", "w", "group"),
    [
        ((1, LONG, 2), (3, LONG, 1), 1),
        ((1, 1, LONG + 1), (1, 1, LONG), 1),
        ((1, 2, 200, 501), (2, 2, 200, 500), 1),
        ((1, 5, LONG), (5, 1, LONG), 5),
    ],
)
def test_conv(run_node, x, w, group):
    assert_accurate(run_node("Conv", tenths(*x), ones(*w), constant=[1], group=group), LONG * TENTH)


def test_conv_transpose(run_node):
    assert_accurate(run_node("ConvTranspose", tenths(1, LONG, 1), ones(LONG, 1, 2), constant=[1]), LONG * TENTH)


@pytest.mark.parametrize("rows", [1, 6])
def test_matmul_of_four_bit_weights(run_node, rows):
    fields, scales = np.full((2, LONG // 16, 8), 0x99, np.uint8), ones(2 * LONG // 16)
    options = {"domain": "com.microsoft", "opset": 1, "K": LONG, "N": 2, "bits": 4, "block_size": 16}
    assert_accurate(
        run_node("MatMulNBits", tenths(rows, LONG), fields, scales, constant=[1, 2], **options), LONG * TENTH
    )


@pytest.mark.parametrize("queries", [1, 5])
def test_attention(run_node, queries):
    assert_accurate(
        run_node("Attention", ones(1, 1, queries, 2), ones(1, 1, LONG, 2), tenths(1, 1, LONG, 2), opset=23), TENTH
    )


@pytest.mark.parametrize(
    ("equation", "shapes"), [("ij->j", [(LONG, 2)]), ("ij,ij->j", [(LONG, 2)] * 2), ("i,i", [(LONG,)] * 2)]
)
def test_einsum(run_node, equation, shapes):
    assert_accurate(
        run_node("Einsum", *map(lambda make, shape: make(*shape), (tenths, ones), shapes), equation=equation),
        LONG * TENTH,
    )


along_each_axis = pytest.mark.parametrize(("shape", "axis"), [((10 * LONG, 2), 0), ((2, 10 * LONG), 1)])


@along_each_axis
@pytest.mark.parametrize(
    ("op_type", "want"),
    [
        ("ReduceSum", 10 * LONG * TENTH),
        ("ReduceMean", TENTH),
        ("ReduceL1", 10 * LONG * TENTH),
        ("ReduceL2", np.sqrt(10 * LONG) * TENTH),
        ("ReduceSumSquare", 10 * LONG * TENTH**2),
        ("ReduceLogSum", np.log(10 * LONG * TENTH)),
    ],
)
def test_reductions(run_node, op_type, want, shape, axis):
    assert_accurate(run_node(op_type, tenths(*shape), np.array([axis]), constant=[1]), want)


@along_each_axis
@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
def test_softmax(run_node, op_type, shape, axis):
    x = tenths(*shape)
    x.swapaxes(0, axis)[0] = 2.5
    want = np.exp(x, dtype=np.float64) / np.exp(x, dtype=np.float64).sum(axis, keepdims=True)
    assert_accurate(run_node(op_type, x, axis=axis), want if op_type == "Softmax" else np.log(want))


@along_each_axis
@pytest.mark.parametrize("p", [1, 2])
def test_lp_normalization(run_node, p, shape, axis):
    assert_accurate(run_node("LpNormalization", tenths(*shape), axis=axis, p=p), shape[axis] ** (-1 / p))


def test_cumulative_sum(run_node):
    assert_accurate(run_node("CumSum", tenths(LONG), np.array(0), constant=[1]), np.arange(1, LONG + 1) * TENTH)


@pytest.mark.parametrize(
    ("op_type", "size", "attributes"),
    [
        ("GlobalAveragePool", (400, 500), {}),
        ("AveragePool", (400, 501), {"kernel_shape": [400, 500]}),
        ("AveragePool", (LONG + 1,), {"kernel_shape": [LONG]}),
    ],
)
def test_pools(run_node, op_type, size, attributes):
    channels_last = np.moveaxis(tenths(1, *size, 3), -1, 1)
    assert_accurate(run_node(op_type, channels_last, **attributes), TENTH)


def test_rms_normalization(run_node):
    assert_accurate(run_node("RMSNormalization", tenths(2, 10 * LONG), ones(1), opset=23, epsilon=0.0), 1)
