"""Models that break the standard in ways that onnxruntime overlooks."""

import numpy as np
import onnx
import onnx.parser
import pytest

import opdock
from opdock.errors import InvalidGraph
from support import assert_same, model, node_model, run, run_peer

FEEDS = {"x": np.float32([[1, -2], [3, 4]])}
HEAD = "g (float[2,2] x) => (float[2,2] y)"
TWO = "c = Constant<value = float {2}>()"


def importing(imports, text):
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")


def branching(body):
    return f"""yes = Constant<value = bool {{1}}>()
        y = If(yes) <then_branch = t () => (float[2,2] r) {{ {body} }},
                     else_branch = e () => (float[2,2] s) {{ s = Neg(x) }}>"""


NOT_IMPORTED = [
    ('"ai.onnx.ml": 1', "y = Softmax<axis = 0>(x)"),  # which meant something else before opset 13
    ('"ai.onnx.ml": 1', "a = Transpose(x) b = Transpose<perm = [0, 1]>(a) y = Gelu(b)"),
    ('"": 13', "y = ai.onnx.ml.LabelEncoder<keys_floats = [1.0], values_floats = [2.0]>(x)"),
    ('"": 13', "y = com.microsoft.Gelu(x)"),
    ('"": 13', branching("r = com.microsoft.Gelu(x)")),
]


@pytest.mark.parametrize(("imports", "body"), NOT_IMPORTED)
def test_a_domain_that_is_not_imported_has_its_newest_opset(imports, body):
    proto = importing(imports, f"{HEAD} {{ {body} }}")
    assert_same(run(proto, FEEDS), run_peer(proto, FEEDS))


@pytest.mark.parametrize(("imports", "body"), NOT_IMPORTED)
def test_a_saved_model_imports_what_the_original_forgot(tmp_path, imports, body):
    proto, options = importing(imports, f"{HEAD} {{ {body} }}"), opdock.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    want = opdock.InferenceSession(proto, options, providers=["cpu-numpy"]).run(None, FEEDS)
    saved = onnx.load(tmp_path / "saved.onnx")
    assert {node.domain for node in saved.graph.node} <= {entry.domain for entry in saved.opset_import}
    assert_same(run_peer(saved, FEEDS), want)


def test_a_function_may_forget_an_import_too():
    function = '<domain: "own", opset_import: ["": 13]> f (a) => (b) { b = com.microsoft.Gelu(a) }'
    got = run(model(f"{HEAD} {{ y = own.f(x) }} {function}"), FEEDS)
    assert_same(got, run(model(f"{HEAD} {{ y = Gelu(x) }}"), FEEDS))


@pytest.mark.parametrize(
    ("graph", "opset"),
    [
        (f"{HEAD} {{ {TWO} a = Mul(x, c) {TWO} y = Add(a, c) }}", 13),
        (f"{HEAD} {{ {TWO} a = Mul(x, c) c = Constant<value = float {{3}}>() y = Add(a, c) }}", 13),
        (f"{HEAD} <float c = {{3}}> {{ {TWO} y = Add(x, c) }}", 13),
        (f"{HEAD} <float c = {{3}}, float c = {{5}}> {{ y = Add(x, c) }}", 13),
        (f"g (float[2,2] x, float c) => (float[2,2] y) {{ {TWO} y = Add(x, c) }}", 13),
        (f"{HEAD} {{ c = Constant<value_float = 3.0>() y = Add(x, c) }}", 9),
        (f"{HEAD} {{ c = Constant<value = float {{2}}, value_float = 3.0>() y = Add(x, c) }}", 13),
        (f"{HEAD} {{ c = Constant<value = float {{2}}, note = 3>() y = Add(x, c) }}", 13),
    ],
)
def test_a_constant_is_read_like_an_initializer(graph, opset):
    proto = model(graph, opset)
    assert_same(run(proto, FEEDS), run_peer(proto, FEEDS))


