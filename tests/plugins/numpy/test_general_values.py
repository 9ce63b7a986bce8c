"""The general operators on values where a plain NumPy call would go wrong."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import support
from opdock.errors import InvalidArgument, InvalidGraph
from support.inferred import assert_inference_agrees

INF, NAN, BIG = math.inf, math.nan, 2**63 - 1


def run(op_type, *inputs, opset=29, **attributes):
    proto, feeds = support.node_model(op_type, inputs, opset=opset, **attributes)
    results = support.run(proto, feeds)
    assert_inference_agrees(proto, feeds, results)
    return results[0] if len(results) == 1 else results


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def texts(*values):
    return np.array(values, object)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 5e-7), (np.float64, 5e-16)])
def test_erf_is_accurate_to_the_last_digits(dtype, rtol):
    x = np.r_[np.linspace(-7, 7, 60001), 1e-30, 1e30, INF, -INF, NAN].astype(dtype)
    got = run("Erf", x)
    np.testing.assert_allclose(got, [math.erf(value) for value in x.tolist()], rtol=rtol)
    assert got[-4:-1].tolist() == [1, 1, -1]


def test_gelu_keeps_its_digits_in_the_negative_tail():
    x = np.r_[np.linspace(-20, 20, 60001), 1e30, -1e30].astype(np.float32)
    want = np.array([value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()])
    got = run("Gelu", x)
    np.testing.assert_allclose(got, want, rtol=5e-7, atol=3e-7)
    np.testing.assert_allclose(got[x > -5.5], want[x > -5.5], rtol=1e-4)


@pytest.mark.parametrize(
    ("op_type", "want"),
    [("Sigmoid", [0, 1]), ("Softplus", [0, 1000]), ("Mish", [0, 1000]), ("Elu", [-1, 1000]), ("Softmax", [0, 1])],
)
def test_activations_do_not_overflow(op_type, want):
    assert run(op_type, floats(-1000, 1000)).tolist() == want


def test_clip_without_a_bound_stops_at_the_limit_of_the_type():
    assert run("Clip", np.array([-INF, INF], np.float16)).tolist() == [-65504, 65504]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "want"),
    [
        ("Div", [ints(-BIG, BIG, -7), ints(2, -1, 2)], {}, [-(BIG // 2), -BIG, -3]),
        ("Pow", [ints(3, -1, 2, 9), np.array([39, -3, -1, 0.5])], {}, [3**39, -1, 0, 3]),
        ("Pow", [floats(-1), ints(2**40 + 1)], {}, [-1]),
        ("ReduceMean", [ints(BIG, BIG, BIG - 3)], {}, [BIG - 1]),
        ("ReduceMean", [ints(-1, -2)], {}, [-1]),
        ("ReduceSum", [ints(2**62, 1)], {}, [2**62 + 1]),
        ("ReduceMax", [ints()], {}, [-BIG - 1]),
        ("ReduceMin", [np.array([], bool)], {}, [True]),
        ("Shrink", [ints(BIG, -BIG, 0)], {"bias": 2.0}, [BIG - 2, 2 - BIG, 0]),
        ("Range", [np.array(BIG - 3), np.array(BIG), np.array(2)], {}, [BIG - 3, BIG - 1]),
        (
            "ScatterND",
            [ints(BIG, -1), ints(0, 0, 1)[:, None], ints(BIG, BIG - 3, -2)],
            {"reduction": "mean"},
            [BIG - 1, -2],
        ),
        ("BitShift", [ints(-8, 8, -8), ints(64, -1, 1)], {"direction": "RIGHT"}, [-1, 0, -4]),
    ],
)
def test_integers_stay_exact(op_type, inputs, attributes, want):
    assert run(op_type, *inputs, **attributes).tolist() == want


def test_a_long_sum_over_an_outer_axis_does_not_drift():
    np.testing.assert_allclose(run("ReduceMean", np.full((500_000, 2), 0.1, np.float32), ints(0)), 0.1, rtol=1e-6)


def test_top_k_puts_nan_first_and_breaks_ties_by_index():
    assert run("TopK", floats(0, INF, -NAN, -0.0, 0, -1), ints(4), outputs=2)[1].tolist() == [2, 1, 0, 3]


@pytest.mark.parametrize(
    ("x", "to", "attributes", "want"),
    [
        (floats(1, 1e-5, 0.1, NAN, -INF), "STRING", {}, ["1", "0.00001", "0.1", "NaN", "-INF"]),
        (ints(BIG), "STRING", {}, [str(BIG)]),
        (texts(str(BIG), "-3", "100.5"), "INT64", {}, [BIG, -3, 100]),
        (texts("1E3", "+INF", "-inf"), "DOUBLE", {}, [1000, INF, -INF]),
        (texts("0", "0.5"), "BOOL", {}, [False, True]),
        (ints(200, -9), "INT4", {}, [-8, 7]),
        (ints(1000, -1000), "FLOAT8E4M3FN", {}, [448, -448]),
        (floats(INF).astype(ml_dtypes.float8_e5m2), "FLOAT8E5M2", {}, [57344]),
        (floats(1e9), "FLOAT8E5M2", {"saturate": 0}, [INF]),
        (floats(1.1, 1e9), "FLOAT6E2M3", {}, [1.125, 7.5]),
        (floats(2, 2.9, 3, INF), "FLOAT8E8M0", {"round_mode": "up"}, [2, 4, 4, 2.0**127]),
        (floats(2, 2.9, 3, 0), "FLOAT8E8M0", {"round_mode": "down"}, [2, 2, 2, 2.0**-127]),
        (floats(2, 2.9, 3, 0), "FLOAT8E8M0", {"round_mode": "nearest", "saturate": 0}, [2, 2, 4, NAN]),
    ],
)
def test_cast_follows_the_standard(x, to, attributes, want):
    np.testing.assert_equal(run("Cast", x, to=getattr(TensorProto, to), **attributes).tolist(), want)


def test_cast_works_between_all_types_at_rank_0():
    codes = sorted(set(TensorProto.DataType.values()) - {0, TensorProto.COMPLEX64, TensorProto.COMPLEX128})
    for first in codes:
        body = " ".join(f"t{code} = Cast<to={code}>(x) y{code} = Cast<to=1>(t{code})" for code in codes)
        outputs = ", ".join(f"float y{code}" for code in codes)
        proto = support.model(f"g (float one) => ({outputs}) {{ x = Cast<to={first}>(one) {body} }}", 29)
        support.assert_same(support.run(proto, {"one": np.array(1, np.float32)}), [np.float32(1)] * len(codes))


def test_the_first_cast_refuses_an_unknown_type_name():
    with pytest.raises(InvalidGraph, match="'REAL'"):
        run("Cast", floats(1), opset=1, to="REAL")


def test_bit_cast_keeps_the_bits_of_wide_and_of_sub_byte_types():
    assert run("BitCast", np.array(1, np.complex64), to=TensorProto.UINT64) == 0x3F800000
    assert run("BitCast", np.array([-1, 2], ml_dtypes.int4), to=TensorProto.FLOAT4E2M1).tolist() == [-6, 1]


@pytest.mark.parametrize(
    "code", [{"bits": 3}, {"bits": 8}, {"radix": 3, "group_size": 5}, {"radix": 7, "group_size": 22}]
)
@pytest.mark.parametrize("word", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize("shape", [(47, 2), (0, 2), (5, 0)])
def test_unpack_undoes_pack(code, word, shape):
    x = np.random.default_rng(0).integers(0, code.get("radix") or 2 ** code["bits"], shape, np.uint8)
    packed = run("Pack", x, axis=0, output_type=word, **code)
    support.assert_same(run("Unpack", packed, np.array(shape[0]), axis=0, **code), x)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "want"),
    [
        (
            "Add",
            [np.zeros((2, 2), np.float32), floats(1, 2)],
            {"opset": 6, "broadcast": 1, "axis": 0},
            [[1, 1], [2, 2]],
        ),
        ("PRelu", [-np.ones((1, 2, 2), np.float32), floats(1, 2)], {"opset": 6}, [[[-1, -1], [-2, -2]]]),
        ("Concat", [floats(1)[None], floats(2)[None]], {"opset": 1}, [[1, 2]]),
        ("Tile", [floats(1, 2)[None], np.float32(2), np.float32(0)], {"opset": 1}, [[1, 2], [1, 2]]),
        ("Pad", [floats(1)], {"opset": 1, "paddings": [0, 1], "value": 7.0}, [1, 7]),
        ("Reshape", [floats(1, 2)], {"opset": 1, "shape": [-1, 1]}, [[1], [2]]),
        ("OneHot", [ints(-1, 1), np.array(2), floats(0, 1)], {"opset": 9}, [[0, 0], [0, 1]]),
        ("Pad", [texts("a"), ints(1, 0)], {}, ["", "a"]),
        ("Pad", [floats(1, 2, 3), ints(-4, 2), np.float32(7)], {}, [7]),
        ("Slice", [floats(1, 2, 3), ints(1), ints(BIG), ints(0), ints(-1)], {}, [2, 1]),
        ("ScatterND", [floats(1, 2), np.zeros((1, 0), np.int64), floats(3, 4)[None]], {}, [3, 4]),
        ("Gather", [texts("a", "b", "c", "d").reshape(2, 2), np.array(1)], {}, ["c", "d"]),
        ("Unique", [texts("b", "a", "b", "a", "a", "a").reshape(3, 2)], {"axis": 0}, [["a", "a"], ["b", "a"]]),
    ],
)
def test_cases_that_onnxruntime_cannot_confirm(op_type, inputs, attributes, want):
    assert run(op_type, *inputs, **attributes).tolist() == want


def test_resize_is_inferred_with_the_rounding_of_its_kernel():
    assert run("Resize", np.zeros(20, np.float32), None, floats(1.3), constant=[2]).shape == (26,)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("Div", [ints(1), ints(0)], {}, "division by zero"),
        ("Add", [floats(1, 2), floats(1)], {"opset": 6}, "broadcast attribute"),
        ("SwiGLU", [floats(1, 2), floats(1)], {}, "same shape"),
        ("Gelu", [floats(1)], {"approximate": "erf"}, "approximate is 'erf'"),
        ("Clip", [floats(1), floats(1, 2)], {}, "min must be a single value"),
        ("Cast", [texts("many")], {"to": TensorProto.FLOAT}, "'many'"),
        ("BitCast", [floats(1)], {"to": TensorProto.INT8}, "32 bits"),
        ("Gather", [floats(1), ints(1)], {}, "out of bounds"),
        ("GatherElements", [floats(1)[None], ints(0, 0)[None]], {}, "no larger"),
        ("ScatterElements", [floats(1, 2), ints(0, 1), floats(1)], {}, "shape of the indices"),
        ("ScatterND", [texts("a"), ints(0)[None], texts("b")], {"reduction": "mean"}, "not defined"),
        ("TensorScatter", [floats(1, 2)[None], floats(1)[None], ints(-1)], {"axis": 1}, "outside the cache"),
        ("Split", [floats(1, 2, 3, 4, 5)], {"outputs": 4, "num_outputs": 4}, "does not split"),
        ("Slice", [floats(1), ints(0, 0), ints(1, 1), ints(0, -1)], {}, "one axis twice"),
        ("Pad", [floats(1), ints(-1, -1)], {}, "more than there is"),
        ("Range", [np.array(0), np.array(1), np.array(0)], {}, "delta cannot be 0"),
        ("TopK", [floats(1), ints(2)], {"outputs": 2}, "K is 2"),
        ("ReverseSequence", [floats(1)[None], ints(2)], {}, "from 0 to 1"),
        ("Pack", [np.array([8], np.uint8)], {"bits": 3}, "less than 8"),
        ("Unpack", [np.array([1], np.uint8), np.array(10**15)], {"bits": 3}, "not the packed form"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(op_type, inputs, attributes, message):
    with pytest.raises(InvalidArgument, match=message):
        run(op_type, *inputs, **attributes)
