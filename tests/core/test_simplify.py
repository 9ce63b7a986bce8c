"""Each rewrite: that it happens, that it stops where it must, and that onnxruntime agrees with the result."""

import numpy as np
import onnx
import pytest

import opdock
from support import assert_same, model, run_peer

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.uniform(0.5, 1.5, shape).astype(np.float32)


def remaining(text, opset=17, **constants):
    """The operators that are left of a graph, whose results are checked on the way."""
    arrays = {name: np.float32(value) if isinstance(value, float) else value for name, value in constants.items()}
    proto = model(text, opset, arrays)
    session = opdock.InferenceSession(proto, providers=["cpu-numpy"])
    feeds = {}
    for info in session.get_inputs():
        values = np.random.default_rng(len(feeds)).standard_normal([3 if isinstance(d, str) else d for d in info.shape])
        feeds[info.name] = values.astype(np.float32) if info.type == "tensor(float)" else values > -0.5
    assert_same(session.run(None, feeds), run_peer(proto, feeds))
    return [row.op_type for row in session.placement()]


@pytest.mark.parametrize(
    "no_op",
    [
        "b = Identity(a)",
        "b = Dropout(a)",
        "b, unused = Dropout(a)",
        "b = Cast<to = 1>(a)",
        "b = Transpose<perm = [0, 1]>(a)",
        "t = Transpose(a) b = Transpose(t)",
        "b = Reshape(a, same)",
        "s = Shape(x) b = Expand(a, s)",
        "b = Slice(a, zero, far)",
        "b = Pad(a, zeros)",
        "b = Concat<axis = 0>(a)",
        "b = Mul(one, a)",
        "b = Div(a, one)",
    ],
)
def test_a_no_op_is_dropped(no_op):
    text = f"g (float[n, 4] x) => (float[n, 4] y) {{ a = Relu(x) {no_op} y = Neg(b) }}"
    assert remaining(text, same=[0, 4], zero=[0], far=[2**63 - 1], zeros=[0] * 4, one=1.0) == ["Relu", "Neg"]


@pytest.mark.parametrize("node", ["Slice(x, last, before, axis, last)", "Pad(x, shift)", "Transpose(x)"])
def test_keeping_the_shape_does_not_make_a_no_op(node):
    text = f"g (float[4, 4] x) => (float[4, 4] y) {{ b = {node} y = Neg(b) }}"
    assert len(remaining(text, last=[-1], before=[-9], axis=[0], shift=[1, 0, -1, 0])) == 2


def test_a_one_that_adds_an_axis_is_not_a_no_op():
    text = "g (float[4] x) => (float[1, 4] y) { b = Mul(x, one) y = Neg(b) }"
    assert remaining(text, one=np.float32([[1]])) == ["Mul", "Neg"]


def test_a_dropout_whose_mask_is_read_stays():
    proto = model("g (float[4] x) => (float[4] y, bool[4] m) { b, m = Dropout(x) y = Neg(b) }")
    assert opdock.InferenceSession(proto, providers=["cpu-numpy"]).run(None, {"x": floats(4)})[1].all()


def test_consecutive_transposes_become_one():
    text = """g (float[2, 3, 4] x) => (float[4, 2, 3] y) {
        a = Transpose<perm = [1, 0, 2]>(x) b = Transpose<perm = [0, 2, 1]>(a) y = Transpose<perm = [1, 2, 0]>(b) }"""
    assert remaining(text) == ["Transpose"]


def test_duplicates_are_merged_through_equal_constants():
    text = """g (float[4] x) => (float[4] y) {
        a = Add(x, one) b = Add(x, uno) c = Exp(a) d = Exp(b) e = Add(x, two) y = Sum(c, d, e) }"""
    assert remaining(text, one=1.0, uno=1.0, two=2.0) == ["Add", "Exp", "Add", "Sum"]


def test_a_duplicate_of_an_output_is_merged():
    assert remaining("g (float[4] x) => (a, y) { a = Exp(x) b = Exp(x) y = Neg(b) }") == ["Exp", "Neg"]


