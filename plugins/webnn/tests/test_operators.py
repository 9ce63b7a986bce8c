"""What the Web Platform Tests' vectors leave out: invalid arguments, three operators, and edge cases."""

import math

import numpy as np
import pytest

from graphs import compute, numbers
from opdock_webnn import MLGraphBuilder, create_context
from opdock_webnn.api.support import standard_name
from support import assert_same

OPERATORS = [name for name in dir(MLGraphBuilder) if name[0] != "_" and name not in ("input", "constant", "build")]

# `b` is a builder, and `f` and `i` make its float32 and int32 inputs.
INVALID = [
    ("one type", lambda b, f, i: b.add(f(2), i(2))),
    ("do not broadcast", lambda b, f, i: b.equal(f(2), f(3))),
    ("must be an MLOperand", lambda b, f, i: b.add(f(2), numbers(2))),
    ("must be an MLOperand", lambda b, f, i: b.relu(None)),
    ("one of float32, float16", lambda b, f, i: b.exp(i(2))),
    ("one of uint8", lambda b, f, i: b.where(i(2), f(2), f(2))),
    ("unexpected keyword", lambda b, f, i: b.elu(f(2), beta=1)),
    ("finite", lambda b, f, i: b.elu(f(2), alpha=math.inf)),
    ("exceeds", lambda b, f, i: b.clamp(f(2), min_value=1, max_value=0)),
    ("bool", lambda b, f, i: b.cast(f(2), "bool")),
    ("rank of the input", lambda b, f, i: b.quantize_linear(f(2, 2), f(), i())),
    ("divide", lambda b, f, i: b.dequantize_linear(i(3), f(2), i(2))),
    ("-1", lambda b, f, i: b.softmax(f(2), -1)),
    ("out of range", lambda b, f, i: b.cumulative_sum(f(2), 1)),
    ("twice", lambda b, f, i: b.reduce_sum(f(2), axes=[0, 0])),
    ("int32, int64", lambda b, f, i: b.arg_max(f(2), 0, output_data_type="uint8")),
    ("rank 2", lambda b, f, i: b.matmul(f(2), f(2, 2))),
    ("inner sizes", lambda b, f, i: b.matmul(f(2, 3), f(2, 3))),
    ("inner sizes", lambda b, f, i: b.gemm(f(2, 3), f(3, 2), a_transpose=True)),
    ("stretch", lambda b, f, i: b.gemm(f(1, 3), f(3, 2), c=f(2, 2))),
    ("variance", lambda b, f, i: b.batch_normalization(f(1, 3), f(3), f(2))),
    ("bias", lambda b, f, i: b.instance_normalization(f(1, 2, 3, 4), bias=f(2), layout="nhwc")),
    ("scale", lambda b, f, i: b.layer_normalization(f(2, 3), scale=f(2, 3), axes=[1, 0])),
    ("channels", lambda b, f, i: b.conv2d(f(1, 4, 3, 3), f(3, 2, 1, 1), groups=2)),
    ("does not fit", lambda b, f, i: b.conv2d(f(1, 1, 3, 3), f(1, 1, 2, 2), dilations=[3, 1])),
    ("strides", lambda b, f, i: b.conv2d(f(1, 1, 3, 3), f(1, 1, 1, 1), strides=[0, 1])),
    ("needs 4", lambda b, f, i: b.conv2d(f(1, 1, 3, 3), f(1, 1, 1, 1), padding=[1, 1])),
    ("filter_layout", lambda b, f, i: b.conv2d(f(1, 1, 3, 3), f(1, 1, 1, 1), filter_layout="iohw")),
    ("less than the strides", lambda b, f, i: b.conv_transpose2d(f(1, 1, 3, 3), f(1, 1, 1, 1), output_padding=[1, 0])),
    ("less than the strides", lambda b, f, i: b.conv_transpose2d(f(1, 1, 3, 3), f(1, 1, 1, 1), output_sizes=[2, 3])),
    ("output_sizes", lambda b, f, i: b.max_pool2d(f(1, 1, 4, 4), output_sizes=[2, 2])),
    ("out of range", lambda b, f, i: b.resample2d(f(1, 1, 2, 2), scales=[0, 1])),
    ("sizes", lambda b, f, i: b.resample2d(f(1, 1, 2, 2), scales=[0.1, 1])),
    ("cannot reshape", lambda b, f, i: b.reshape(f(6), [4])),
    ("stretch", lambda b, f, i: b.expand(f(2, 3), [1, 3])),
    ("needs 2", lambda b, f, i: b.transpose(f(2, 3), permutation=[0])),
    ("1 to 8192", lambda b, f, i: b.concat([], 0)),
    ("differ only", lambda b, f, i: b.concat([f(2, 3), f(2, 4)], 0)),
    ("cannot split", lambda b, f, i: b.split(f(5), 2)),
    ("splits", lambda b, f, i: b.split(f(5), [5, 0])),
    ("beyond", lambda b, f, i: b.slice(f(5), [3], [3])),
    ("repetitions", lambda b, f, i: b.tile(f(5), [0])),
    ("reflection", lambda b, f, i: b.pad(f(2), [2], [0], mode="reflection")),
    ("rank 2", lambda b, f, i: b.triangular(f(2))),
    ("indices is float32", lambda b, f, i: b.gather(f(2), f(1))),
    ("only along", lambda b, f, i: b.gather_elements(f(2, 3), i(2, 2))),
    ("longer", lambda b, f, i: b.gather_nd(f(2), i(2))),
    ("updates", lambda b, f, i: b.scatter_nd(f(2, 3), i(1, 1), f(1, 2))),
    ("steps", lambda b, f, i: b.gru(f(2, 1, 3), f(1, 3, 3), f(1, 3, 1), 3, 1)),
    ("weight", lambda b, f, i: b.lstm(f(2, 1, 3), f(1, 4, 3), f(1, 4, 1), 2, 1, direction="both")),
    ("activation", lambda b, f, i: b.gru_cell(f(1, 3), f(3, 3), f(3, 1), f(1, 1), 1, activations=["elu", "tanh"])),
    ("cell state", lambda b, f, i: b.lstm_cell(f(1, 3), f(4, 3), f(4, 1), f(1, 1), f(2, 1), 1)),
    ("softmax 'head': ", lambda b, f, i: b.softmax(f(2), 1, label="head")),
]


