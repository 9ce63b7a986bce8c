"""NaN, an infinity or a huge number in one input element reaches exactly the outputs that read it."""

import itertools

import numpy as np
import pytest

import opdock
from support import node_model, run_peer

POISONS = np.nan, np.inf, 1e30


def positive(*shape):
    return np.random.default_rng(shape).uniform(0.5, 1, shape).astype(np.float32)


def assert_contained(provider, op_type, x, *constants, **options):
    """The outputs that read an element are those that onnxruntime changes when it becomes huge."""
    proto, _ = node_model(op_type, [x, *constants], **{"constant": range(1, 1 + len(constants)), **options})
    others = {each.name: constants[int(each.name[1:]) - 1] for each in proto.graph.input[1:]}
    session = opdock.InferenceSession(proto, providers=[provider])
    want = run_peer(proto, {"x0": x, **others})[0]
    np.testing.assert_allclose(session.run(None, {"x0": x, **others})[0], want, rtol=1e-4, atol=1e-5)
    for position in 0, x.size // 2, x.size - 1:
        feeds = {"x0": x.copy(), **others}
        feeds["x0"].flat[position] = 1e30
        reads = ~np.isclose(run_peer(proto, feeds)[0], want)
        for poison in POISONS:
            feeds["x0"].flat[position] = poison
            changed = ~np.isclose(session.run(None, feeds)[0], want, rtol=1e-4, atol=1e-5)
            np.testing.assert_array_equal(changed, reads)


@pytest.mark.parametrize(("taps", "stride", "dilation"), list(itertools.product((1, 2, 3, 5), (1, 2, 3, 4), (1, 2, 3))))
def test_conv_transpose_of_a_signal(provider, taps, stride, dilation):
    options = {"strides": [stride], "dilations": [dilation], "pads": [taps // 2, 0], "output_padding": [stride - 1]}
    assert_contained(provider, "ConvTranspose", positive(2, 3, 6), positive(3, 2, taps), positive(2), **options)


@pytest.mark.parametrize(
    ("w", "options"),
    [
        ((4, 3, 9, 9), {"strides": [2, 2], "pads": [4] * 4, "output_padding": [1, 1]}),
        ((4, 3, 3, 3), {"strides": [2, 2], "constant": ()}),
        ((6, 5, 3, 2), {"strides": [2, 3], "group": 2, "pads": [0, 1, 2, 0]}),
        ((4, 1, 3, 4), {"strides": [2, 3], "dilations": [3, 2], "group": 4}),
        ((32, 8, 5, 5), {"strides": [2, 2]}),
        ((32, 8, 6, 6), {"strides": [2, 2]}),
        ((32, 16, 3, 3), {"dilations": [2, 2]}),
        ((2, 2, 3, 1, 4), {"strides": [2, 2, 3]}),
    ],
)
def test_conv_transpose_of_an_image(provider, w, options):
    assert_contained(provider, "ConvTranspose", positive(1, w[0], *(7, 6, 3)[: len(w) - 2]), positive(*w), **options)


@pytest.mark.parametrize(
    ("w", "options"),
    [
        ((6, 3, 3, 3), {"dilations": [2, 3], "pads": [2, 3, 2, 3]}),
        ((6, 2, 2, 3), {"group": 3, "strides": [3, 4]}),
        ((5, 1, 3, 3), {"group": 5, "pads": [1] * 4}),
        ((10, 1, 3, 3), {"group": 5}),
    ],
)
def test_conv(provider, w, options):
    assert_contained(provider, "Conv", positive(2, w[1] * options.get("group", 1), 9, 8), positive(*w), **options)


@pytest.mark.parametrize("op_type", ["AveragePool", "MaxPool"])
def test_pools(provider, op_type):
    assert_contained(provider, op_type, positive(1, 3, 9, 8), kernel_shape=[2, 2], strides=[3, 1], dilations=[1, 2])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("transformation", ["asymmetric", "align_corners"])
def test_resize_does_not_read_a_neighbour_of_no_weight(provider, mode, transformation):
    size = np.array([1, 2, 10, 14]) - np.array([0, 0, 1, 1]) * (transformation == "align_corners")
    options = {"mode": mode, "coordinate_transformation_mode": transformation}
    assert_contained(provider, "Resize", positive(1, 2, 5, 7), None, None, size, **options)


@pytest.mark.parametrize(("op_type", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_recurrent_layers_stop_at_each_sequence_length(run_node, op_type, gates):
    x, others = positive(4, 2, 3), (positive(2, 5 * gates, 3), positive(2, 5 * gates, 5), None, np.int32([2, 4]))
    options = {"constant": [1, 2], "hidden_size": 5, "direction": "bidirectional"}
    want = run_node(op_type, x, *others, **options)
    x[2:, 0] = np.nan
    np.testing.assert_array_equal(run_node(op_type, x, *others, **options), want)