def test_random_operators_are_neither_merged_nor_folded():
    text = "g () => (float[64] y) { a = RandomNormal<shape = [64]>() b = RandomNormal<shape = [64]>() y = Sub(a, b) }"
    session = opdock.InferenceSession(model(text), providers=["cpu-numpy"])
    first, second = (session.run(None, {})[0] for _ in range(2))
    assert first.any()
    assert (first != second).any()


def test_a_huge_constant_is_not_spelled_out():
    text = "g (float[1] x) => (float[1000, 1000] y) { a = Expand(one, shape) b = Neg(one) y = Sum(a, b, x) }"
    assert remaining(text, one=1.0, shape=[1000, 1000]) == ["Expand", "Sum"]


def test_an_if_on_a_known_size_is_its_branch():
    text = """g (float[n, 4] x) => (float[n, 4] y) {
        s = Shape(x) width = Gather(s, one) wide = Greater(width, one)
        y = If(wide) <then_branch = t () => (float[n, 4] a) { a = Exp(x) },
                      else_branch = e () => (float[n, 4] b) { b = Neg(x) }> }"""
    assert remaining(text, one=1) == ["Exp"]


SPLIT_HEADS = """g (float[n, m, 4] x, float[n, m, 4] other) => (float[n, m, 2, 2] y) {{
    s = Shape<end = 2>({source}) target = Concat<axis = 0>(s, heads) y = Reshape<allowzero = {zero}>(x, target) }}"""


@pytest.mark.parametrize("zero", [0, 1])
def test_a_reshape_that_repeats_its_inputs_sizes_needs_no_arithmetic(zero):
    assert remaining(SPLIT_HEADS.format(source="x", zero=zero), heads=[2, 2]) == ["Reshape"]


def test_two_inputs_sizes_of_one_name_are_not_taken_to_be_equal():
    assert remaining(SPLIT_HEADS.format(source="other", zero=0), heads=[2, 2]) == ["Shape", "Concat", "Reshape"]


def test_pytorchs_test_for_minus_one_before_an_expand_is_decided():
    text = """g (float[n, m] x, float[1] z) => (float[n, m] y) {
        s = Shape(x) free = Equal(s, minus) target = Where(free, ones, s) y = Expand(z, target) }"""
    assert remaining(text, minus=[-1, -1], ones=[1, 1]) == ["Shape", "Expand"]


def test_a_length_is_followed_through_a_sum_and_a_range():
    text = """g (float[p] past, float[n] x) => (y) {
        p = Size(past) n = Size(x) end = Add(p, n) positions = Range(p, end, one) count = Shape(positions)
        cut = Slice(x, zero, count) y = Neg(cut) }"""
    assert remaining(text, one=1, zero=[0]) == ["Neg"]


def test_a_cache_takes_the_batch_of_what_is_added_to_it():
    text = """g (float[b, p, 4] past, float[b, n, 4] x) => (y) {
        all = Concat<axis = 1>(past, x) b = Shape<end = 1>(x) target = Concat<axis = 0>(b, rest)
        y = Reshape(all, target) }"""
    assert remaining(text, rest=[-1]) == ["Concat", "Reshape"]


@pytest.mark.parametrize(
    "measured", ["t = Transpose(x)", "t = Add(x, z)", "t = Concat<axis = 0>(x, z)", "t = Flatten<axis = 2>(x)"]
)
def test_a_tensor_is_not_computed_only_for_its_shape(measured):
    found = remaining(f"g (float[n, m] x, float[n, m] z) => (y) {{ {measured} y = Shape(t) }}")
    assert set(found) <= {"Shape", "Gather", "Concat", "Add", "Mul", "Equal", "Where"}
    assert found[0] == "Shape"


def test_a_tensor_whose_size_no_other_has_is_still_computed():
    assert remaining("g (float[n] x) => (y) { t = NonZero(x) y = Shape(t) }") == ["NonZero", "Shape"]


@pytest.mark.parametrize(
    ("bounds", "fill", "count"),
    [
        ("zero, two, last", "low", 1),
        ("one, two, last", "low", 2),
        ("zero, one, zero", "low", 2),
        ("zero, two, last", "x", 2),
    ],
)
def test_masks_that_are_cut_to_their_keys_are_turned_into_numbers_once(bounds, fill, count):
    text = f"""g (bool[n, m] keep, float[1] x) => (y, z) {{
        a = Slice(keep, zero, one, last) y = Where(a, high, low)
        b = Slice(keep, {bounds}) z = Where(b, high, {fill}) }}"""
    assert remaining(text, zero=[0], one=[1], two=[2], last=[-1], high=0.0, low=-9.0).count("Where") == count


