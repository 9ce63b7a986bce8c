"""What each kind of provider gets of a QDQ model."""

import numpy as np
import onnx
import pytest

import opdock
from support import assert_same, run, run_peer
from support.fake_providers import claiming, install, plugin
from support.quantized import bias, qdq_model, weights, whole_range

SHAPE = 2, 4, 5, 4
FEEDS = {"x": whole_range("uint8", *SHAPE)}
LAYER = qdq_model("y = Conv(a, w, b)", SHAPE, w=weights(6, 4, 3, 3, axis=0), b=bias(6))


def operators(monkeypatch, proto, *providers):
    """Those of each partition, by provider, for pairs of a `quantization` and what to claim. Results are checked."""
    options, compiled = opdock.SessionOptions(), []
    classes = {
        f"p{at}": type("Provider", (claiming(claims, compiled=compiled),), {"quantization": form})
        for at, (form, claims) in enumerate(providers)
    }
    install(monkeypatch, plugin(classes))
    session = opdock.InferenceSession(proto, providers=list(classes))
    options.graph_optimization_level = opdock.GraphOptimizationLevel.ORT_DISABLE_ALL
    plain = opdock.InferenceSession(proto, options, ["cpu-numpy"])
    assert_same(session.run(None, FEEDS), plain.run(None, FEEDS), atol=1e-4)
    return [(graph.name, " ".join(node.op_type.removesuffix("Linear") for node in graph.nodes)) for graph in compiled]


def anything(node):
    return True


def constant_weights(node):
    return node.op_type != "Conv" or node.constant(1) is not None


@pytest.mark.parametrize(
    ("form", "claims", "expected"),
    [
        ("as_written", anything, "Dequantize Dequantize Dequantize Conv"),
        ("as_written", constant_weights, "Dequantize Conv"),
        ("as_written", ["Conv"], "Conv"),
        ("floats", anything, "Dequantize Conv"),
        ("integers", anything, "ConvInteger Cast Mul Add"),
        ("integers", ["DequantizeLinear", "Conv"], "Dequantize Conv"),
    ],
)
def test_a_provider_gets_the_form_that_it_asks_for_and_accepts(monkeypatch, form, claims, expected):
    assert operators(monkeypatch, LAYER, (form, claims)) == [("p0", expected)]


def test_a_later_providers_wish_takes_no_node_from_an_earlier_one(monkeypatch):
    found = operators(monkeypatch, LAYER, ("floats", constant_weights), ("integers", anything))
    assert found == [("p0", "Dequantize Conv")]


def test_a_later_provider_gets_integers_of_what_the_earlier_one_leaves(monkeypatch):
    found = operators(monkeypatch, LAYER, ("floats", ["Relu"]), ("integers", anything))
    assert found == [("p1", "ConvInteger Cast Mul Add")]


def test_weights_are_dequantised_in_the_partition_that_reads_them(monkeypatch):
    proto = qdq_model("e = Erf(a) y = MatMul(e, w)", SHAPE, w=weights(4, 3))
    found = operators(monkeypatch, proto, ("as_written", lambda node: node.op_type != "Erf"))
    assert found == [("p0", "Dequantize"), ("p0", "Dequantize MatMul")]


def test_what_follows_from_folded_weights_is_folded_too(monkeypatch):
    nodes = "v = Transpose<perm = [1, 0, 2, 3]>(w) c = Conv(a, v) y = Mul(c, t)"
    proto = qdq_model(nodes, SHAPE, w=weights(4, 6, 1, 1))
    assert operators(monkeypatch, proto, ("as_written", ["DequantizeLinear", "Conv"])) == [("p0", "Dequantize Conv")]


def test_weights_stay_quantised_behind_what_rearranges_them(monkeypatch):
    nodes = "e = Erf(a) v = Transpose<perm = [1, 0, 2]>(w) f = Flatten(v) y = MatMul(e, f)"
    proto = qdq_model(nodes, SHAPE, w=weights(3, 4, 2))
    found = operators(monkeypatch, proto, ("as_written", lambda node: node.op_type != "Erf"))
    assert found == [("p0", "Dequantize"), ("p0", "Dequantize Transpose Flatten MatMul")]


