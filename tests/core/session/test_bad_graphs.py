"""Models that break the rules, and runs that cannot finish."""

import numpy as np
import onnx
import pytest

from opdock import InferenceSession
from opdock.errors import Fail, InvalidArgument, InvalidGraph, NotImplemented
from support import assert_same, model, node_model, run

HEAD = "g (float[2] x) => (float[2] y)"
LEAST = np.iinfo(np.int64).min


@pytest.mark.parametrize(
    ("body", "opset", "error", "message"),
    [
        ("[tail] y = Neg(b)\n[one] a = Add(x, b)\n[two] b = Neg(a)", 21, InvalidGraph, "cycle.*'(one|two)'"),
        ("[self] y = Add(x, y)", 21, InvalidGraph, "cycle.*'self'"),
        ("[sum] y = Add(x, ghost)", 21, InvalidGraph, "'sum'.*reads 'ghost'"),
        ("z = Neg(x)", 21, InvalidGraph, "output list reads 'y'"),
        ("y = Neg(x)\ny = Abs(x)", 21, InvalidGraph, "'y' is defined twice"),
        ("[odd] y = Frobnicate(x)", 21, NotImplemented, "'odd'.*Frobnicate"),
        ("[odd] y = com.acme.Neg(x)", 21, InvalidGraph, "'odd'.*'com.acme', which the model does not import"),
        ("y = Neg(x)", 99, NotImplemented, "opset 99"),
    ],
)
def test_a_broken_graph_is_refused_at_load(session_of, body, opset, error, message):
    with pytest.raises(error, match=message):
        session_of(f"{HEAD} {{ {body} }}", opset=opset)


def test_functions_that_call_each_other_are_refused():
    functions = "".join(
        f'\n<domain: "own", opset_import: ["own": 1]> {name} (a) => (b) {{ b = own.{callee}(a) }}'
        for name, callee in (("ping", "pong"), ("pong", "ping"))
    )
    with pytest.raises(InvalidGraph, match="'ping' calls itself"):
        InferenceSession(model(f"{HEAD} {{ y = own.ping(x) }}{functions}", own=1))


@pytest.mark.parametrize(
    "fields",
    [
        {"dims": [2], "raw_data": bytes(7)},
        {"dims": [2], "raw_data": bytes(12)},
        {"dims": [2], "float_data": [1]},
        {"dims": [2]},
        {"dims": [-1], "raw_data": bytes(8)},
        {"dims": [2**40, 2**40], "raw_data": bytes(8)},
        {"dims": [2**40], "int32_data": [1], "data_type": onnx.TensorProto.INT4},
        {"dims": [2], "int32_data": [1, 2, 3], "data_type": onnx.TensorProto.INT4},
        {"dims": [2], "string_data": [b"one"], "data_type": onnx.TensorProto.STRING},
    ],
    ids=str,
)
def test_weights_whose_size_contradicts_their_shape_are_refused(fields):
    proto = model("g () => (w) {}")
    proto.graph.initializer.add(**{"name": "w", "data_type": onnx.TensorProto.FLOAT, **fields})
    with pytest.raises(InvalidGraph, match="Tensor 'w' of shape"):
        InferenceSession(proto)


ROWS = np.ones((3, 2), np.float32)


