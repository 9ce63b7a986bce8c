"""Indices, ties, NaN and integer limits give the same on every provider."""

import numpy as np
import pytest

from opdock.errors import InvalidArgument
from support import assert_same, node_model, run

NAN, INF = np.nan, np.inf
TABLE = np.arange(12, dtype=np.float32).reshape(3, 4)


def ones(*shape):
    return np.ones(shape, np.float32)


def on_numpy(op_type, *inputs, **options):
    return run(*node_model(op_type, inputs, **options))[0]


@pytest.mark.parametrize("constant", [[], [1]])
@pytest.mark.parametrize(
    ("op_type", "inputs"),
    [
        ("GatherElements", [TABLE, [[3]]]),
        ("GatherElements", [TABLE, [[0, -4]]]),
        ("GatherElements", [TABLE, [[-(2**63)]]]),
        ("GatherElements", [ones(0, 2), [[0]]]),
        ("GatherND", [TABLE, [[0, 4]]]),  # it is within the tensor, but not within its axis
        ("GatherND", [TABLE, [[1, -5]]]),
        ("GatherND", [TABLE, [[2**62, 0]]]),
        ("GatherND", [ones(3, 0), [[3]]]),
        ("ScatterElements", [TABLE, [[3]], ones(1, 1)]),
        ("ScatterND", [TABLE, [[0, 4]], ones(1)]),
        ("ScatterND", [TABLE, [[-4]], ones(1, 4)]),
    ],
)
def test_an_index_beyond_its_axis_is_an_error(run_node, op_type, inputs, constant):
    with pytest.raises(InvalidArgument, match=op_type):
        run_node(op_type, *inputs, constant=constant)


@pytest.mark.parametrize(
    ("reduction", "want"),
    [("none", [4, 1, 3]), ("add", [7, 1, NAN]), ("mul", [8, 1, NAN]), ("max", [4, 1, NAN]), ("min", [1, 1, NAN])],
)
def test_updates_of_one_element_take_effect_in_order(run_node, reduction, want):
    indices, updates = np.array([0, 2, -3, -1]), np.float32([2, NAN, 4, 3])
    assert_same(run_node("ScatterElements", ones(3), indices, updates, reduction=reduction), np.float32(want))
    rows = run_node("ScatterND", ones(3, 37), indices[:, None], updates[:, None] * ones(37), reduction=reduction)
    assert_same(rows, np.float32(want)[:, None] * ones(37))


@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("axis", [0, 1])
def test_ties_and_nan_decide_the_position_of_an_extreme(run_node, op_type, last, axis):
    x = np.random.default_rng(0).integers(-2, 3, (6, 83)).astype(np.float32)
    x[0], x[1], x[2, [5, 37, 70]], x[3] = -INF, INF, NAN, NAN
    x = x if axis else x.T
    options = {"axis": axis, "select_last_index": last}
    assert_same(run_node(op_type, x, **options), on_numpy(op_type, x, **options))


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [0, 1, 7, 150, 300])
@pytest.mark.parametrize(
    "choices",
    [
        np.float32([NAN, INF, -INF, 0, -0.0, 1, -1]),
        np.int64([-(2**63), 2**63 - 1, 0]),
        np.uint64([0, 2**63, 2**64 - 1]),
    ],
    ids=lambda choices: choices.dtype.name,
)
def test_top_k_keeps_the_earlier_of_equals(provider, run_node, choices, k, largest):
    x = np.random.default_rng(0).choice(choices, (3, 300))
    x[0].sort()
    order = [
        sorted(
            range(300), key=lambda at, row=row: (row[at] != row[at], row[at] == row[at] and row[at]), reverse=largest
        )
        for row in x.tolist()
    ]
    positions = np.array(order)[:, :k]
    assert_same(run_node("TopK", x, [k], outputs=2, largest=largest), np.take_along_axis(x, positions, 1))
    assert_same(run(*node_model("TopK", [x, [k]], outputs=2, largest=largest), provider)[1], positions)


@pytest.mark.parametrize("constant", [[], [1]])
@pytest.mark.parametrize(
    ("op_type", "x", "y"),
    [
        ("Div", np.int64([4] * 70), np.int64([1] * 69 + [0])),
        ("Mod", np.uint8([4]), np.uint8(0)),
        ("Div", np.int32([1, -(2**31)]), np.int32(-1)),
        ("Div", np.int64([-(2**63)]), np.int64([-1])),
        ("Pow", np.int32([1, 0]), np.int64(-1)),
    ],
)
def test_integer_arithmetic_with_no_result_is_an_error(run_node, op_type, x, y, constant):
    with pytest.raises(InvalidArgument, match=op_type):
        run_node(op_type, x, y, constant=constant)


@pytest.mark.parametrize(
    ("op_type", "x", "y", "options"),
    [
        ("Div", np.int8([-128, -7, 7, 127]), np.int8([-1, -2, 2, -128]), {}),
        ("Div", np.int64([]), np.int64([0]), {}),
        ("Div", np.uint64([2**64 - 1, 5]), np.uint64([2**64 - 1, 2]), {}),
        *(("Mod", np.int64([-(2**63), -7, 7, 6]), np.int64([-1, -2, 3, 2**63 - 1]), {"fmod": f}) for f in (0, 1)),
        *(("Mod", np.float32([-7.5, 6, INF, 1e30]), np.float32([2, -3, 0, -INF]), {"fmod": f}) for f in (0, 1)),
        ("Pow", np.int64([-3, -1, 1, 2, 7]), np.int64([-3, -2, 0, 1, 41, 64]), {}),
        ("Pow", np.int32([-3, 0, 2]), np.uint8([0, 3, 255]), {}),
    ],
)
def test_arithmetic_on_every_pair_of_awkward_operands(run_node, op_type, x, y, options):
    assert_same(run_node(op_type, x[:, None], y, **options), on_numpy(op_type, x[:, None], y, **options))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample_stays_within_the_image(run_node, mode, padding):
    far = [] if padding == "reflection" else [NAN, INF, -INF, 1e30, -1e30]
    grid = np.float32([[[(x, y) for x in (*far, -1, 0.3, 1, 7.1)] for y in (*far, 0.1, -3.2)]])
    inputs, options = (TABLE[None, None], grid), {"mode": mode, "padding_mode": padding}
    assert_same(run_node("GridSample", *inputs, **options), on_numpy("GridSample", *inputs, **options), 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bhwc,hkc->bhwk", [(2, 3, 4, 5), (3, 6, 5)]),
        ("bqnc,bnchw->bqnhw", [(2, 3, 4, 5), (2, 4, 5, 2, 3)]),
        ("ij,jk->ki", [(2, 3), (3, 4)]),
        ("ij,j", [(2, 3), (3,)]),
        ("bi,bi->b", [(2, 3), (2, 3)]),
        ("bij,bjk->bik", [(1, 2, 1), (3, 4, 5)]),
        ("...ij,...jk->k...", [(2, 1, 3, 4), (5, 4, 2)]),
        ("iij,kl->lj", [(3, 3, 2), (2, 4)]),
        ("ij,jk", [(2, 0), (0, 3)]),
        (",i", [(), (3,)]),
    ],
)
def test_einsum_is_what_numpy_makes_of_the_equation(run_node, equation, shapes):
    operands = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
    assert_same(run_node("Einsum", *operands, equation=equation), np.einsum(equation, *operands), 1e-5, 1e-5)