def test_rearranged_weights_are_folded_for_an_earlier_provider_that_needs_constants(monkeypatch):
    proto = qdq_model("v = Transpose<perm = [1, 0, 2, 3]>(w) y = Conv(a, v)", SHAPE, w=weights(4, 6, 1, 1))
    first = "floats", lambda node: node.op_type == "Conv" and constant_weights(node)
    assert operators(monkeypatch, proto, first, ("as_written", anything)) == [("p1", "Dequantize"), ("p0", "Conv")]


def test_cpu_numpy_dequantises_weights_once():
    session = opdock.InferenceSession(LAYER, providers=["cpu-numpy"])
    assert [row.op_type for row in session.placement()] == ["DequantizeLinear", "Conv"]


def test_a_saved_model_keeps_its_8_bit_weights(tmp_path):
    options = opdock.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    opdock.InferenceSession(LAYER, options)
    saved = onnx.load(tmp_path / "saved.onnx")
    assert [node.op_type for node in saved.graph.node] == [node.op_type for node in LAYER.graph.node]
    assert_same(run_peer(saved, FEEDS), run(LAYER, FEEDS), atol=1e-4)


@pytest.mark.parametrize(
    ("nodes", "constants"),
    [
        ("y = Conv(a, w)", {"w": weights(4, 4, 1, 1, axis=1)}),
        ("y = MatMul(a, w)", {"w": weights(4, 4, axis=0)}),
        ("y = MatMul(a, w)", {"w": weights(4, 4, 4)}),
        ("y = MatMul(a, w)", {"w": (whole_range("int8", 4, 4), np.float32(1e-30), np.int8(0), None)}),
        ("y = MatMul(a, w)", {"w": (whole_range("int16", 4, 4), np.float32(1e-4), np.int16(0), None)}),
        ("e = Erf(a) y = MatMul(e, w)", {"w": weights(4, 4)}),
    ],
)
def test_a_product_that_integers_cannot_give_stays_in_floats(monkeypatch, nodes, constants):
    ((_, found),) = operators(monkeypatch, qdq_model(nodes, SHAPE, **constants), ("integers", anything))
    assert "Integer" not in found and found.count("Dequantize") == 1


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("m = MaxPool<kernel_shape = [2, 2]>(a) q = QuantizeLinear(m, s, z) y = Max(q, q)", "MaxPool Max"),
        ("m = Flatten(a) q = QuantizeLinear(m, s, u) y = Max(q, q)", "Flatten Dequantize Quantize Max"),
        ("l, r = Split<axis = 1, num_outputs = 2>(a) y = Add(l, r)", "Split Dequantize Dequantize Add"),
        ("e = Erf(a) c = Concat<axis = 1>(a, e) y = QuantizeLinear(c, s, z)", "Dequantize Erf Quantize Concat"),
        ("n = Neg(s) d = DequantizeLinear(x, n, z) y = MaxPool<kernel_shape = [2, 2]>(d)", "Dequantize MaxPool"),
        ('y = Resize<mode = "linear">(a, "", twice)', "Dequantize Resize"),
        ("n = Add(a, s) m = Mul(a, t) y = Concat<axis = 0>(n, m)", "Dequantize Add Dequantize Mul Concat"),
        ("i = Cast<to = 7>(x) y = Gather(w, i)", "Cast Gather Dequantize"),
    ],
)
def test_values_move_as_steps_where_that_changes_nothing(monkeypatch, nodes, expected):
    proto = qdq_model(nodes, SHAPE, twice=np.float32([1, 1, 2, 2]), w=weights(256, 3))
    assert operators(monkeypatch, proto, ("integers", anything)) == [("p0", expected)]
