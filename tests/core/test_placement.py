import logging

import numpy as np
import pytest

import opdock
from opdock._contract.program import Program
from opdock.errors import EPFail, InvalidArgument, NotImplemented
from opdock.plugin import KernelProvider, KernelSet, Provider
from support import assert_same, model, run
from support.fake_providers import Box, CountingDevice, claiming, install, plugin

X = {"x": np.array([[-1, 2, 0.5], [3, -4, 1]], np.float32)}
CHAIN = "a = Relu(x) b = Exp(a) y = Neg(b)"
GELU = "a = Div(x, root2) e = Erf(a) b = Add(e, one) c = Mul(x, b) y = Mul(c, half)"
SHAPED = "a = Relu(x) s = Shape(a) t = Gather(s, swap) b = Reshape(a, t) y = Neg(b)"
CONSTANTS = {"root2": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5), "swap": [1, 0]}


def graph(body, **domains):
    return model(f"g (float[n, m] x) => (y) {{ {body} }}", constants=CONSTANTS, **domains)


@pytest.fixture
def place(monkeypatch):
    """Runs a graph on the providers in their order, checks the result, and gives the placement."""

    def place(body, fallback=True, **providers):
        install(monkeypatch, plugin(providers))
        session = opdock.InferenceSession(graph(body), providers=list(providers), fallback=fallback)
        assert_same(session.run(None, X), run(graph(body), X))
        return session.placement()

    return place


def where(rows):
    return [(row.op_type, row.provider) for row in rows]


def test_each_node_goes_to_the_first_provider_that_takes_it_and_the_refusals_are_kept(place):
    rows = place(CHAIN, q=claiming({"Exp"}), p=claiming({"Relu", "Exp"}))
    assert [(row.node, row.provider, row.reason) for row in rows] == [
        ("Relu_0", "p", "q: not mine"),
        ("Exp_1", "q", ""),
        ("Neg_2", "cpu-numpy", "q: not mine; p: not mine"),
    ]


def test_without_fallback_one_error_lists_every_node_that_is_left(place):
    with pytest.raises(NotImplemented) as caught:
        place(CHAIN, fallback=False, p=claiming({"Relu"}))
    assert str(caught.value).splitlines() == [
        "No provider can run node 'Exp_1' (Exp, version 13, T=float32).",
        "  p: not mine",
        "No provider can run node 'Neg_2' (Neg, version 13, T=float32).",
        "  p: not mine",
    ]


def test_an_unknown_operator_is_named():
    with pytest.raises(NotImplemented, match=r"'norm' \(com.acme.Norm, version 1\).\n  cpu-numpy: no kernel"):
        run(graph("[norm] y = com.acme.Norm(x)", com_acme=1), X)


def test_a_provider_that_takes_all_of_a_body_gets_it(place):
    rows = place("y = HardSwish(x)", fallback=False, p=claiming({"HardSigmoid", "Mul"}))
    assert where(rows) == [("HardSigmoid", "p"), ("Mul", "p")]


def test_a_kernel_of_the_next_provider_comes_before_a_part_of_a_body(place):
    assert where(place("y = HardSwish(x)", p=claiming({"Mul"}))) == [("HardSwish", "cpu-numpy")]


def test_a_body_is_shared_out_as_the_last_resort(place):
    rows = place("y = HardSwish(x)", fallback=False, p=claiming({"Mul"}), q=claiming({"HardSigmoid"}))
    assert where(rows) == [("HardSigmoid", "q"), ("Mul", "p")]


def test_a_body_that_loses_accuracy_is_not_preferred_to_a_kernel(place):
    rows = place("y = LogSoftmax(x)", p=claiming(lambda node: node.op_type != "LogSoftmax"))
    assert where(rows) == [("LogSoftmax", "cpu-numpy")]