@pytest.mark.parametrize(("message", "call"), INVALID)
def test_an_invalid_argument_is_a_type_error_at_once(message, call):
    builder, names = MLGraphBuilder(create_context(["cpu-numpy"])), map(str, range(9))
    with pytest.raises(TypeError, match=message):
        call(
            builder,
            lambda *shape: builder.input(next(names), "float32", shape),
            lambda *shape: builder.input(next(names), "int32", shape),
        )


def test_the_limits_list_the_95_operators_and_are_the_callers_own():
    context = create_context()
    limits = context.op_support_limits()
    general = {"preferredInputLayout", "maxTensorByteLength", "input", "constant", "output"}
    assert len(OPERATORS) == 95
    assert limits.keys() - general == set(map(standard_name, OPERATORS))
    assert limits["conv2d"]["filter"] == {"dataTypes": ["float32", "float16"], "rankRange": {"min": 4, "max": 4}}
    limits["input"]["dataTypes"].clear()
    assert context.op_support_limits()["input"]["dataTypes"]


def one_operand_cases():
    arguments = {"softmax": [0], "cumulative_sum": [0], "arg_min": [0], "arg_max": [0], "cast": ["int8"], "split": [1]}
    arguments |= {"reshape": [[4]], "expand": [[1, 1, 2, 2]], "tile": [[1] * 4], "pad": [[1] * 4, [0] * 4]}
    limits = create_context().op_support_limits()
    for name in OPERATORS:
        roles = [limit for role, limit in limits[standard_name(name)].items() if "output" not in role]
        if name not in ("concat", "slice") and (len(roles) == 1 or "b" in limits[standard_name(name)]):
            count = 2 if "b" in limits[standard_name(name)] else 1
            shape = (2, 2) if name == "gemm" else (1, 1, 2, 2)
            yield pytest.param(name, roles[0]["dataTypes"], count, shape, arguments.get(name, []), id=name)


