"""The forms in which exporters write attention: each becomes one node, and keeps its result."""

import numpy as np
import onnx
import pytest

import opdock
from opdock.errors import OpdockError
from support import assert_same, run_peer
from support.rewritten import INF, LOWEST, NAN, Rewritten, floats, graph, on_each_provider, simplified_graph

CONSTANTS = {"zero": 0.0, "one": 1.0, "half": 0.5, "lowest": LOWEST, "hidden": -INF, "billion": -1e9, "mild": -2.0}
CONSTANTS |= {f"at{number}": [number] for number in range(9)} | {"rest": [-1], "before_last": [-2]}
SWAP = "Transpose<perm = [0, 1, 3, 2]>"
GUARDED = "r = Softmax<axis = 3>(s) bad = IsNaN(r) w = Where(bad, zero, r)"
UNGUARDED = "w = Softmax<axis = 3>(s)"


def with_constants(text, opset=17):
    words = set(text.replace("(", " ").replace(")", " ").replace(",", " ").split())
    return graph(text, opset, **{name: value for name, value in CONSTANTS.items() if name in words})


def tensors(**shapes):
    return {name: floats(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}


def flags(*shape, seed=0):
    return np.random.default_rng(seed).random(shape) < 0.6


def saved(proto, folder):
    options = opdock.SessionOptions()
    options.optimized_model_filepath = str(folder / "saved.onnx")
    opdock.InferenceSession(proto, options, ["cpu-numpy"])
    return onnx.load(folder / "saved.onnx")


def masked(scores, weights=UNGUARDED, queries="n", opset=17):
    return with_constants(
        f"""g (float[b, 2, n, 3] q, float[b, 2, m, 3] k, float[b, 2, m, 3] v,
            bool[b, 1, {queries}, m] keep, bool[b, 1, 1, m] real, float[2, n, m] bias) => (y) {{
            kt = {SWAP}(k) p = MatMul(q, kt) {scores} {weights} y = MatMul(w, v) }}""",
        opset,
    )


def masked_feeds(queries=5):
    """The first query of the first item sees no key."""
    feeds = tensors(q=(2, 2, 5, 3), k=(2, 2, 4, 3), v=(2, 2, 4, 3), bias=(2, 5, 4))
    feeds |= {"keep": flags(2, 1, queries, 4), "real": flags(2, 1, 1, 4, seed=1)}
    feeds["keep"][0, 0, 0] = False
    return feeds


FILLED = [
    "s = Where(keep, p, hidden)",
    "h = Mul(p, half) s = Where(keep, h, lowest)",
    "drop = Not(keep) s = Where(drop, billion, p)",
    "c = Where(keep, p, lowest) pad = Where(real, zero, lowest) s = Add(c, pad)",
    "size = Shape(p) all = Expand(keep, size) s = Where(all, p, lowest)",
]


@on_each_provider
@pytest.mark.parametrize("weights", [GUARDED, UNGUARDED], ids=["guarded", "unguarded"])
@pytest.mark.parametrize("queries", [1, 5], ids=["by key", "by query"])
@pytest.mark.parametrize("scores", FILLED)
def test_a_where_on_the_scores_is_a_mask_even_for_a_row_that_it_hides_whole(provider, scores, queries, weights):
    rewritten = Rewritten(masked(scores, weights, queries), provider)
    assert "Attention" in rewritten.operators
    assert "MatMul" not in rewritten.operators
    rewritten.check(**masked_feeds(queries))


@pytest.mark.parametrize("queries", [1, 5], ids=["by key", "by query"])
@pytest.mark.parametrize("scores", FILLED)
def test_a_where_still_stops_a_nan_in_a_key_that_it_hides(scores, queries):
    feeds = masked_feeds(queries)
    feeds["keep"][..., 0], feeds["real"][..., 0], feeds["keep"][..., 1], feeds["k"][:, :, 1] = True, True, False, NAN
    assert np.isfinite(Rewritten(masked(scores, queries=queries)).check(**feeds)).all()


@on_each_provider
@pytest.mark.parametrize("weights", [GUARDED, UNGUARDED], ids=["guarded", "unguarded"])
@pytest.mark.parametrize("queries", [1, 5], ids=["by key", "by query"])
@pytest.mark.parametrize("value", [NAN, INF])
def test_a_where_does_not_stop_a_special_value_in_the_values_that_it_hides(provider, weights, queries, value):
    feeds = masked_feeds(queries)
    feeds["v"][:, :, 1, 2] = value
    y = Rewritten(masked(FILLED[1], weights, queries), provider).check(**feeds)
    assert (np.isfinite(y) == [True, True, False]).all()


@pytest.mark.parametrize(
    "scores",
    [
        "s = Where(keep, p, mild)",
        "a = Add(p, bias) s = Where(keep, a, hidden)",
        "c = Where(keep, p, lowest) pad = Where(real, zero, billion) s = Add(c, pad)",
        "c = Where(keep, p, billion) s = Mul(c, half)",
    ],
)
@pytest.mark.parametrize(("queries", "is_raised"), [(1, True), (5, False)], ids=["by key", "by query"])
def test_a_where_that_does_more_than_hide_is_raised_only_if_it_goes_by_key(scores, queries, is_raised):
    rewritten = Rewritten(masked(scores, queries=queries))
    assert ("Attention" in rewritten.operators) == is_raised
    feeds = masked_feeds(queries)
    feeds["keep"][..., 1], feeds["k"][:, :, 1] = False, NAN
    feeds["real"][:] = True  # beside a billion, the scores are mostly rounding
    rewritten.check(**feeds)


@pytest.mark.parametrize(
    "scores",
    [
        "pad = Where(real, zero, hidden) a = Add(p, bias) s = Add(pad, a)",
        "a = Add(bias, p) h = Div(a, half) pad = Where(keep, zero, lowest) s = Add(h, pad)",
        "s = Sub(p, bias)",
        "a = Add(p, bias) s = Cast<to = 1>(a)",
    ],
)
def test_all_that_is_added_to_the_scores_becomes_one_mask(scores):
    rewritten = Rewritten(masked(scores, "r = Softmax<axis = 3>(s) w = Cast<to = 1>(r)"))
    assert "Attention" in rewritten.operators
    rewritten.check(**masked_feeds())


@pytest.mark.parametrize(
    "scores", ["s = Sub(bias, p)", "s = Mul(p, bias)", "s = Add(p, p)", "s = Where(keep, p, bias)"]
)
def test_other_arithmetic_on_the_scores_is_not_attention(scores):
    assert "Attention" not in Rewritten(masked(scores)).operators


@pytest.mark.parametrize(
    ("mask", "is_checked"),
    [
        ("pad = Where(keep, zero, lowest)", False),
        ("f = Cast<to = 1>(keep) i = Sub(one, f) pad = Mul(i, lowest)", False),
        ("b = Cast<to = 9>(bias) pad = Where(b, lowest, bias)", False),
        ("pad = Where(keep, lowest, bias)", True),
        ("a = Where(keep, zero, lowest) b = Where(real, zero, lowest) pad = Add(a, b)", True),
    ],
)
def test_only_a_mask_that_can_hold_minus_infinity_is_searched_for_hidden_rows(mask, is_checked):
    rewritten = Rewritten(masked(f"{mask} s = Add(p, pad)"))
    assert ("ReduceMax" in rewritten.operators) == is_checked
    feeds = masked_feeds()
    feeds["real"][0] = False
    rewritten.check(**feeds)


@on_each_provider
@pytest.mark.parametrize("weights", [GUARDED, UNGUARDED], ids=["guarded", "unguarded"])
@pytest.mark.parametrize("fill", [-65504, -INF])
@pytest.mark.parametrize("scores", ["s = Where(keep, p, fill)", "pad = Where(keep, zero, fill) s = Add(p, pad)"])
@pytest.mark.parametrize("queries", [1, 5], ids=["by key", "by query"])
def test_float16_keeps_its_hidden_rows_and_values_whose_sum_it_cannot_hold(provider, weights, fill, scores, queries):
    text = f"""g (float16[b, 2, n, 3] q, float16[b, 2, m, 3] k, float16[b, 2, m, 3] v, bool[b, 1, {queries}, m] keep)
        => (y) {{ kt = {SWAP}(k) p = MatMul(q, kt) {scores} {weights} y = MatMul(w, v) }}"""
    rewritten = Rewritten(graph(text, zero=np.float16(0), fill=np.float16(fill)), provider)
    assert "Attention" in rewritten.operators
    feeds = masked_feeds(queries)
    feeds["v"][..., 0], feeds["q"][1, 0, 0] = 60000, NAN
    feeds["keep"][1, 0, 0, 0] = True
    rewritten.check(keep=feeds["keep"], **{name: feeds[name].astype(np.float16) for name in "qkv"})


@pytest.mark.parametrize("measured", ["p", "s", "w", "kt"])
def test_reading_the_shape_of_a_part_neither_stops_the_raising_nor_keeps_the_part(measured):
    text = f"""g (float[b, 2, n, 3] q, float[b, 2, m, 3] k, float[b, 2, m, 3] v, float[n, m] bias) => (y, size) {{
        kt = {SWAP}(k) p = MatMul(q, kt) s = Add(p, bias) {GUARDED} y = MatMul(w, v) size = Shape({measured}) }}"""
    rewritten = Rewritten(with_constants(text))
    assert not {"MatMul", "Softmax", "Transpose"} & {*rewritten.operators}
    rewritten.check(**tensors(q=(1, 2, 1, 3), k=(2, 2, 4, 3), v=(2, 2, 4, 3), bias=(5, 4)))


def repeated(x, axis="at2"):
    return f"""
        {x}_b = Shape<end = 1>({x}) {x}_rest = Shape<start = 2>({x}) {x}_1 = Unsqueeze({x}, {axis})
        {x}_five = Concat<axis = 0>({x}_b, at2, at2, {x}_rest) {x}_2 = Expand({x}_1, {x}_five)
        {x}_four = Concat<axis = 0>({x}_b, at4, {x}_rest) {x}_all = Reshape({x}_2, {x}_four)"""


def decoder_layer(name, x, result):
    """As optimum writes Llama's with SDPA, with 4 heads for the queries and 2 for the keys."""
    text = f"""
        new = Slice({x}, at0, at2, at1) new_v = Tanh(new)
        k$ = Concat<axis = -2>(past_k$, new) v$ = Concat<axis = -2>(past_v$, new_v) {repeated("k$")} {repeated("v$")}
        size$ = Shape(k$_all) keys$ = Gather(size$, at2) cut$ = Slice(keep, at0, keys$, at3)
        kt$ = {SWAP}(k$_all) hq$ = Mul({x}, half) hk$ = Mul(kt$, half) p$ = MatMul(hq$, hk$)
        mask$ = Where(cut$, zero, hidden) s$ = Add(p$, mask$)
        r$ = Softmax(s$) bad$ = IsNaN(r$) w$ = Where(bad$, zero, r$) {result} = MatMul(w$, v$_all)"""
    return text.replace("new", "new$").replace("$", name)


PASTS = [f"past_{kind}{layer}" for layer in "AB" for kind in "kv"]
DECODER_INPUTS = "float[b, 4, n, 3] x, bool[b, 1, n, m] keep, " + ", ".join(f"float[b, 2, p, 3] {x}" for x in PASTS)
DECODER_LAYERS = decoder_layer("A", "x", "h") + decoder_layer("B", "h", "z")
DECODER = with_constants(f"g ({DECODER_INPUTS}) => (z, kA, vA, kB, vB) {{ {DECODER_LAYERS} }}")


def decoder_feeds(past, tokens):
    feeds = tensors(x=(2, 4, tokens, 3), **dict.fromkeys(PASTS, (2, 2, past, 3)))
    feeds["keep"] = flags(2, 1, tokens, past + tokens)
    feeds["keep"][0, 0, 0] = False
    return feeds


@on_each_provider
@pytest.mark.parametrize(("past", "tokens"), [(0, 5), (6, 1), (3, 2)])
def test_a_decoder_keeps_its_results(provider, past, tokens):
    Rewritten(DECODER, provider).check(**decoder_feeds(past, tokens))


def test_a_decoders_cache_is_copied_only_to_extend_it_and_its_layers_share_their_mask():
    nodes = simplified_graph(DECODER).nodes
    caches = {node.results[0] for node in nodes if node.op_type == "Concat" and node.results[0].rank == 4}
    readers = [node.op_type for node in nodes for value in node.operands if value in caches]
    assert sorted(readers) == ["Attention"] * 4 + ["ReduceMean"] * 2 + ["Shape"] * 2
    assert sum(value.name == "keep" for node in nodes for value in node.operands) == 1
    assert not any(value.name in PASTS for node in nodes if node.op_type != "Concat" for value in node.operands)


@on_each_provider
@pytest.mark.parametrize("value", [NAN, INF])
@pytest.mark.parametrize("spoiled", ["x", "past_kA", "past_vB"])
def test_a_guard_over_a_cache_keeps_a_special_value_where_its_parts_do(provider, spoiled, value):
    rewritten = Rewritten(DECODER, provider)
    for head in range(4 if spoiled == "x" else 2):
        feeds = decoder_feeds(past=3, tokens=2)
        feeds[spoiled][:, head, 1, 2] = value
        rewritten.check(**feeds)


@on_each_provider
@pytest.mark.parametrize("spoiled", [["past_kB"], ["past_vB"], ["past_kB", "past_vB"]], ids=" ".join)
def test_a_guard_stops_a_token_of_nan_in_the_cached_keys_and_not_one_in_the_values(provider, spoiled):
    feeds = decoder_feeds(past=3, tokens=1)
    for name in spoiled:
        feeds[name][:, :, 0] = NAN
    z = Rewritten(DECODER, provider).check(**feeds)
    np.testing.assert_array_equal(z, NAN if "past_vB" in spoiled else 0)


def test_attention_is_raised_in_both_branches_of_a_merged_decoder():
    proto = with_constants(f"""g ({DECODER_INPUTS}, bool cached) => (y) {{
        y = If(cached) <then_branch = t () => (later) {{ {decoder_layer("B", "x", "later")} }},
                        else_branch = e () => (first) {{ {decoder_layer("A", "x", "first")} }}> }}""")
    rewritten = Rewritten(proto)
    assert rewritten.operators.count("Attention") == 2
    for cached in True, False:
        rewritten.check(**decoder_feeds(past=3, tokens=1), cached=np.array(cached))


def grouped(keys, values):
    return with_constants(f"""g (float[b, 4, n, 3] q, float[b, 2, m, 3] k, float[b, 2, m, 3] v) => (y) {{
        {keys} {values} kt = {SWAP}(k_all) s = MatMul(q, kt) {UNGUARDED} y = MatMul(w, v_all) }}""")


@pytest.mark.parametrize(
    ("keys", "values", "copies"),
    [
        (repeated("k"), repeated("v"), 0),
        (repeated("k", axis="at1"), repeated("v", axis="at1"), 2),
        (repeated("k"), "v_all = Concat<axis = 1>(v, v)", 1),
    ],
    ids=["in a row", "in turns", "only the keys"],
)
def test_heads_are_shared_only_where_both_keys_and_values_repeat_each_in_a_row(keys, values, copies):
    rewritten = Rewritten(grouped(keys, values))
    assert (rewritten.operators.count("Attention"), rewritten.operators.count("Expand")) == (1, copies)
    rewritten.check(**tensors(q=(2, 4, 5, 3), k=(2, 2, 4, 3), v=(2, 2, 4, 3)))


DYNAMIC = "float[b, h, n, d] q, float[b, h, m, d] k, float[b, h, m, d] v"


@on_each_provider
def test_a_batch_and_heads_that_are_not_known_still_broadcast(provider):
    text = f"g ({DYNAMIC}) => (y) {{ kt = {SWAP}(k) s = MatMul(q, kt) {UNGUARDED} y = MatMul(w, v) }}"
    rewritten = Rewritten(with_constants(text), provider)
    assert "Attention" in rewritten.operators
    for q, k, v in (2, 2, 2), (1, 2, 2), (2, 1, 2), (2, 2, 1), (1, 1, 2), (2, 1, 1):
        rewritten.check(**tensors(q=(k, q, 5, 3), k=(v, k, 4, 3), v=(q, v, 4, 3)))
    with pytest.raises(OpdockError):
        rewritten.session.run(None, tensors(q=(1, 4, 5, 3), k=(1, 2, 4, 3), v=(1, 2, 4, 3)))


def test_a_scale_that_is_computed_from_the_depth_moves_to_the_queries():
    proto = with_constants(f"""g ({DYNAMIC}) => (y) {{
        depth = Shape<start = 3>(q) f = Cast<to = 1>(depth) root = Sqrt(f) i = Div(one, root) scale = Sqrt(i)
        kt = {SWAP}(k) hq = Mul(q, scale) hk = Mul(kt, scale) s = MatMul(hq, hk) {UNGUARDED} y = MatMul(w, v) }}""")
    readers = {node.op_type for node in simplified_graph(proto).nodes for value in node.operands if value.name == "k"}
    assert not readers & {"Mul", "Transpose"}
    Rewritten(proto).check(**tensors(q=(2, 2, 5, 3), k=(2, 2, 4, 3), v=(2, 2, 4, 3)))


@pytest.mark.parametrize(("middle", "transposes"), [("keys, at3", 0), ("at3, keys", 2)])
def test_keys_that_are_transposed_with_their_heads_in_the_batch_are_taken_as_they_were(middle, transposes):
    text = f"""g (float[b, 2, n, 3] q, float[b, 2, m, 3] k, float[b, 2, m, 3] v) => (y) {{
        front = Shape<end = 2>(k) keys = Shape<start = 2, end = 3>(k) three = Concat<axis = 0>(rest, {middle})
        flat = Reshape(k, three) t = Transpose<perm = [0, 2, 1]>(flat) four = Concat<axis = 0>(front, at3, keys)
        kt = Reshape(t, four) s = MatMul(q, kt) {UNGUARDED} y = MatMul(w, v) }}"""
    rewritten = Rewritten(with_constants(text))
    assert (rewritten.operators.count("Attention"), rewritten.operators.count("Transpose")) == (1, transposes)
    rewritten.check(**tensors(q=(2, 2, 5, 3), k=(2, 2, 4, 3), v=(2, 2, 4, 3)))


def merged_heads(scores, opset=17):
    """As DETR's and torch.nn.MultiheadAttention's, with `bmm`."""
    merges = " ".join(f"{x}3 = Reshape({x}, three)" for x in "qkv")
    return with_constants(
        f"""g (float[b, 2, n, 3] q, float[b, 2, m, 3] k, float[b, 2, m, 3] v,
            float[b, 1, n, m] bias, float[r, n, m] each) => (y) {{
            size = Shape(q) b = Gather(size, at0) n = Gather(size, at2) key_size = Shape(k) m = Gather(key_size, at2)
            rows = Mul(b, at2) three = Concat<axis = 0>(rows, rest, at3) {merges}
            kt = Transpose<perm = [0, 2, 1]>(k3) p = MatMul(q3, kt) back = Shape(p) {scores}
            w = Softmax<axis = 2>(s) y = MatMul(w, v3) }}""",
        opset,
    )


SPLIT = "four = Concat<axis = 0>(b, at2, n, m) p4 = Reshape(p, four) s4 = Add(p4, bias) s = Reshape(s4, back)"
MERGED_FEEDS = tensors(q=(2, 2, 5, 3), k=(2, 2, 4, 3), v=(2, 2, 4, 3), bias=(2, 1, 5, 4), each=(4, 5, 4))


@on_each_provider
@pytest.mark.parametrize("scores", ["s = Mul(p, half)", "s = Add(p, each)", SPLIT], ids=["plain", "masked", "split"])
def test_heads_that_are_merged_into_the_batch_are_raised(provider, scores):
    rewritten = Rewritten(merged_heads(scores), provider)
    assert "Attention" in rewritten.operators
    assert "MatMul" not in rewritten.operators
    rewritten.check(**MERGED_FEEDS)


@pytest.mark.parametrize("sizes", ["b, at1, rest, m", "b, at2, m, n", "b, at2, rest, at1"])
def test_scores_that_are_reshaped_in_another_way_are_not_attention(sizes):
    rewritten = Rewritten(merged_heads(SPLIT.replace("b, at2, n, m", sizes)))
    assert "Attention" not in rewritten.operators


@pytest.mark.parametrize(
    ("proto", "feeds"),
    [
        (DECODER, decoder_feeds(past=3, tokens=2)),
        *((masked(FILLED[3], GUARDED, rows, opset), masked_feeds(rows)) for rows in (1, 5) for opset in (9, 18)),
        *((merged_heads(scores, 11), MERGED_FEEDS) for scores in ("s = Add(p, each)", SPLIT)),
    ],
)
def test_a_raised_attention_is_saved_as_parts_that_onnxruntime_runs(proto, feeds, tmp_path):
    assert_same(run_peer(saved(proto, tmp_path), feeds), run_peer(proto, feeds))