@pytest.mark.parametrize(("target", "left"), [([-1, 2], ["Reshape"]), ([0, -1], ["Flatten", "Reshape"])])
def test_consecutive_reshapes_become_one_unless_the_last_copies_a_size(target, left):
    text = "g (float[n, m, 4] x) => (y) { a = Flatten<axis = 2>(x) y = Reshape(a, target) }"
    assert remaining(text, target=target) == left


FLAT_PRODUCT = """g (float[n, m, 4] x, float[n, m] z) => (y) {{
    rows = Reshape(x, flat) p = {product} front = Shape<end = 2>({sizes}) target = Concat<axis = 0>(front, {back})
    r = Reshape(p, target) y = Relu(r) }}"""
PRODUCT = {"flat": [-1, 4], "w": floats(4, 4), "c": floats(4), "four": [4], "halves": [2, 2], "by_row": floats(9, 1)}


@pytest.mark.parametrize("product", ["Gemm(rows, w, c)", "Gemm<transB = 1>(rows, w, c)", "MatMul(rows, w)"])
def test_a_product_between_reshapes_needs_neither(product):
    found = remaining(FLAT_PRODUCT.format(product=product, sizes="x", back="four"), **PRODUCT)
    assert found == ["MatMul", *["Add"] * product.startswith("Gemm"), "Relu"]


def test_a_product_whose_rows_are_split_in_an_unknown_way_is_reshaped_first():
    found = remaining(FLAT_PRODUCT.format(product="Gemm(rows, w, c)", sizes="z", back="four"), **PRODUCT)
    assert found[-4:] == ["Reshape", "MatMul", "Add", "Relu"]


@pytest.mark.parametrize(
    ("product", "back"),
    [("Gemm<alpha = 2.0>(rows, w, c)", "four"), ("Gemm(rows, w, by_row)", "four"), ("Gemm(rows, w, c)", "halves")],
)
def test_a_product_stays_flat_where_its_rows_or_columns_matter(product, back):
    assert "Gemm" in remaining(FLAT_PRODUCT.format(product=product, sizes="x", back=back), **PRODUCT)


