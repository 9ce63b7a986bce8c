"""A rewrite keeps the result where values are not ordinary: NaN, infinities, extreme scales, float16 and errors."""

import numpy as np
import pytest

from opdock.errors import OpdockError
from support.rewritten import INF, LOWEST, NAN, Rewritten, floats, graph, on_each_provider

GUARDED = "r = Softmax<axis = 3>(s) bad = IsNaN(r) w = Where(bad, zero, r)"
UNGUARDED = "w = Softmax<axis = 3>(s)"
MASKED = "p = MatMul(q, k) s = Add(p, mask)"


def attention(scores=MASKED, weights=GUARDED, opset=17, **constants):
    text = f"""g (float[1, 2, n, 3] q, float[1, 2, 3, m] k, float[1, 2, m, 3] v, float[n, m] mask) => (y) {{
        {scores} {weights} y = MatMul(w, v) }}"""
    return graph(text, opset, zero=0.0, **constants)


def attention_feeds(queries=5, keys=4):
    shapes = {"q": (1, 2, queries, 3), "k": (1, 2, 3, keys), "v": (1, 2, keys, 3), "mask": (queries, keys)}
    return {name: floats(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}


@on_each_provider
@pytest.mark.parametrize("weights", [GUARDED, UNGUARDED], ids=["guarded", "unguarded"])
@pytest.mark.parametrize("scores", [MASKED, "s = MatMul(q, k)"], ids=["masked", "unmasked"])
@pytest.mark.parametrize("queries", [1, 5])
def test_attention_has_nan_and_infinities_where_its_parts_do(provider, weights, scores, queries):
    rewritten, random = Rewritten(attention(scores, weights), provider), np.random.default_rng(0)
    assert "Attention" in rewritten.operators
    for _ in range(60):
        feeds = attention_feeds(queries, keys=2)
        feeds["mask"][random.random(feeds["mask"].shape) < 0.4] = random.choice([-INF, LOWEST])
        for name in random.choice(list(feeds), 2):
            feeds[name].flat[random.integers(feeds[name].size)] = random.choice([NAN, INF, -INF])
        rewritten.check(**feeds)


@on_each_provider
@pytest.mark.parametrize("opset", [11, 13, 18])
def test_a_guard_gives_zeros_for_a_row_of_nan_unless_a_value_is_not_finite(provider, opset):
    feeds = attention_feeds()
    feeds["q"][:, :, 0], feeds["v"][:, :, 1, 2] = NAN, INF
    y = Rewritten(attention(opset=opset), provider).check(**feeds)
    np.testing.assert_array_equal(y[0, :, 0], [[0, 0, NAN]] * 2)


@on_each_provider
@pytest.mark.parametrize("opset", [11, 18])
def test_without_a_guard_a_row_that_overflow_hides_is_nan(provider, opset):
    feeds = attention_feeds()
    feeds["mask"][0] = LOWEST
    proto = attention("twice = Add(mask, mask) p = MatMul(q, k) s = Add(p, twice)", UNGUARDED, opset)
    y = Rewritten(proto, provider).check(**feeds)
    assert np.isnan(y[:, :, 0]).all()
    assert np.isfinite(y[:, :, 1:]).all()


@on_each_provider
@pytest.mark.parametrize(("factor", "size"), [(1e-20, 1e20), (1e20, 1e-20), (1e-30, 1.0), (0.0, 1.0)])
def test_an_extreme_scale_stays_where_the_model_applies_it(provider, factor, size):
    scores = "q2 = Mul(q, factor) k2 = Mul(k, factor) s = MatMul(q2, k2)"
    feeds = attention_feeds()
    feeds["q"], feeds["k"] = feeds["q"] * np.float32(size), feeds["k"] * np.float32(size)
    assert np.isfinite(Rewritten(attention(scores, UNGUARDED, factor=factor), provider).check(**feeds)).all()


@on_each_provider
@pytest.mark.parametrize("weights", [GUARDED, UNGUARDED], ids=["guarded", "unguarded"])
def test_a_mask_may_have_more_queries_than_a_run_gives_and_there_may_be_no_keys(provider, weights):
    rewritten = Rewritten(attention(weights=weights), provider)
    assert rewritten.check(**attention_feeds(queries=1) | {"mask": floats(3, 4)}).shape == (1, 2, 3, 3)
    assert not rewritten.check(**attention_feeds(keys=0)).any()


def test_layers_that_share_a_mask_check_it_once():
    layer = "p{0} = MatMul({1}, k) s{0} = Add(p{0}, mask) w{0} = Softmax(s{0}) {2} = MatMul(w{0}, v)"
    text = f"""g (float[1, 1, 3, 3] q, float[1, 1, 3, 3] k, float[1, 1, 3, 3] v, float[3, 3] mask) => (y) {{
        {layer.format(1, "q", "h")} {layer.format(2, "h", "y")} }}"""
    operators = Rewritten(graph(text)).operators
    assert (operators.count("Attention"), operators.count("ReduceMax")) == (2, 1)


@pytest.mark.parametrize(
    ("weight", "factor", "x", "wanted"),
    [
        (1e36, 1e4, [1e-30, 1e-30], 2e10),
        (1e-30, 1e-20, [1e37, 1e37], 2e-13),
        (1e-30, 1e-20, [np.inf, 1], np.inf),
        (1.0, 1e30, [2.0**40, -(2.0**40)], 0),
        (1.0, 0.0, [np.inf, 1], np.nan),
    ],
)
def test_scaling_is_not_folded_into_weights_that_cannot_hold_it(weight, factor, x, wanted):
    text = "g (float[1, 1, 2] x) => (y) { a = Conv(x, w) y = Mul(a, factor) }"
    rewritten = Rewritten(graph(text, w=np.full((1, 1, 2), weight, np.float32), factor=factor))
    np.testing.assert_allclose(rewritten.check(x=np.float32([[x]])).item(), wanted, rtol=1e-5)


def test_padding_is_not_folded_beside_infinite_weights():
    text = "g (float[1, 1, 2] x) => (y) { a = Pad(x, pads) y = Conv(a, w) }"
    rewritten = Rewritten(graph(text, pads=[0, 0, 1, 0, 0, 0], w=np.float32([[[np.inf, 1]]])))
    assert rewritten.operators == ["Pad", "Conv"]
    assert np.isnan(rewritten.check(x=floats(1, 1, 2))[0, 0, 0])


NORMALISED = """m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) p = Mul(d, d) v = ReduceMean<axes = [-1]>(p)
    e = Add(v, epsilon) r = Sqrt(e) q = Div(d, r) y = Mul(q, gamma)"""
ROOT_MEAN_SQUARE = "p = Mul(x, x) v = ReduceMean<axes = [-1]>(p) e = Add(v, epsilon) r = Sqrt(e) y = Div(x, r)"
GELU = "a = Div(x, root2) e = Erf(a) b = Add(e, one) c = Mul(x, half) y = Mul(c, b)"
TANH_GELU = """p = Pow(x, three) u = Mul(cubic, p) i = Add(x, u) a = Mul(slope, i) e = Tanh(a)
    b = Add(e, one) c = Mul(x, half) y = Mul(c, b)"""
CONSTANTS = {"root2": 2**0.5, "one": 1.0, "half": 0.5, "three": 3.0, "cubic": 0.044715, "slope": 0.7978845608}
CONSTANTS |= {"epsilon": 0.0, "gamma": np.float32([1, 0, -2])}


@on_each_provider
@pytest.mark.parametrize("body", [NORMALISED, ROOT_MEAN_SQUARE, GELU, TANH_GELU], ids=["layer", "rms", "erf", "tanh"])
def test_a_raised_operator_treats_special_values_as_its_parts_do(provider, body):
    rewritten = Rewritten(graph(f"g (float[n, 3] x) => (y) {{ {body} }}", **CONSTANTS), provider)
    assert len(rewritten.operators) == 1
    rewritten.check(x=np.float32([[NAN, 1, 2], [INF, 1, 2], [-INF, 1, 2], [0, -0.0, 0], [1e15, -1e15, 1], [2, 2, 2]]))
    rewritten.check(x=floats(0, 3))


@on_each_provider
def test_a_scale_may_enlarge_a_normalised_axis_whose_size_is_unknown(provider):
    rewritten = Rewritten(
        graph(f"g (float[2, n] x) => (y) {{ {NORMALISED} }}", **CONSTANTS | {"epsilon": 1.0}), provider
    )
    assert rewritten.check(x=floats(2, 1)).shape == (2, 3)


def test_a_gelu_whose_terms_do_not_quite_cancel_is_left_alone():
    rewritten = Rewritten(graph(f"g (float[1] x) => (y) {{ {GELU} }}", **CONSTANTS | {"one": 1 + 2**-18}))
    assert rewritten.check(x=np.float32([-(2**20)])) == -2


def test_a_gelu_keeps_the_rounding_of_its_float16_constants():
    halves = {name: np.float16(value) for name, value in CONSTANTS.items()}
    rewritten = Rewritten(graph(f"g (float16[n] x) => (y) {{ {GELU} }}", **halves))
    feeds = {"x": np.linspace(-4, 4, 999, dtype=np.float16)}
    np.testing.assert_array_equal(rewritten.session.run(None, feeds), rewritten.plain.run(None, feeds))


@pytest.mark.parametrize("cast", ["Cast<to = 10>(p)", "CastLike(p, x)"])
def test_a_cast_from_float16_to_float16_still_rounds(cast):
    text = f"g (float16[1] x) => (y) {{ p = Mul(x, x) c = {cast} again = Cast<to = 10>(c) y = Div(again, x) }}"
    rewritten = Rewritten(graph(text))
    assert len(rewritten.operators) == 3
    assert rewritten.check(x=np.float16([300])) == np.inf


@pytest.mark.parametrize(
    ("declared", "node", "shape"),
    [
        ("float[n] z", "s = Shape(z) b = Expand(x, s)", (3,)),
        ("float[0, n] z", "b = Concat<axis = 0>(x, z)", (0, 3)),
        ("float[] z", "t = Transpose<perm = [1, 0]>(z) b = Transpose<perm = [1, 0]>(t)", (2, 2, 2)),
    ],
)
def test_a_node_that_may_fail_is_not_a_no_op(declared, node, shape):
    rewritten = Rewritten(graph(f"g (float[2, 4] x, {declared}) => (y) {{ {node} y = Neg(b) }}"))
    with pytest.raises(OpdockError):
        rewritten.session.run(None, {"x": floats(2, 4), "z": floats(*shape)})
