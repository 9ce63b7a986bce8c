from types import SimpleNamespace

import numpy as np
import pytest

from opdock.diagnostics import compare
from opdock.plugin import Launch
from support import model
from support.fake_providers import Interpreter, claiming


def faulty(faults, fuses=False, fused_faults=None):
    """A provider that passes the results of some operators through functions.

    If it `fuses`, it runs a partition as one launch, and has `fused_faults` where a node's first input is internal.
    """

    class Faulty(Interpreter):
        def __init__(self, provider, graph):
            super().__init__(provider, graph)
            for node, right in self.functions.items():
                is_fused = node.inputs[0] not in [*graph.inputs, *graph.outputs]
                if fault := {**faults, **(fused_faults or {} if is_fused else {})}.get(node.op_type):
                    self.functions[node] = lambda inputs, right=right, fault=fault: [fault(right(inputs)[0])]

        def launches(self, inputs, context):
            if not fuses:
                return (yield from super().launches(inputs, context))
            launches = super().launches(inputs, context)
            try:
                while True:
                    next(launches)
            except StopIteration as finished:
                yield Launch("fused", tuple(self.graph.nodes))
                return finished.value

    class Provider(claiming(lambda node: True)):
        checks_results = False  # or a wrong shape would end the run

        def compile(self, graph):
            return Faulty(self, graph)

    return Provider


def rounded_up(result):
    return np.nextafter(result, np.float32(np.inf))


CHAIN = model(
    """g (float[8, 50] x) => (float[8, 50] y) {
        [sin] a = Sin(x)  [exp] b = Exp(a)  [cos] c = Cos(x)  [add] d = Add(b, c)
        [tanh] e = Tanh(d)  [neg] y = Neg(e) }"""
)
CANCELLING = model(
    """g (float[400] x) => (float[400] y) {
        [add] a = Add(x, large)  [sub] b = Sub(a, large)  [exp] y = Exp(b) }""",
    constants={"large": np.float32(1e4)},
)
either_way = pytest.mark.parametrize("fuses", [False, True])


@either_way
def test_rounding_within_the_tolerance_is_no_departure(fuses, offer):
    result = compare(CHAIN, providers=offer(faulty({"Exp": rounded_up}, fuses)))
    assert (result.first_departure, result.first_wrong, result.values_compared) == (None, None, 1 if fuses else 6)
    assert 0 < result.output_errors["y"] < 1e-6
    assert compare(CHAIN, providers=["fake"], tolerance=0).first_departure is not None


@either_way
@pytest.mark.parametrize(
    "fault",
    [
        lambda result: result * np.float32(1.01),
        lambda result: np.where(np.arange(50) == 7, np.float32(np.nan), result),
        lambda result: result[:1],
    ],
)
def test_the_wrong_node_is_named_and_not_those_that_inherit_from_it(fault, fuses, offer):
    result = compare(CHAIN, providers=offer(faulty({"Exp": fault, "Tanh": np.abs}, fuses)))
    found = result.first_wrong
    assert (found.cause, found.node, found.provider, found.inputs) == ("wrong", "exp", "fake", {"a": "float32[8,50]"})
    assert (found.input_error, found.error, result.first_departure) == (0, found.own_error, found)


@pytest.mark.parametrize("culprit", ["Exp", "Add", "Tanh", "Neg"])
def test_a_fault_that_shows_only_when_fused_is_narrowed_to_its_node(culprit, offer):
    found = compare(CHAIN, providers=offer(faulty({}, True, {culprit: lambda result: result + 1}))).first_wrong
    assert (found.cause, found.op_type, found.kernels) == ("wrong when fused", culprit, ("fused",))


@either_way
def test_a_node_that_amplifies_rounding_departs_but_is_not_wrong(fuses, offer):
    result = compare(CANCELLING, providers=offer(faulty({"Add": rounded_up}, fuses)))
    found = result.first_departure
    assert (found.cause, found.node, result.first_wrong) == ("rounding", "exp" if fuses else "sub", None)