STATISTICS = {name: floats(4) for name in ("gamma", "beta", "mean", "variance")}


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("group", [1, 2])
def test_channel_scaling_moves_into_the_weights(op_type, group):
    text = f"""g (float[n, 4, 5] x) => (float[n, 4, m] y) {{
        a = {op_type}<group = {group}>(x, w) b = BatchNormalization(a, gamma, beta, mean, variance)
        c = Mul(each, b) d = Sub(two, c) y = Div(d, each) }}"""
    assert remaining(text, w=floats(4, 4 // group, 3), each=floats(4, 1), two=2.0, **STATISTICS) == [op_type]


def test_shared_weights_are_scaled_for_each_reader():
    text = "g (float[1, 4, 5] x) => (y, z) { a = Conv(x, w) y = Mul(a, two) b = Neg(x) z = Conv(b, w) }"
    assert sorted(remaining(text, w=floats(4, 4, 3), two=2.0)) == ["Conv", "Conv", "Neg"]


def test_a_convolution_whose_own_result_is_wanted_is_left_alone():
    text = """g (float[1, 4, 5] x) => (float[1, 4, 3] a, float[1, 4, 3] y) {
        a = Conv(x, w) y = BatchNormalization(a, gamma, beta, mean, variance) }"""
    assert remaining(text, w=floats(4, 4, 3), **STATISTICS) == ["Conv", "BatchNormalization"]


def test_a_constant_along_another_axis_is_not_a_channels():
    text = "g (float[1, 4, 6] x) => (float[1, 4, 4] y) { a = Conv(x, w) y = Mul(a, gamma) }"
    assert remaining(text, w=floats(4, 4, 3), **STATISTICS) == ["Conv", "Mul"]


@pytest.mark.parametrize(
    ("pad", "conv", "left"),
    [
        ("Pad(x, spatial)", "Conv<pads = [1, 0]>", ["Conv"]),
        ("Pad(x, spatial)", 'Conv<auto_pad = "VALID">', ["Conv"]),
        ("Pad(x, spatial)", 'Conv<auto_pad = "SAME_UPPER">', ["Pad", "Conv"]),
        ("Pad(x, spatial, one)", "Conv", ["Pad", "Conv"]),
        ('Pad<mode = "reflect">(x, spatial)', "Conv", ["Pad", "Conv"]),
        ("Pad(x, batch)", "Conv", ["Pad", "Conv"]),
    ],
)
def test_only_zeros_around_the_spatial_axes_become_a_convolutions_padding(pad, conv, left):
    text = f"g (float[1, 4, 5] x) => (float[n, 4, m] y) {{ a = {pad} y = {conv}(a, w) }}"
    assert remaining(text, w=floats(4, 4, 3), spatial=[0, 0, 1, 0, 0, 2], batch=[1, 0, 0, 0, 0, 0], one=1.0) == left


CENTRED = "m = ReduceMean<axes = [-1]>(x) d = Sub(x, m)"
DEVIATION = "v = ReduceMean<axes = [-1]>(p) e = Add(v, epsilon) r = Sqrt(e)"
PARAMETERS = {"gamma": floats(4), "beta": floats(4), "epsilon": 0.01, "one": 1.0, "two": 2.0}


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"{CENTRED} p = Pow(d, two) {DEVIATION} q = Div(d, r) s = Mul(q, gamma) y = Add(s, beta)", ["Layer"]),
        (f"{CENTRED} d2 = Sub(x, m) p = Mul(d, d) {DEVIATION} q = Div(d2, r) y = Mul(gamma, q)", ["Layer"]),
        (f"{CENTRED} p = Pow(d, two) {DEVIATION} y = Div(d, r)", ["Layer"]),
        (
            f"""{CENTRED} p = Mul(d, d) {DEVIATION} i = Reciprocal(r) f = Mul(i, gamma)
            a = Mul(x, f) b = Mul(m, f) c = Sub(beta, b) y = Add(a, c)""",
            ["Layer"],
        ),
        (f"p = Pow(x, two) {DEVIATION} i = Div(one, r) q = Mul(x, i) y = Mul(gamma, q)", ["RMS"]),
        (f"p = Mul(x, x) {DEVIATION} q = Div(x, r) s = Mul(q, gamma) y = Add(s, beta)", ["RMS", "Add"]),
        (f"{CENTRED} p = Mul(d, d) {DEVIATION} q = Div(d, r) y = Add(q, m)", ["ReduceMean", "Sub", "RMS", "Add"]),
        (f"p = Mul(x, x) {DEVIATION} q = Div(x, r) y = Add(q, r)", ["Mul", "ReduceMean", "Add", "Sqrt", "Div", "Add"]),
    ],
)
def test_normalisations_are_raised_as_far_as_nothing_else_reads_their_parts(body, left):
    found = remaining(f"g (float[n, m, 4] x) => (float[n, m, 4] y) {{ {body} }}", **PARAMETERS)
    assert [name.removesuffix("Normalization") for name in found] == left


def test_a_normalisation_along_an_axis_of_any_length_is_raised():
    text = f"g (float[n, 4, m] x) => (y) {{ {CENTRED} p = Mul(d, d) {DEVIATION} y = Div(d, r) }}"
    assert remaining(text, **PARAMETERS) == ["LayerNormalization"]


ERF = "a = Div(x, root2) e = Erf(a)"
TANH = "u = Mul(cubic, p) i = Add(x, u) a = Mul(slope, i) e = Tanh(a)"
GELU = {"root2": 2**0.5, "minus": -(0.5**0.5), "half": 0.5, "one": 1.0, "three": 3.0}
GELU |= {"cubic": 0.044715, "slope": 0.7978845608}