def test_a_raised_node_goes_whole_to_a_provider_that_has_it(place):
    compiled = []
    assert where(place(GELU, p=claiming({"Gelu", "Mul"}, compiled=compiled))) == [("Gelu", "p")]
    assert compiled[0].nodes[0].origins == ("Div_0", "Erf_1", "Add_2", "Mul_3", "Mul_4")


def test_a_provider_with_only_parts_of_a_raised_node_gets_the_models_own_nodes(place):
    rows = place(GELU, p=claiming({"Erf"}))
    assert [row.node for row in rows] == ["Div_0", "Erf_1", "Add_2", "Mul_3", "Mul_4"]
    assert [row.node for row in rows if row.provider == "p"] == ["Erf_1"]
    place(GELU, fallback=False, p=claiming({"Div", "Erf", "Add", "Mul"}))


def test_a_raised_node_stays_whole_past_a_provider_that_has_no_part_of_it(place):
    assert where(place(GELU, p=claiming({"Relu"}))) == [("Gelu", "cpu-numpy")]


def test_neighbours_form_one_partition_unless_that_would_make_a_cycle(place):
    compiled = []
    place("a = Relu(x) b = Exp(a) c = Neg(a) y = Add(b, c)", p=claiming({"Relu", "Neg", "Add"}, compiled=compiled))
    assert [[node.op_type for node in each.nodes] for each in compiled] == [["Relu", "Neg"], ["Add"]]


@pytest.mark.parametrize(("inlines", "partitions"), [(False, 2), (True, 1)])
def test_shape_arithmetic_stays_on_the_host_and_downloads_nothing(inlines, partitions, place):
    device, compiled = CountingDevice(), []
    rows = place(SHAPED, fallback=False, p=claiming({"Relu", "Reshape", "Neg"}, device, inlines, compiled=compiled))
    assert {row.op_type for row in rows if row.provider == "cpu-numpy"} == {"Shape", "Gather"}
    assert (len(compiled), len(device.uploads), len(device.downloads)) == (partitions, 1, 1)


@pytest.mark.parametrize("trips", [2, 20])
def test_what_a_loop_captures_goes_to_the_device_once(trips, monkeypatch):
    device = CountingDevice()
    install(monkeypatch, plugin({"p": claiming({"Add"}, device)}))
    proto = model(
        """g (int64 n, float[2, 3] x, float[1] h) => (y) { y = Loop(n, , h)
            <body = b (int64 i, bool go, float[] s) => (bool go, float[] next) { next = Add(s, x) }> }"""
    )
    feeds = {**X, "n": np.array(trips), "h": np.zeros(1, np.float32)}
    assert_same(opdock.InferenceSession(proto, providers=["p"]).run(None, feeds), [X["x"] * trips])
    assert [array.shape for array in device.uploads].count((2, 3)) == 1


def test_a_provider_that_takes_control_flow_gets_the_bodies_as_partitions(monkeypatch):
    compiled = []

    class Taking(Provider):
        takes_control_flow = True

        def check(self, node):
            return None

        def compile(self, graph):
            compiled.append(graph)
            return Program([], [], [], {})

    install(monkeypatch, plugin({"p": Taking, "first": claiming({"Abs"})}))
    proto = model(
        """g (bool c, float[2] x) => (y) { a = Neg(x)
            y = If(c) <then_branch = t () => (r) { r = Abs(a) }, else_branch = e () => (r) { r = Neg(a) }> }"""
    )
    opdock.InferenceSession(proto, providers=["p"])
    (partition,) = compiled
    bodies = partition.bodies[partition.nodes[1]]
    assert {name: body.nodes[0].op_type for name, body in bodies.items()} == {
        "then_branch": "Abs",
        "else_branch": "Neg",
    }
    assert partition.nodes[1].inputs[0] in partition.host_values
    rows = opdock.InferenceSession(proto, providers=["first", "p"]).placement()
    assert {("If", "core"), ("Abs", "first")} < set(where(rows))


def test_providers_that_share_a_device_exchange_values_with_no_transfer(place):
    device = CountingDevice()
    place(CHAIN, p=claiming({"Relu", "Neg"}, device), q=claiming({"Exp"}, device))
    assert (len(device.uploads), len(device.downloads)) == (1, 1)