def test_rounding_that_only_a_fused_kernel_has_is_not_wrong_either(offer):
    text = "g (float[400] x) => (float[400] y) { s = Sin(x)  a = Add(s, large)  y = Sub(a, large) }"
    proto = model(text, constants={"large": np.float32(1e4)})
    result = compare(proto, providers=offer(faulty({}, True, {"Add": rounded_up})))
    assert (result.first_departure.cause, result.first_wrong) == ("rounding", None)


def test_a_wrong_node_is_found_behind_amplified_rounding(offer):
    result = compare(CANCELLING, providers=offer(faulty({"Add": rounded_up, "Exp": np.sqrt})))
    assert (result.first_departure.node, result.first_wrong.node) == ("sub", "exp")


@pytest.mark.parametrize(
    ("body", "op_type", "fault"),
    [
        ("y = Floor(x)", "Floor", lambda result: np.where(result < -2, result + 1, result)),
        ("r = Round(x)  y = ArgMax(r)", "ArgMax", lambda result: result + 1),
        ("i = Cast<to = 7>(x)  y = Add(i, large)", "Add", lambda result: result + 1),
        ("m = Add(x, mask)  y = Identity(m)", "Add", lambda result: result + np.float32(0.1)),
    ],
)
def test_steps_integers_and_masks_excuse_no_fault(body, op_type, fault, offer):
    constants = {"large": np.int64(2**60), "mask": np.float32([0, np.finfo(np.float32).min] * 200)}
    proto = model(f"g (float[400] x) => (y) {{ {body} }}", constants=constants)
    found = compare(proto, providers=offer(faulty({op_type: fault}))).first_wrong
    assert found.op_type == op_type


def test_random_numbers_are_taken_from_the_provider(offer):
    proto = model("g (float[9] x) => (float[9] y) { [draw] r = RandomNormalLike(x)  [exp] y = Exp(r) }")
    result = compare(proto, providers=offer(faulty({})))
    assert (result.unchecked, result.first_departure, result.output_errors) == (("draw",), None, {"y": 0})
    assert compare(proto, providers=offer(faulty({"Exp": np.sqrt}))).first_wrong.node == "exp"


def test_a_fault_in_a_body_is_laid_at_its_control_flow(offer):
    text = """g (float[4] x, bool c) => (y, seq(float) both, x) {
        [choice] y = If<then_branch = a () => (t) { t = Exp(x) }, else_branch = b () => (e) { e = Exp(x) }>(c)
        both = SequenceConstruct(x, y) }"""
    result = compare(model(text), providers=offer(faulty({"Exp": np.sqrt})))
    assert (result.first_wrong.node, result.output_errors["x"]) == ("choice", 0)
    assert result.output_errors["both"] > 0


def test_cpu_jit_is_asked_only_for_the_ends_of_its_fused_steps():
    pytest.importorskip("llvmlite")
    text = "g (float[1, 2, 8, 8] x) => (y) { a = Conv(x, k)  b = Relu(a)  c = Conv(b, k)  d = Sin(c)  y = Mul(d, d) }"
    kernel = np.random.default_rng(0).standard_normal((2, 2, 3, 3), np.float32)
    result = compare(model(text, constants={"k": kernel}), providers=["cpu-jit"])
    assert (result.values_compared, result.first_departure, result.nodes_by_provider) == (2, None, {"cpu-jit": 5})


def test_a_feed_may_be_another_librarys_tensor():
    array = np.ones(2, np.float32)
    tensor = SimpleNamespace(__dlpack__=array.__dlpack__, shape=array.shape, dtype="its own kind of type")
    result = compare(model("g (float[2] x) => (y) { y = Neg(x) }"), {"x": tensor}, ["cpu-numpy"])
    assert result.output_errors == {"y": 0}
