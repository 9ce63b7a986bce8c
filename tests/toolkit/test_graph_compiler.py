"""Compiling a graph with no model, and sharing weights between the results."""

import gc
import weakref

import numpy as np
import pytest

import opdock
from opdock.errors import InvalidGraph, NotImplemented, ProviderUnavailable
from opdock.plugin import Graph, KernelProvider, KernelSet, Node, RunContext, TensorType, Value
from opdock.toolkit import GraphCompiler, WeightCache
from support import assert_same
from support.fake_providers import CountingDevice, claiming, install, plugin

OPSETS = {"": 21}
FLOAT = np.dtype("float32")


def product(weights, rows, then="Relu"):
    x, middle, y = Value("x", TensorType(FLOAT, (rows, len(weights)))), Value("middle"), Value("y")
    return Graph([x], [Node("MatMul", [x, Value.constant("w", weights)], [middle]), Node(then, [middle], [y])], [y])


def numbers(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def test_a_graph_of_bare_nodes_runs_and_is_not_used_up():
    weights, x = numbers(3, 4), numbers(2, 3)
    graph = product(weights, 2, "Softmax")
    for _ in range(2):
        (y,) = GraphCompiler(["cpu-numpy"]).compile(graph, OPSETS).run([x], RunContext())
        assert_same(y, np.exp(x @ weights) / np.exp(x @ weights).sum(-1, keepdims=True))
    assert graph.nodes[1].attributes == {}


def test_subgraphs_are_copied_too():
    def branch(op_type):
        captured, result = Value("captured"), Value("result")
        return Graph([captured], [Node(op_type, [captured], [result])], [result])

    flag, x, y = Value("flag", TensorType(np.dtype(bool), ())), Value("x", TensorType(FLOAT, (2,))), Value("y")
    branches = {"then_branch": branch("Neg"), "else_branch": branch("Abs")}
    graph = Graph([flag, x], [Node("If", [flag], [y], branches, captures=[x])], [y])
    executable = GraphCompiler(["cpu-numpy"]).compile(graph, OPSETS)
    assert executable.run([np.array(True), np.float32([1, -2])], RunContext())[0].tolist() == [-1, 2]
    assert branches["then_branch"].nodes[0].schema is None


@pytest.mark.parametrize(
    ("node", "opsets", "message"),
    [
        (lambda x, y: Node("Relu", [Value("stray")], [y]), OPSETS, "'stray' is no input"),
        (lambda x, y: Node("Add", [x], [y]), OPSETS, "lacks its input"),
        (lambda x, y: Node("Relu", [x], [y]), {}, "no opset is given"),
        (lambda x, y: Node("Relu", [x], [y]), {"": 999}, "newer than"),
    ],
)
def test_a_faulty_graph_is_refused(node, opsets, message):
    x, y = Value("x", TensorType(FLOAT, (2,))), Value("y")
    with pytest.raises(InvalidGraph, match=message):
        GraphCompiler(["cpu-numpy"]).compile(Graph([x], [node(x, y)], [y]), opsets)


def test_the_provider_list_is_exact(monkeypatch):
    def unusable(context):
        raise ProviderUnavailable("no card")

    compiled = []
    install(monkeypatch, plugin({"eager": claiming({"MatMul"}, compiled=compiled), "unusable": unusable}))
    monkeypatch.setenv("OPDOCK_PROVIDERS", "eager")
    GraphCompiler().compile(product(numbers(3, 4), 2), OPSETS)
    assert not compiled
    with pytest.raises(ProviderUnavailable, match="no card"):
        GraphCompiler(["unusable", "cpu-numpy"])
    with pytest.raises(NotImplemented, match="Relu"):
        GraphCompiler(["eager"], fallback=False).compile(product(numbers(3, 4), 2), OPSETS)


@pytest.mark.parametrize(("claims", "downloads"), [({"MatMul", "Relu"}, 0), ({"MatMul"}, 1)])
def test_inputs_and_outputs_are_on_the_first_providers_device(monkeypatch, claims, downloads):
    device, weights, x = CountingDevice(), numbers(3, 4), numbers(2, 3)
    install(monkeypatch, plugin({"card": claiming(claims, device)}))
    compiler = GraphCompiler(["card"])
    (y,) = compiler.compile(product(weights, 2), OPSETS).run([compiler.device.upload(x)], RunContext())
    assert (y.device, len(device.downloads)) == (device, downloads)
    assert_same(y.array, np.maximum(x @ weights, 0))


def test_a_kernel_provider_uploads_shared_weights_once(monkeypatch):
    class Card(KernelProvider):
        device = CountingDevice()

    kernels = KernelSet(OPSETS)
    kernels.kernel("MatMul")(lambda a, b: Card.device.allocate((), FLOAT))
    install(monkeypatch, plugin({"card": Card}, {"card": kernels}))
    compiler, weights = GraphCompiler(["card"]), numbers(3, 4)
    kept = [compiler.compile(product(weights, rows), OPSETS) for rows in (1, 2)]
    assert len(Card.device.uploads) == 1
    kept.append(compiler.compile(product(weights.copy(), 1), OPSETS))
    assert len(Card.device.uploads) == 2


@pytest.mark.skipif("cpu-jit" not in opdock.get_available_providers(), reason="needs llvmlite")
def test_cpu_jit_packs_shared_weights_once():
    compiler, weights = GraphCompiler(["cpu-jit"]), numbers(64, 64)
    cases = [(weights, 2), (weights, 5), (weights.T, 5)]
    executables = [compiler.compile(product(*case), OPSETS) for case in cases]
    # A plan of one partition runs through that partition's executable.
    assert [bool(each.run.__self__.weight_bytes) for each in executables] == [True, False, True]
    for executable, (matrix, rows) in zip(executables, cases):
        x = numbers(rows, 64)
        assert_same(executable.run([x], RunContext())[0], np.maximum(x @ matrix, 0))


def test_the_cache_tells_views_and_recipes_apart():
    cache, array = WeightCache(), numbers(4, 4)
    first = cache.get([array], "one", array.copy)
    assert cache.get([array.view()], "one", array.copy) is first
    others = [array.T], [array[1:]], [array.view(np.int32)], [array.copy()], [array, None]
    assert all(cache.get(arrays, "one", array.copy) is not first for arrays in others)
    assert cache.get([array], "two", array.copy) is not first


def test_the_cache_takes_no_new_array_for_a_dead_one_at_its_address():
    cache, memory = WeightCache(), bytearray(16)
    first = cache.get([np.frombuffer(memory)], None, lambda: numbers(1))
    assert cache.get([np.frombuffer(memory)], None, lambda: numbers(1)) is not first


def test_the_cache_keeps_nothing_alive():
    cache, array = WeightCache(), numbers(4, 4)
    packed = cache.get([array], None, array.copy)
    source, form = weakref.ref(array), weakref.ref(packed)
    del array
    gc.collect()
    assert source() is None
    del packed
    assert form() is None
