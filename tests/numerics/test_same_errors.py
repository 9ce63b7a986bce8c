"""What one provider refuses, all do, even where only the run shows the shapes."""

import numpy as np
import pytest

import opdock
from opdock.errors import InvalidArgument
from support import assert_same, node_model


def ones(*shape):
    return np.ones(shape, np.float32)


def run_unranked(provider, op_type, inputs, options):
    proto, feeds = node_model(op_type, inputs, **options)
    for declaration in proto.graph.input:
        declaration.type.tensor_type.ClearField("shape")
    return opdock.InferenceSession(proto, providers=[provider]).run(None, feeds)[0]


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("GlobalAveragePool", [ones(3)], {}),
        ("GlobalMaxPool", [ones(3)], {}),
        ("Gather", [ones(0, 3), np.array([5])], {"axis": 1}),
        ("Gather", [ones(3, 0), np.array([5])], {}),
        ("Gather", [ones(0, 3), np.array(-4)], {"axis": 1, "constant": [1]}),
        ("Softmax", [ones(3)], {"opset": 11}),
        ("Gemm", [ones(2, 2, 3), ones(3, 2)], {}),
        ("Gemm", [ones(3), ones(3, 2)], {}),
        ("InstanceNormalization", [ones(3), ones(1), ones(1)], {}),
        ("InstanceNormalization", [ones(1, 2, 2), ones(2, 2), ones(2)], {}),
        ("BatchNormalization", [ones(1, 2, 2), ones(), ones(2), ones(2), ones(2)], {}),
        ("Einsum", [ones(2)], {"equation": "\x1b->"}),
    ],
)
def test_invalid_inputs_are_refused(provider, op_type, inputs, options):
    with pytest.raises(InvalidArgument, match=op_type):
        run_unranked(provider, op_type, inputs, options)


BYTES, ZERO = np.ones((2, 2), np.uint8), np.uint8(0)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "want"),
    [
        ("Attention", [ones(2, 1, 1, 4), ones(1, 1, 3, 4), ones(1, 1, 3, 4)], {"opset": 23}, ones(2, 1, 1, 4)),
        ("Pad", [ones(2), np.array([1, 0]), ones(2)], {"mode": "edge"}, ones(3)),
        (
            "QLinearMatMul",
            [BYTES, ones(), ZERO, BYTES, ones(), ZERO, np.float32([1, 0.5]), ZERO],
            {"constant": range(1, 8)},
            np.uint8([[2, 4], [2, 4]]),
        ),
    ],
)
def test_unusual_inputs_are_accepted(provider, op_type, inputs, options, want):
    assert_same(run_unranked(provider, op_type, inputs, options), want)
