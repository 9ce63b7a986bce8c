"""A provider judges its nodes together, with `check_partition`."""

import numpy as np
import pytest

import opdock
from opdock.errors import NotImplemented
from support import assert_same, model, run
from support.fake_providers import claiming, install, plugin
from support.quantized import qdq_model, weights, whole_range

CHAIN = model("g (float[2] x) => (y) { a = Neg(x) b = Exp(a) c = Abs(b) d = Neg(c) y = Relu(d) }")
X = {"x": np.array([1, -2], np.float32)}


def judging(judge, claims=lambda node: node.op_type != "Exp", **members):
    return type("Judge", (claiming(claims),), {"check_partition": lambda self, graph: judge(graph), **members})


def too_small(graph):
    return "too small" if len(graph.nodes) < 2 else None


def placement(monkeypatch, *providers, proto=CHAIN, feeds=X, **options):
    names = {f"p{at}": each for at, each in enumerate(providers)}
    install(monkeypatch, plugin(names))
    session = opdock.InferenceSession(proto, providers=list(names), **options)
    assert_same(session.run(None, feeds), run(proto, feeds))
    return [(row.op_type, row.provider, row.reason) for row in session.placement()]


def test_a_small_partition_goes_to_the_next_provider_with_the_reason(monkeypatch):
    rows = placement(monkeypatch, judging(too_small))
    assert rows[0] == ("Neg", "cpu-numpy", "p0: too small")
    assert [row[1] for row in rows[2:]] == ["p0"] * 3


def test_what_is_left_is_judged_again(monkeypatch):
    def judge(graph):
        return too_small(graph) or {node: "not after Abs" for node in graph.nodes if node.name == "Neg_3"}

    assert {row[1] for row in placement(monkeypatch, judging(judge))} == {"cpu-numpy"}


def test_a_later_provider_is_asked_about_all_that_it_ends_up_with(monkeypatch):
    rows = placement(monkeypatch, judging(too_small), judging(too_small, lambda node: True))
    assert [row[1] for row in rows] == ["p1", "p1", "p0", "p0", "p0"]


def test_without_fallback_the_reason_is_in_the_error(monkeypatch):
    with pytest.raises(NotImplemented, match="p0: never"):
        placement(monkeypatch, judging(lambda graph: "never", lambda node: True), fallback=False)


def test_a_failure_to_judge_declines(monkeypatch):
    assert "ZeroDivisionError" in placement(monkeypatch, judging(lambda graph: 1 / 0))[0][2]


def test_a_conv_is_taken_only_between_dequantize_and_quantize(monkeypatch):
    def judge(graph):
        readers = graph.consumers()
        convolutions = [node for node in graph.nodes if node.op_type == "Conv"]
        return {
            node: "its result is not quantised"
            for node in convolutions
            if [each.op_type for each in readers[node.outputs[0]]] != ["QuantizeLinear"]
        }

    nodes = "c = Conv(a, w) q = QuantizeLinear(c, t) d = DequantizeLinear(q, t) y = Conv(d, v)"
    proto = qdq_model(nodes, (1, 4, 3, 3), w=weights(4, 4, 1, 1), v=weights(2, 4, 1, 1))
    rows = placement(monkeypatch, judging(judge), proto=proto, feeds={"x": whole_range("uint8", 1, 4, 3, 3)})
    assert [row[1:] for row in rows if row[0] == "Conv"] == [
        ("p0", ""),
        ("cpu-numpy", "p0: its result is not quantised"),
    ]
    assert [row[0] for row in rows].count("DequantizeLinear") == 3  # the declined one's weights are folded


def test_declined_control_flow_is_run_by_the_core(monkeypatch):
    proto = model("""g (float[2] x, bool c) => (y) { y = If(c) <
        then_branch = t () => (float[2] p) { p = Neg(x) }, else_branch = f () => (float[2] q) { q = Abs(x) }> }""")
    provider = judging(
        lambda graph: "not whole" if graph.bodies else None, takes_control_flow=True, check=lambda *_: None
    )
    rows = placement(monkeypatch, provider, proto=proto, feeds={**X, "c": np.array(True)})
    assert rows[0] == ("If", "core", "p0: not whole")
    assert [row[1] for row in rows[1:]] == ["p0", "p0"]