@pytest.mark.parametrize(
    "body",
    [
        f"{ERF} b = Add(e, one) c = Mul(x, b) y = Mul(c, half)",
        f"{ERF} b = Add(one, e) c = Mul(half, x) y = Mul(c, b)",
        f"{ERF} b = Add(e, one) c = Mul(b, half) y = Mul(x, c)",
        "a = Mul(x, minus) e = Erf(a) b = Sub(one, e) c = Mul(half, x) y = Mul(c, b)",
        f"p = Pow(x, three) {TANH} b = Add(e, one) c = Mul(x, half) y = Mul(c, b)",
        f"q = Mul(x, x) p = Mul(x, q) {TANH} b = Add(one, e) c = Mul(x, b) y = Mul(half, c)",
        """q = Mul(x, cubic) p = Mul(q, x) i = Add(p, one) s = Mul(x, slope) a = Mul(s, i) e = Tanh(a)
        b = Add(e, one) c = Mul(x, half) y = Mul(c, b)""",
    ],
)
def test_gelu_is_raised_however_its_factors_are_ordered(body):
    assert remaining(f"g (float[n, 4] x) => (float[n, 4] y) {{ {body} }}", **GELU) == ["Gelu"]


@pytest.mark.parametrize("changed", [{"root2": 1.4}, {"half": 0.501}, {"one": np.ones((1, 1, 1), np.float32)}])
def test_a_near_gelu_is_left_alone(changed):
    text = f"g (float[n, 4] x) => (y) {{ {ERF} b = Add(e, one) c = Mul(x, b) y = Mul(c, half) }}"
    assert "Gelu" not in remaining(text, **GELU | changed)


def attention(scores, weights="w = Softmax(s)", inputs="", keys="x", **constants):
    text = f"""g (float[n, 2, 3, 4] x, float[1, 2, 3, 4] single {inputs}) => (y) {{
        q = Neg(x) k = Tanh({keys}) v = Exp({keys}) kt = Transpose<perm = [0, 1, 3, 2]>(k)
        {scores} {weights} y = MatMul(w, v) }}"""
    return remaining(text, two=2.0, zero=0.0, **constants)


MASKED = "p = MatMul(q, kt) s = Add(mask, p)"
HIDDEN = np.float32(-np.inf)


@pytest.mark.parametrize(
    "scores",
    [
        "s = MatMul(q, kt)",
        "p = MatMul(q, kt) s = Div(p, two)",
        "q2 = Mul(q, two) k2 = Mul(two, kt) p = MatMul(q2, k2) s = Add(p, mask)",
    ],
)
def test_attention_is_raised_and_its_keys_need_no_transposing(scores):
    causal = np.triu(np.full((3, 3), HIDDEN), 1)
    assert attention(scores, mask=causal) == ["Neg", "Tanh", "Exp", "Attention"]


def test_attention_takes_a_mask_that_is_computed_from_finite_values():
    assert "Attention" in attention(
        f"mask = Where(keep, zero, low) {MASKED}", inputs=", bool[n, 1, 1, 3] keep", low=-1e9
    )


@pytest.mark.parametrize("mask", [floats(3, 1), floats(1, 1, 1, 3, 3)], ids=["one key", "rank 5"])
def test_a_mask_that_attention_would_read_otherwise_stops_it(mask):
    assert "Attention" not in attention(MASKED, mask=mask)


@pytest.mark.parametrize("weights", ["w = Softmax(s)", "r = Softmax(s) bad = IsNaN(r) w = Where(bad, zero, r)"])
def test_attention_takes_a_mask_that_may_hide_a_whole_row(weights):
    scores = f"mask = Where(keep, zero, low) {MASKED}"
    assert "Attention" in attention(scores, weights, inputs=", bool[n, 2, 3, 3] keep", low=HIDDEN)


def test_keys_that_broadcast_over_the_batch_are_not_attention():
    assert "Attention" not in attention("s = MatMul(q, kt)", keys="single")


def test_a_raised_node_is_saved_as_its_parts_at_the_models_opset(tmp_path):
    text = f"g (float[n, 4] x) => (float[n, 4] y) {{ {ERF} b = Add(e, one) c = Mul(x, b) y = Mul(c, half) }}"
    options = opdock.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    opdock.InferenceSession(model(text, 11, {k: np.float32(v) for k, v in GELU.items()}), options, ["cpu-numpy"])
    saved = onnx.load(tmp_path / "saved.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert [node.op_type for node in saved.graph.node] == ["Div", "Erf", "Add", "Mul", "Mul"]