@pytest.mark.parametrize(("name", "data_types", "count", "shape", "arguments"), list(one_operand_cases()))
def test_every_type_that_the_limits_list_works(name, data_types, count, shape, arguments):
    def result(data_type):
        arrays = [np.array([3, 1, 2, 2], data_type).reshape(shape)] * count
        return np.asarray(compute(lambda b, *operands: getattr(b, name)(*operands, *arguments), *arrays), float)

    for data_type in data_types:
        np.testing.assert_allclose(result(data_type), result(data_types[0]), rtol=2e-3)


def test_the_operators_that_have_no_vectors():
    x = np.float32([0.5, 1.5, -2.5, np.nan, -np.inf])
    assert compute(lambda b, x: b.is_nan(x), x).tolist() == [0, 0, 0, 1, 0]
    assert compute(lambda b, x: b.is_infinite(x), x).tolist() == [0, 0, 0, 0, 1]
    assert compute(lambda b, x: b.round_even(x), x[:3]).tolist() == [0, 2, -2]


@pytest.mark.parametrize("providers", [["cpu-numpy"], None])
def test_indices_that_are_out_of_range_are_clamped(providers):
    x, indices = np.float32([10, 20, 30]), np.int32([-1, 5, -9])
    assert compute(lambda b, *given: b.gather(*given), x, indices, providers=providers).tolist() == [30, 30, 10]
    assert compute(lambda b, *given: b.gather_nd(*given), x, indices[:, None]).tolist() == [30, 30, 10]
    assert compute(lambda b, *given: b.scatter_elements(*given), x, np.uint32([2**32 - 1]), x[:1])[2] == 10


@pytest.mark.parametrize(
    ("data_type", "number", "expected"),
    [
        ("int8", 2.5, 2),
        ("int8", -1e9, -128),
        ("uint32", math.inf, 2**32 - 1),
        ("int32", math.nan, 0),
        ("int64", 2**62 + 1, 2**62 + 1),
        ("float16", 1e6, math.inf),
        ("float32", -(10**400), -math.inf),
    ],
)
def test_a_number_takes_the_nearest_value_of_its_type(data_type, number, expected):
    assert compute(lambda b: b.identity(b.constant(data_type, number))).item() == expected


def test_a_list_that_changes_after_the_call_changes_nothing():
    def make(b, x):
        axes = [0]
        y = b.reduce_sum(x, axes=axes)
        axes[0] = 1
        return y

    assert compute(make, np.float32([[1, 2], [3, 4]])).tolist() == [4, 6]


def test_an_lstms_peepholes_all_see_the_old_cell_state():
    x, w, r, peepholes, start = numbers(3, 2, 5), numbers(2, 16, 5), numbers(2, 16, 4), numbers(2, 12), numbers(2, 2, 4)

    def make(b, x, w, r, peepholes, start):
        options = {"peephole_weight": peepholes, "initial_cell_state": start, "layout": "ifgo"}
        return b.lstm(x, w, r, 3, 4, direction="both", return_sequence=True, **options)

    def sigmoid(z):
        return 1 / (1 + np.exp(-z))

    hidden, cell, every = np.zeros_like(start), start.copy(), np.zeros((3, 2, 2, 4), np.float32)
    for lane, times in enumerate(([0, 1, 2], [2, 1, 0])):
        for time in times:
            i, f, g, o = np.split(x[time] @ w[lane].T + hidden[lane] @ r[lane].T, 4, 1)
            peep_i, peep_o, peep_f = (each * cell[lane] for each in np.split(peepholes[lane], 3))
            cell[lane] = sigmoid(f + peep_f) * cell[lane] + sigmoid(i + peep_i) * np.tanh(g)
            every[time, lane] = hidden[lane] = sigmoid(o + peep_o) * np.tanh(cell[lane])
    assert_same(compute(make, x, w, r, peepholes, start), [hidden, cell, every])
