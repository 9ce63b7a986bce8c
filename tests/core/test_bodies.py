"""An operator that a plugin says in other operators."""

import numpy as np
import pytest

import opdock
from opdock import errors
from opdock.plugin import BodyBuilder, Schema, TensorType
from support import assert_same, model, run
from support.fake_providers import install, plugin

X = np.float32([-1, 2])


@pytest.fixture
def offer(monkeypatch):
    """Offers com.acme.Op with a body, and gives a model that uses it."""

    def offered(body, outputs="y", kind="float", **options):
        types = {"T": ["float32", "float64"]}
        schema = Schema("Op", ["X: T"], ["Y?: T", "Z?: T"], domain="com.acme", types=types, body=body, **options)
        install(monkeypatch, plugin(schemas=[schema]))
        declared = ", ".join(name for name in outputs.split(", ") if name != '""')
        return model(f"g ({kind}[2] x) => ({declared}) {{ {outputs} = com.acme.Op(x) }}", com_acme=1)

    return offered


def built(build, opsets=None):
    def body(node):
        g = BodyBuilder(node, opsets or {"": 21})
        return g.graph(*build(g, *node.inputs))

    return body


@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_a_body_gets_the_defaults_and_its_numbers_take_the_inputs_type(offer, kind, dtype):
    body = built(lambda g, x: [g.Add(x, g.node.attributes["amount"])])
    assert_same(run(offer(body, kind=kind, attributes={"amount": 3.0}), {"x": X.astype(dtype)}), [dtype([2, 5])])


def test_the_outputs_types_come_from_the_body(offer):
    proto = offer(built(lambda g, x: [g.Expand(x, g.Concat([3], g.size(x, 0), axis=0))]))
    (output,) = opdock.InferenceSession(proto).get_outputs()
    assert (output.type, output.shape) == ("tensor(float)", [3, 2])


def test_an_output_may_be_an_input_a_constant_or_another_output(offer):
    assert_same(run(offer(built(lambda g, x: [x, g.real(X * 2)]), "y, z"), {"x": X}), [X, X * 2])
    assert_same(run(offer(built(lambda g, x: [g.Neg(x)] * 2), "y, z"), {"x": X}), [-X, -X])


def test_only_the_wanted_outputs_need_a_result(offer):
    body = built(lambda g, x: [None, g.Neg(x)])
    assert_same(run(offer(body, '"", z'), {"x": X}), [-X])
    with pytest.raises(errors.InvalidGraph, match="do not provide for output 0"):
        run(offer(body, "y, z"), {"x": X})


def test_a_body_may_use_another_plugins_operator(offer):
    body = built(lambda g, x: g.several("com.microsoft.QuickGelu", 1, x, alpha=0.0), {"com.microsoft": 1})
    assert_same(run(offer(body), {"x": X}), [X / 2])


def test_nested_subgraphs_read_the_values_around_them(offer):
    def build(g, x):
        def trip(index, going, total):
            branches = {"then_branch": lambda: [g.Add(total, x)], "else_branch": lambda: [g.Mul(total, 10.0)]}
            return going, g.If(g.Less(index, 2), **{name: g.subgraph(each) for name, each in branches.items()})

        return [g.Loop(3, np.array(True), x, body=g.subgraph(trip, inputs=3))]

    proto = offer(built(build), infer=lambda node: [TensorType(X.dtype)])
    assert_same(run(proto, {"x": X}), [30 * X])


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda node: None, errors.NotImplemented, "No provider can run"),
        (lambda node: "Y = Neg(X)", errors.PluginError, "com.acme.Op is a str. Build it with a BodyBuilder"),
        (built(lambda g, x: [g.Add(x)]), errors.InvalidGraph, "lacks its input 'B'"),
        (built(lambda g, x: [g.Neg(x, axis=0)]), errors.InvalidGraph, "attribute 'axis'"),
        (built(lambda g, x: [g.Neg(x)], {"": 99}), errors.NotImplemented, "opset 99"),
        (built(lambda g, x: g.several("com.other.Op", 1, x)), errors.InvalidGraph, "no opset for the domain"),
    ],
)
def test_a_faulty_body_is_a_clear_error(offer, body, error, message):
    with pytest.raises(error, match=message):
        run(offer(body), {"x": X})
