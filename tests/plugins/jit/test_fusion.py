"""Fused epilogues and chains give what the nodes give one by one."""

import numpy as np
import pytest

import opdock
from opdock.errors import InvalidArgument
from support import assert_same, model, node_model, run
from support.guard_zones import run_guarded
from support.ragged_nodes import ragged_draw

HEADS = {
    "Conv <pads = [1, 1, 1, 1]> (x, w)": (17, 17, 3, 3),
    "Conv <pads = [0, 1, 0, 1]> (x, w)": (17, 17, 1, 3),
    "Conv (x, w)": (17, 17, 1, 1),
    "Conv <pads = [1, 1, 1, 1], group = 17> (x, w)": (17, 1, 3, 3),
    "ConvTranspose <pads = [1, 1, 1, 1]> (x, w)": (17, 17, 3, 3),
    "MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)": (),
    "MatMul (x, w)": (13, 13),
    "LayerNormalization (x, w)": (13,),
    "Softmax <axis = 1> (x)": (),
    "Neg (x)": (),
}
SHAPE = [2, 17, 11, 13]


def kernels_of(proto, feeds):
    return [launch.kernel for launch in opdock.InferenceSession(proto, providers=["cpu-jit"]).steps(feeds)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("head", HEADS)
def test_a_random_chain_after_a_heavy_node_agrees_with_numpy(head, seed, monkeypatch):
    draw = ragged_draw("Add", 100 * len(head) + seed)
    feeds, lines, values = {"x": draw.tensor(SHAPE)}, [f"v0 = {head}"], ["x", "v0"]
    for index in range(1, draw.integer(2, 7)):
        other = draw.pick(*values, f"fed{index}", f"fed{index}")
        if other.startswith("fed"):  # now and then it is larger than the head's result
            feeds[other] = draw.tensor(draw.pick(draw.broadcastable(SHAPE), draw.broadcastable(SHAPE), [2, *SHAPE]))
        call = draw.pick(*(f"{op} ({values[-1]}, {other})" for op in ("Add", "Mul", "Max")), f"Tanh ({values[-1]})")
        lines.append(f"v{index} = {call}")
        values.append(f"v{index}")
    inputs = ", ".join(f"float[] {name}" for name in feeds)
    outputs = ", ".join(f"float[] {name}" for name in {values[-1], draw.pick(*values[1:])})
    proto = model(
        f"g ({inputs}) => ({outputs}) {{ {' '.join(lines)} }}", constants={"w": draw.tensor(HEADS[head], spread=0.2)}
    )
    assert_same(run_guarded(monkeypatch, proto, feeds), run(proto, feeds), rtol=1e-3, atol=1e-3)


def test_bias_activation_and_residual_are_one_launch():
    proto = model(
        "g (float[N, 8] x) => (float[N, 8] y) { p = MatMul(x, w) q = Add(p, b) r = Gelu(q) y = Add(r, x) }",
        constants={"w": np.eye(8, dtype=np.float32), "b": np.ones(8, np.float32)},
    )
    assert kernels_of(proto, {"x": np.ones((5, 8), np.float32)}) == ["gemm"]


def test_an_epilogue_that_is_larger_than_its_head_leaves_no_launch_behind():
    proto = model("g (float[] x, float[] w, float[] z) => (float[] y) { p = MatMul(x, w) y = Add(p, z) }")
    feeds = {"x": np.ones((1, 8), np.float32), "w": np.ones((8, 3), np.float32)}
    fused = kernels_of(proto, feeds | {"z": np.ones((1, 3), np.float32)})
    assert kernels_of(proto, feeds | {"z": np.ones((5, 3), np.float32)}) == [*fused, "elementwise"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_clip_without_a_bound_stops_at_the_limit_of_the_type(dtype):
    (y,) = run(*node_model("Clip", [np.array([-np.inf, np.inf], dtype)]), "cpu-jit")
    assert y.tolist() == [np.finfo(dtype).min, np.finfo(dtype).max]


def test_images_keep_one_layout_between_layers():
    proto = model(
        """g (float[1, 3, H, W] x) => (float[1, 8] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, w)
            b = MaxPool <kernel_shape = [2, 2]> (a)
            c = Conv (b, v)
            d = GlobalAveragePool(c)
            y = Flatten(d)
        }""",
        constants={"w": np.ones((8, 3, 3, 3), np.float32), "v": np.ones((8, 8, 1, 1), np.float32)},
    )
    assert "copy" not in kernels_of(proto, {"x": np.ones((1, 3, 9, 9), np.float32)})


def test_an_error_inside_an_epilogue_names_its_own_node():
    proto = model(
        'g (float[N, 4] x, float[M] z) => (float[] y) { p = MatMul(x, w) q = Relu(p) ["mix"] y = Add(q, z) }',
        constants={"w": np.eye(4, dtype=np.float32)},
    )
    with pytest.raises(InvalidArgument, match=r"'mix' \(Add\) failed on float32\[2,4\], float32\[3\]"):
        run(proto, {"x": np.ones((2, 4), np.float32), "z": np.ones(3, np.float32)}, "cpu-jit")


@pytest.mark.parametrize(
    ("options", "message"), [({"winograd": "maybe"}, "must be true or false"), ({"fast": 1}, "no option")]
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(InvalidArgument, match=message):
        opdock.InferenceSession(model("g (float x) => (float y) { y = Relu(x) }"), providers=[("cpu-jit", options)])
