from collections import namedtuple

import numpy as np
import pytest

import opdock
from opdock.errors import InvalidArgument, InvalidGraph, NotImplemented, PluginError, RuntimeException
from support import model
from support.fake_providers import install

X = np.array([3, -1, 2], np.float32)


@pytest.fixture(autouse=True)
def plugins_of_its_own(monkeypatch):
    install(monkeypatch)


def session(nodes, outputs="float[] y", opset=1):
    return opdock.InferenceSession(model(f"g (float[3] x) => ({outputs}) {{ {nodes} }}", com_acme=opset))


def run(*arguments, **keywords):
    return [each.tolist() for each in session(*arguments, **keywords).run(None, {"x": X})]


def test_a_decorated_function_runs_among_standard_operators_even_after_a_session_has_failed_for_lack_of_it():
    nodes = "a = Relu(x) b = com.acme.Scale<by = 2.0>(a) c = com.acme.Scale(b) y = Neg(c)"
    with pytest.raises(NotImplemented, match=r"com\.acme\.Scale"):
        session(nodes)

    @opdock.custom_op("com.acme.Scale")
    def scale(x, *, by=10.0):
        return x.astype(np.float64) * by

    assert run(nodes) == [[-60, 0, -40]]
    assert session(nodes).run(None, {"x": X})[0].dtype == np.float32
    assert [row.kernel for row in session(nodes).placement()][1:3] == ["scale", "scale"]
    assert scale(X, by=1).tolist() == X.tolist()


def test_inputs_may_be_optional_variadic_and_of_mixed_types():
    @opdock.custom_op("com.acme.Tally")
    def tally(x, bias=None, *rest):
        return x + (0 if bias is None else bias) + len(rest)

    assert run("y = com.acme.Tally(x)") == [[3, -1, 2]]
    assert run("n = Size(x) y = com.acme.Tally(x, n)") == [[6, 2, 5]]
    assert run("n = Size(x) y = com.acme.Tally(x, , n, x)") == [[5, 1, 4]]


def test_outputs_have_their_own_types_and_no_shape_is_assumed():
    @opdock.custom_op("com.acme.Positive", outputs=["T", "int64"])
    def positive(x):
        return x[x > 0], np.flatnonzero(x > 0)

    assert run("y, at = com.acme.Positive(x) n = Shape(y)", "float[] y, int64[] at, int64[] n") == [[3, 2], [0, 2], [2]]


@pytest.mark.parametrize("container", [list, namedtuple("Pair", "first second")._make])
def test_several_outputs_may_come_in_a_list_or_a_named_tuple(container):
    opdock.custom_op("com.acme.Both", outputs=["T", "T"])(lambda x: container([x, -x]))
    assert run("y, z = com.acme.Both(x)", "float[] y, float[] z") == [[3, -1, 2], [-3, 1, -2]]
    assert run("y = com.acme.Both(x)") == [[3, -1, 2]]


def test_a_list_of_numbers_becomes_a_tensor():
    opdock.custom_op("com.acme.Sort")(lambda x: sorted(x.tolist()))
    assert run("s = com.acme.Sort(x) y = Relu(s)") == [[0, 2, 3]]


def test_inference_lets_the_core_fold_a_shape():
    opdock.custom_op("com.acme.Sort", infer=lambda node: [node.operands[0].type])(lambda x: np.sort(x))
    assert not session("s = com.acme.Sort(x) y = Shape(s)", "int64[] y").placement()


def test_defining_again_replaces_the_operator_for_new_sessions_only():
    opdock.custom_op("com.acme.Step")(lambda x: x + 1)
    before = session("y = com.acme.Step(x)")
    opdock.custom_op("com.acme.Step")(lambda x: x + 2)
    assert run("y = com.acme.Step(x)") == [[5, 1, 4]]
    assert before.run(None, {"x": X})[0].tolist() == [4, 0, 3]


def test_the_models_opset_picks_the_version():
    opdock.custom_op("com.acme.Step")(lambda x: x + 1)
    opdock.custom_op("com.acme.Step", version=3)(lambda x: x + 3)
    assert [run("y = com.acme.Step(x)", opset=opset)[0][0] for opset in (1, 2, 3, 4)] == [4, 4, 6, 6]


def refuse(x):
    raise ValueError("it is not sorted")


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x, *, size: x, InvalidGraph, "lacks its attribute 'size'"),
        (lambda x, weights: x, InvalidGraph, "lacks its input 'weights'"),
        (lambda x: x.argsort(), RuntimeException, "returned int64 for 'y', which is float32. Name the right type"),
        (lambda x: None, RuntimeException, "returned None for 'y'"),
        (refuse, InvalidArgument, r"Node 'n' \(com.acme.Op\) failed on float32\[3\]: it is not sorted"),
    ],
)
def test_a_node_that_does_not_fit_the_function_is_an_error(function, error, message):
    opdock.custom_op("com.acme.Op")(function)
    with pytest.raises(error, match=message):
        run("[n] y = com.acme.Op(x)")


@pytest.mark.parametrize(
    ("name", "options", "function", "message"),
    [
        ("Relu", {}, refuse, "Relu is already an operator"),
        ("com.microsoft.QuickGelu", {"version": 9}, refuse, "QuickGelu is already an operator"),
        (refuse, {}, refuse, "needs the operator's name"),
        ("com.acme.", {}, refuse, "needs the operator's name"),
        ("com.acme.Op", {"version": "2"}, refuse, "must be a whole number"),
        ("com.acme.Op", {"outputs": ["float"]}, refuse, "list of type names"),
        ("com.acme.Op", {}, lambda: X, "list of type names"),
        ("com.acme.Op", {}, lambda x, **attributes: x, "must name its attributes"),
    ],
)
def test_a_bad_definition_is_refused_at_once(name, options, function, message):
    with pytest.raises(PluginError, match=message):
        opdock.custom_op(name, **options)(function)