def test_kernels_on_a_device_get_weights_uploaded_once_and_host_inputs_as_arrays(monkeypatch):
    device, kernels = CountingDevice(), KernelSet({"": 21})
    kernels.kernel("Add")(lambda a, b: Box(device, a.array + b.array))
    kernels.kernel("Mul", host_inputs=[1])(lambda a, b: Box(device, a.array * b.view()))
    provider = type("OnDevice", (KernelProvider,), {"device": device})
    install(monkeypatch, plugin({"p": provider}, {"p": kernels}))
    proto = graph("a = Add(x, one) b = Mul(a, half) c = Add(b, one) y = Mul(c, a)")
    session = opdock.InferenceSession(proto, providers=["p"], fallback=False)
    weights = len(device.uploads)
    for _ in range(2):
        assert_same(session.run(None, X), run(proto, X))
    assert (weights, len(device.uploads), len(device.downloads)) == (1, 3, 4)


def failing(error):
    class Failing(claiming({"Relu", "Neg"})):
        def compile(self, graph):
            raise error

    return Failing


def test_a_provider_that_fails_to_compile_falls_back_with_one_warning(place, caplog):
    rows = place(CHAIN, p=failing(RuntimeError("the linker crashed")))
    assert {row.provider for row in rows} == {"cpu-numpy"}
    assert rows[0].reason == "p: failed to compile: the linker crashed"
    assert len(caplog.messages) == 1


def test_without_fallback_a_failure_to_compile_is_an_error(place):
    with pytest.raises(EPFail, match="p failed to compile: the linker crashed"):
        place("y = Relu(x)", fallback=False, p=failing(RuntimeError("the linker crashed")))
    with pytest.raises(EPFail, match="p failed to compile: the linker crashed"):
        place("y = Relu(x)", fallback=False, p=failing(RuntimeError("the linker crashed")), q=claiming({"Exp"}))


def test_a_fault_of_the_model_never_causes_a_fallback(place):
    with pytest.raises(InvalidArgument, match="bad weights"):
        place(CHAIN, p=failing(InvalidArgument("bad weights")))


def test_a_provider_whose_check_raises_is_taken_to_decline(place):
    rows = place("y = Relu(x)", p=claiming(lambda node: node.attributes["missing"]))
    assert [(row.provider, row.reason) for row in rows] == [("cpu-numpy", "p: its check failed: KeyError: 'missing'")]


def test_a_load_is_quiet_and_at_info_logs_a_few_lines_whatever_its_size(caplog):
    body = " ".join(f"a{n} = Identity(v{n}) v{n + 1} = Add(a{n}, one)" for n in range(200))
    proto = graph(f"v0 = Relu(x) {body} y = Neg(v200)")
    run(proto, X)
    assert not caplog.messages
    with caplog.at_level(logging.INFO, "opdock"):
        run(proto, X)
    assert caplog.messages == [
        "Providers: cpu-numpy",
        "Simplifying removed: 200 nodes by dropping no-ops",
        "Nodes: 202 on cpu-numpy",
        "Weights: 4 bytes on host",
    ]


@pytest.mark.parametrize(("batch", "queries"), [(1, 0), (0, 3)])
def test_the_body_of_attention_takes_empty_inputs_as_its_kernel_does(monkeypatch, batch, queries):
    install(monkeypatch, plugin({"parts": claiming(lambda node: node.op_type != "Attention")}))
    proto = model(
        """g (float[b, q, 4] x, float[b, k, 4] kv) => (y) {
            y = Attention<q_num_heads = 2, kv_num_heads = 2>(x, kv, kv)
        }""",
        opset=23,
    )
    feeds = {"x": np.ones((batch, queries, 4), np.float32), "kv": np.ones((batch, 5, 4), np.float32)}
    assert_same(run(proto, feeds, "parts"), run(proto, feeds))