@pytest.mark.parametrize(
    ("op_type", "first", "good", "bad", "message"),
    [
        ("Gather", ROWS, np.int64([2]), np.int64([3]), r"float32\[3,2\], int64\[1\].*index"),
        ("Gather", ROWS, np.int64([-3]), np.int64([-4]), r"float32\[3,2\], int64\[1\].*index"),
        ("Gather", ROWS, np.int64([0]), np.int64([LEAST]), r"float32\[3,2\], int64\[1\].*index"),
        ("GatherElements", ROWS, np.int64([[2, 0]]), np.int64([[2**40, 0]]), r"float32\[3,2\], int64\[1,2\].*index"),
        ("GatherND", ROWS, np.int64([[2, 1]]), np.int64([[2, 2]]), r"float32\[3,2\], int64\[1,2\].*index"),
        ("Div", np.int64([6]), np.int64([2]), np.int64([0]), r"int64\[1\], int64\[1\].*by zero"),
        ("Mod", np.int32([6]), np.int32([4]), np.int32([0]), r"int32\[1\], int32\[1\].*by zero"),
        ("Div", np.int64([LEAST]), np.int64([2]), np.int64([-1]), r"int64\[1\], int64\[1\].*overflow"),
        ("Reshape", ROWS, np.int64([2, 3]), np.int64([2, 4]), r"float32\[3,2\], int64\[2\].*reshape"),
        ("MatMul", ROWS, ROWS.T, ROWS, r"float32\[3,2\], float32\[3,2\]"),
        ("Add", ROWS, ROWS, ROWS.T, r"float32\[3,2\], float32\[2,3\]"),
    ],
)
def test_a_failing_node_is_named_and_the_next_run_works(session_of, op_type, first, good, bad, message):
    proto, feeds = node_model(op_type, [first, good], name="culprit")
    for dim in proto.graph.input[1].type.tensor_type.shape.dim:
        dim.Clear()
    session = session_of(proto)
    for _ in range(3):  # a provider may run a shape differently once it has seen it
        with pytest.raises(InvalidArgument, match=rf"(?i)Node 'culprit' \({op_type}\) failed on {message}"):
            session.run(None, {"x0": first, "x1": bad})
        assert_same(session.run(None, feeds), run(proto, feeds))


def test_the_least_integer_modulo_minus_one_is_zero(session_of):
    proto, feeds = node_model("Mod", [np.int64([LEAST]), np.int64([-1])])
    assert session_of(proto).run(None, feeds) == [0]


@pytest.mark.parametrize("size", [2**25, 2**62])
@pytest.mark.parametrize("node", ["Expand(x, sizes)", "Tile(x, sizes)", "ConstantOfShape(sizes)"])
def test_an_absurd_allocation_is_named_and_the_next_run_works(session_of, node, size):
    session = session_of(f"g (float[1,1] x, int64[2] sizes) => (float[N,M] y) {{ [culprit] y = {node} }}")
    with pytest.raises((Fail, InvalidArgument), match=rf"Node 'culprit' \({node.split('(')[0]}\) failed on .*int64"):
        session.run(None, {"x": [[1]], "sizes": [size, size]})
    assert session.run(None, {"x": [[1]], "sizes": [2, 3]})[0].shape == (2, 3)


def test_an_error_in_constants_waits_for_a_run_that_reaches_it(session_of):
    session = session_of(
        """g (bool take) => (int64 y) <int64 one = {1}, int64 zero = {0}> {
            y = If(take) <then_branch = t () => (int64 a) { [culprit] a = Div(one, zero) },
                          else_branch = e () => (int64 b) { b = Neg(one) }>
        }"""
    )
    with pytest.raises(InvalidArgument, match=r"culprit' \(Div\).*by zero"):
        session.run(None, {"take": True})
    assert session.run(None, {"take": False}) == [-1]


HOSTILE = "\"); raise SystemExit #\n*/ } %0 @main {0} \\ ' \0 é"


def test_names_from_a_model_are_only_labels(session_of):
    text = "g (float[N,2] x) => (float[N,3] y) { product = MatMul(x, w)\nbent = Tanh(product)\ny = Softmax(bent) }"
    proto = model(text, constants={"w": ROWS.T})
    want, graph = run(proto, {"x": ROWS}), proto.graph
    for item in (graph, *graph.input, *graph.output, *graph.initializer, *graph.node):
        item.name += HOSTILE
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = HOSTILE
    for node in graph.node:
        node.input[:], node.output[:] = ([name + HOSTILE for name in names] for names in (node.input, node.output))
    assert_same(session_of(proto).run([f"y{HOSTILE}"], {f"x{HOSTILE}": ROWS}), want)
