"""Random operators: their distributions, types and seeds."""

import numpy as np
import pytest

import opdock
import support
from opdock.errors import InvalidArgument
from opdock.plugin import dtype_to_onnx

COUNT = 40_000
each_float = pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])


def draw(op_type, *inputs, opset=22, **attributes):
    return support.run(*support.node_model(op_type, inputs, opset=opset, **attributes))


@each_float
def test_normal_draws_have_their_mean_and_scale(dtype):
    (x,) = draw("RandomNormal", shape=[COUNT], dtype=dtype_to_onnx(np.dtype(dtype)), mean=3.0, scale=2.0, seed=1.0)
    assert x.dtype == dtype
    assert (x.astype(float).mean(), x.astype(float).std()) == pytest.approx((3, 2), abs=0.05)


@each_float
def test_uniform_draws_never_round_up_to_the_end(dtype):
    (x,) = draw("RandomUniformLike", np.zeros(COUNT, dtype), low=1.0, high=2.0, seed=1.0)
    assert x.dtype == dtype
    assert 1 <= x.min() <= x.max() < 2
    assert x.astype(float).mean() == pytest.approx(1.5, abs=0.01)


@each_float
def test_bernoulli_follows_its_probabilities(dtype):
    (x,) = draw("Bernoulli", np.tile(np.array([0, 0.25, 1], dtype), (COUNT, 1)), seed=1.0)
    assert x.dtype == dtype
    assert x.astype(float).mean(0) == pytest.approx([0, 0.25, 1], abs=0.01)


@each_float
def test_multinomial_follows_each_row(dtype):
    logits = np.array([[0, -np.inf, 0], [-np.inf, 1000, -np.inf]], dtype)
    (x,) = draw("Multinomial", logits, sample_size=COUNT, seed=1.0)
    assert (x.dtype, set(x[0]), set(x[1])) == (np.int32, {0, 2}, {1})
    assert x[0].mean() == pytest.approx(1, abs=0.02)


def test_multinomial_refuses_a_row_with_no_possible_class():
    with pytest.raises(InvalidArgument, match="no finite value"):
        draw("Multinomial", np.full((1, 2), -np.inf, np.float32))


@pytest.mark.parametrize("op_type", ["Bernoulli", "RandomNormalLike", "RandomUniformLike"])
@pytest.mark.parametrize("shape", [(), (0, 2)])
def test_rank_0_and_empty_shapes_are_kept(op_type, shape):
    (x,) = draw(op_type, np.zeros(shape, np.float32), dtype=dtype_to_onnx(np.dtype("float64")))
    assert (x.shape, x.dtype) == (shape, np.float64)


def test_a_seed_fixes_the_series_of_runs():
    proto, _ = support.node_model("RandomUniform", [], shape=[4], seed=0.5)
    sessions = [opdock.InferenceSession(proto, providers=["cpu-numpy"]) for _ in range(2)]
    one, other = ([session.run(None, {})[0].tolist() for _ in range(2)] for session in sessions)
    assert one == other
    assert one[0] != one[1]


def test_dropout_in_training_scales_what_its_mask_keeps():
    y, mask = draw("Dropout", np.ones(COUNT, np.float32), np.float32(0.75), np.True_, outputs=2, seed=1)
    assert (y == 4 * mask).all()
    assert mask.mean() == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(("is_test", "values"), [(0, {0, 2}), (1, {1})])
def test_the_first_dropout_trains_unless_told_that_it_is_a_test(is_test, values):
    assert set(draw("Dropout", np.ones(COUNT, np.float32), opset=6, is_test=is_test)[0].tolist()) == values
