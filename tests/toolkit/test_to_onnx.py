"""`toolkit.to_onnx` gives a valid model that computes what the partition does."""

import numpy as np
import onnx
import pytest

import opdock
from opdock import toolkit
from opdock.errors import InvalidArgument
from opdock.plugin import Node, Partition, TensorType, Value
from opdock.toolkit import _to_onnx
from support import assert_same, model, run
from support.engines import operators, wrapping
from support.fake_providers import claiming, install, plugin
from support.random_graphs import random_model

X = {"x": np.linspace(-3, 3, 48, dtype=np.float32).reshape(1, 2, 3, 8)}


def after_gelu(nodes, opset):
    return model(
        f"""g (float[1,2,3,8] x) => (y)
        <float r = {{1.4142135}}, float one = {{1}}, float half = {{0.5}}, float[4] scales = {{1, 1, 1.5, 2}}> {{
            a = Div(x, r)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  e = Mul(d, half)  {nodes}
        }}""",
        opset,
    )


def written(monkeypatch, proto, feeds=X, **options):
    models = []
    install(monkeypatch, plugin({"engine": wrapping(models, **options)}))
    assert_same(run(proto, feeds, "engine"), run(proto, feeds))
    (only,) = models
    return only.opset_import[0].version, operators(only).replace("Constant ", "")


def test_older_nodes_follow_a_raised_one_to_its_opset(monkeypatch):
    proto = after_gelu("u = Unsqueeze<axes = [0]>(e) s = Softmax<axis = 2>(u) y = ReduceSum<axes = [1]>(s)", 11)
    opset, found = written(monkeypatch, proto)
    assert (opset, found.split()[:2]) == (20, ["Gelu", "Unsqueeze"])


def test_a_raised_node_is_spelled_out_for_a_lower_opset(monkeypatch):
    proto = after_gelu("y = Unsqueeze<axes = [0]>(e)", 11)
    assert written(monkeypatch, proto, opset=13) == (13, "Div Erf Add Mul Mul Unsqueeze")


def test_it_is_spelled_out_too_where_a_neighbour_cannot_be_converted(monkeypatch):
    assert written(monkeypatch, after_gelu("y = Resize(e, scales)", 10)) == (10, "Div Erf Add Mul Mul Resize")


def test_control_flow_is_written_with_its_bodies(monkeypatch):
    nodes = """total = ReduceSum<keepdims = 0>(e) more = Greater(total, one) y = If(more) <
        then_branch = t () => (float[2,3,8] p) { p = Squeeze<axes = [0]>(e) },
        else_branch = f () => (float[2,3,8] q) { n = Add(x, one) q = Squeeze<axes = [0]>(n) }>"""
    assert written(monkeypatch, after_gelu(nodes, 11), takes_control_flow=True)[1].endswith("If")


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_give_their_results(monkeypatch, seed):
    proto, feeds = random_model(seed)
    install(monkeypatch, plugin({"engine": wrapping([])}))
    assert_same(run(proto, feeds, "engine"), run(proto, feeds), rtol=1e-3, atol=1e-3)


def test_large_weights_are_external_data(monkeypatch, tmp_path):
    monkeypatch.setattr(_to_onnx, "_LARGEST_INLINE", 100)
    steps = np.arange(2401).reshape(49, 49).T % 15 - 7
    weights = [steps.astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)), steps.astype(np.float32)]
    a, b = Value.constant("a", weights[0]), Value.constant("b", weights[1])
    x, c, y = (
        Value(name, TensorType(np.dtype(np.float32), shape)) for name, shape in zip("xcy", [(), *[(49, 49)] * 2])
    )
    nodes = [Node("DequantizeLinear", [a, x], [c], version=21), Node("Add", [c, b], [y], version=14)]
    partition = Partition([x], nodes, [y])
    with pytest.raises(InvalidArgument, match="Give to_onnx a path"):
        toolkit.to_onnx(partition)
    proto = toolkit.to_onnx(partition, tmp_path / "m.onnx")
    assert all(map(onnx.external_data_helper.uses_external_data, proto.graph.initializer))
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    assert_same(run(tmp_path / "m.onnx", {"x": np.array(2, np.float32)}), [3 * weights[1]])


def test_it_says_when_the_constants_are_gone(monkeypatch):
    compiled = []
    install(monkeypatch, plugin({"mine": claiming(["Mul"], compiled=compiled)}))
    opdock.InferenceSession(model("g (float[2] x) => (y) <float c = {3}> { y = Mul(x, c) }"), providers=["mine"])
    with pytest.raises(InvalidArgument, match="before `compile` returns"):
        toolkit.to_onnx(compiled[0])