def test_a_constant_that_is_listed_as_an_input_can_be_overridden():
    proto = model(f"g (float[2,2] x, float c) => (float[2,2] y) {{ {TWO} y = Add(x, c) }}")
    assert_same(run(proto, {**FEEDS, "c": np.array(7, np.float32)}), [FEEDS["x"] + 7])


def test_a_constant_may_repeat_in_a_branch():
    proto = model(f"{HEAD} {{ {branching(f'{TWO} {TWO} r = Mul(x, c)')} }}")
    assert_same(run(proto, FEEDS), [FEEDS["x"] * 2])


@pytest.mark.parametrize("body", [f"c = Neg(x) {TWO}", f"{TWO} c = Neg(x)"])
def test_a_constant_and_a_result_may_not_share_a_name(body):
    with pytest.raises(InvalidGraph, match="'c' is defined twice"):
        run(model(f"{HEAD} {{ {body} y = Add(x, c) }}"), FEEDS)


def test_a_constant_needs_a_value():
    with pytest.raises(InvalidGraph, match=r"'empty' \(Constant\) must have one value"):
        run(model(f"{HEAD} {{ [empty] c = Constant<note = 1>() y = Add(x, c) }}"), FEEDS)


def test_a_node_with_no_inputs_and_no_outputs_is_dropped():
    proto = model(f"{HEAD} {{ y = Neg(x) }}")
    proto.graph.node.add(op_type="Relu")
    assert_same(run(proto, FEEDS), run_peer(proto, FEEDS))


@pytest.mark.parametrize("provider", ["cpu-numpy", "cpu-jit"])
def test_device_copies_pass_on_data_and_shapes(provider):
    proto = model(
        """g (float[N,2] x) => (float[2,N] y) {
            a = MemcpyFromHost(x) t = Transpose(a) s = Shape(t) h = MemcpyToHost(s) r = Reshape(a, h)
            y = MemcpyToHost(r)
        }""",
        11,
    )
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    assert_same(run(proto, {"x": x}, provider), [x.reshape(2, 3)])


def test_device_copies_pass_on_sequences():
    proto = model(f"{HEAD} {{ q = SequenceConstruct(x) h = MemcpyToHost(q) y = ConcatFromSequence<axis = 0>(h) }}", 11)
    assert_same(run(proto, FEEDS), [FEEDS["x"]])


@pytest.mark.parametrize(
    ("op_type", "opset"), [("LayerNormalization", 12), ("LayerNormalization", 17), ("SimplifiedLayerNormalization", 12)]
)
def test_the_layer_normalisations_ignore_unknown_attributes(op_type, opset):
    proto, feeds = node_model(op_type, [FEEDS["x"], np.float32([1, 2])], opset=opset, note="by a converter")
    assert_same(run(proto, feeds), run_peer(proto, feeds))


@pytest.mark.parametrize("node", ["Neg<note = 1>(x)", "com.microsoft.Gelu<note = 1>(x)"])
def test_other_operators_refuse_them(node):
    with pytest.raises(InvalidGraph, match="'note', which the operator does not define"):
        run(model(f"{HEAD} {{ y = {node} }}"), FEEDS)


@pytest.mark.parametrize("provider", ["cpu-numpy", "cpu-jit"])
@pytest.mark.parametrize("stash_type", [0, 7, 99])
@pytest.mark.parametrize(
    ("op_type", "opset"),
    [
        ("LayerNormalization", 12),
        ("LayerNormalization", 17),
        ("SimplifiedLayerNormalization", 12),
        ("RMSNormalization", 23),
    ],
)
def test_a_stash_type_that_is_no_float_is_ignored(op_type, opset, stash_type, provider):
    inputs = [FEEDS["x"] / 3, np.float32([1, 2])]
    got = run(*node_model(op_type, inputs, opset=opset, stash_type=stash_type), provider)
    assert_same(got, run_peer(*node_model(op_type, inputs, opset=opset)))
