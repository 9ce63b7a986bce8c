"""Contexts, builders, tensors and graphs: their order of work, and the standard's errors."""

import numpy as np
import pytest

from graphs import dispatched, numbers
from opdock.plugin import ProviderUnavailable
from opdock_webnn import (
    InvalidStateError,
    MLGraphBuilder,
    NotSupportedError,
    OperationError,
    UnknownError,
    create_context,
)
from support.fake_providers import CountingDevice, claiming, install, plugin

ONES = np.ones(2, np.float32)


class Scene:
    """A context with a graph for y = x + x, tensors for it, and a fresh builder that has an input."""

    def __init__(self, providers=("cpu-numpy",)):
        self.context = create_context(providers)
        self.spent = MLGraphBuilder(self.context)
        x = self.spent.input("x", "float32", [2])
        self.graph = self.spent.build({"y": self.spent.add(x, x)})
        self.a, self.b = self.tensor(), self.tensor()
        self.builder = MLGraphBuilder(self.context)
        self.x = self.builder.input("x", "float32", [2])
        self.y = self.builder.relu(self.x)
        self.weights = self.context.create_constant_tensor(ONES)

    def tensor(self, data_type="float32", shape=(2,), readable=True, writable=True):
        return self.context.create_tensor(data_type, shape, readable=readable, writable=writable)

    def dispatch(self, x=None, y=None):
        self.context.dispatch(self.graph, {"x": x or self.a}, {"y": y or self.b})

    def lost(self):
        self.context.destroy()
        return self


def destroyed(item):
    item.destroy()
    return item


def build_on_destroyed_weights(s):
    y = s.builder.add(s.x, s.builder.constant(s.weights))
    s.weights.destroy()
    s.builder.build({"y": y})


ERRORS = [
    (NotSupportedError, "no provider 'nothing'", lambda s: create_context(["nothing"])),
    (NotSupportedError, "own back end", lambda s: create_context(["webnn"])),
    (NotSupportedError, "own back end", lambda s: create_context([("webnn", {})])),
    (TypeError, "power_preference", lambda s: create_context(power_preference="turbo")),
    (TypeError, "opSupportLimits", lambda s: create_context(limits={"conv2d": 1})),
    (InvalidStateError, "lost", lambda s: MLGraphBuilder(s.lost().context)),
    (InvalidStateError, "has built", lambda s: s.spent.input("", "float32", [0])),
    (InvalidStateError, "has built", lambda s: s.spent.constant(ONES)),
    (InvalidStateError, "has built", lambda s: s.spent.constant(s.weights)),
    (InvalidStateError, "has built", lambda s: s.spent.relu(s.x)),
    (InvalidStateError, "has built", lambda s: s.spent.build({})),
    (InvalidStateError, "lost", lambda s: s.lost().builder.input("z", "float32", [1])),
    (InvalidStateError, "lost", lambda s: s.lost().builder.constant(ONES)),
    (InvalidStateError, "lost", lambda s: s.lost().builder.relu(s.x)),
    (InvalidStateError, "lost", lambda s: s.lost().builder.build({"y": s.y})),
    (TypeError, "not empty", lambda s: s.builder.input("", "float32", [1])),
    (TypeError, "already an input", lambda s: s.builder.input("x", "float32", [1])),
    (TypeError, "from 1 to", lambda s: s.builder.input("z", "float32", [2, 0])),
    (TypeError, "from 1 to", lambda s: s.builder.input("z", "float32", [2**16, 2**15])),
    (TypeError, "-1", lambda s: s.builder.input("z", "float32", [-1])),
    (TypeError, "float64", lambda s: s.builder.input("z", "float64", [1])),
    (TypeError, "bool", lambda s: s.builder.constant(np.ones(2, bool))),
    (TypeError, "from 1 to", lambda s: s.builder.constant(ONES[:0])),
    (TypeError, "does not fit", lambda s: s.builder.constant("float32", [3], ONES)),
    (TypeError, "does not fit", lambda s: s.builder.constant("int32", [2], ONES)),
    (TypeError, "this context's", lambda s: s.spent.constant(Scene().weights)),
    (TypeError, "destroyed", lambda s: s.spent.constant(destroyed(s.weights))),
    (TypeError, "not constant", lambda s: s.spent.constant(s.a)),
    (TypeError, "another builder's", lambda s: s.builder.add(s.x, Scene().x)),
    (TypeError, "another builder's", lambda s: s.builder.concat([s.x, Scene().x], 0)),
    (TypeError, "at least one", lambda s: s.builder.build({})),
    (TypeError, "not empty", lambda s: s.builder.build({"": s.y})),
    (TypeError, "another builder's", lambda s: s.builder.build({"y": Scene().y})),
    (TypeError, "identity", lambda s: s.builder.build({"y": s.x})),
    (TypeError, "identity", lambda s: s.builder.build({"y": s.builder.constant(ONES)})),
    (TypeError, "destroyed", build_on_destroyed_weights),
    (InvalidStateError, "lost", lambda s: s.lost().tensor()),
    (TypeError, "from 1 to", lambda s: s.tensor(shape=[0])),
    (InvalidStateError, "lost", lambda s: s.lost().context.create_constant_tensor(ONES[:0])),
    (TypeError, "from 1 to", lambda s: s.context.create_constant_tensor("float32", [0], b"")),
    (TypeError, "does not fit", lambda s: s.context.create_constant_tensor("float32", [2], b"short")),
    (TypeError, "this context's", lambda s: s.context.write_tensor(Scene().a, ONES)),
    (TypeError, "destroyed", lambda s: s.context.write_tensor(destroyed(s.a), ONES)),
    (TypeError, "not writable", lambda s: s.context.write_tensor(s.tensor(writable=False), ONES)),
    (TypeError, "not writable", lambda s: s.context.write_tensor(s.weights, ONES)),
    (TypeError, "does not fit", lambda s: s.context.write_tensor(s.a, ONES[:1])),
    (TypeError, "does not fit", lambda s: s.context.write_tensor(s.a, ONES.astype(np.int32))),
    (TypeError, "array or bytes", lambda s: s.context.write_tensor(s.a, [1, 2])),
    (TypeError, "this context's", lambda s: s.context.read_tensor(Scene().a)),
    (TypeError, "destroyed", lambda s: s.lost().context.read_tensor(s.a)),
    (TypeError, "not readable", lambda s: s.context.read_tensor(s.tensor(readable=False))),
    (TypeError, "not readable", lambda s: s.context.read_tensor(s.weights)),
    (TypeError, "does not fit", lambda s: s.context.read_tensor(s.a, bytearray(7))),
    (TypeError, "writable", lambda s: s.context.read_tensor(s.a, bytes(8))),
    (TypeError, "contiguous", lambda s: s.context.read_tensor(s.a, np.zeros(16, np.uint8)[::2])),
    (TypeError, "this context's", lambda s: s.context.dispatch(destroyed(Scene().graph), {}, {})),
    (InvalidStateError, "destroyed", lambda s: s.context.dispatch(destroyed(s.graph), {}, {})),
    (InvalidStateError, "destroyed", lambda s: s.lost().dispatch()),
    (TypeError, "only once", lambda s: s.dispatch(y=s.a)),
    (TypeError, "this context's", lambda s: s.dispatch(x=Scene().a)),
    (TypeError, "destroyed", lambda s: s.dispatch(y=destroyed(s.b))),
    (TypeError, "constant tensor", lambda s: s.dispatch(x=s.weights)),
    (TypeError, "exactly the names", lambda s: s.context.dispatch(s.graph, {}, {"y": s.b})),
    (TypeError, "exactly the names", lambda s: s.context.dispatch(s.graph, {"x": s.a}, {"y": s.b, "z": s.tensor()})),
    (TypeError, "the graph needs", lambda s: s.dispatch(x=s.tensor("int32"))),
    (TypeError, "the graph needs", lambda s: s.dispatch(y=s.tensor(shape=[1, 2]))),
]


@pytest.mark.parametrize(("error", "message", "call"), ERRORS)
def test_each_misuse_raises_the_standards_error(error, message, call):
    with pytest.raises(error, match=message):
        call(Scene())


def test_faults_of_the_back_end_have_the_standards_names(monkeypatch):
    def fail(*arguments):
        raise MemoryError("full")

    def absent(context):
        raise ProviderUnavailable("no card")

    device = CountingDevice()
    install(monkeypatch, plugin({"card": claiming({"Add"}, device), "absent": absent}))
    with pytest.raises(NotSupportedError, match="no card"):
        create_context(["absent"])
    scene = Scene(["card"])
    device.upload = device.download = fail
    with pytest.raises(UnknownError, match="allocate"):
        scene.tensor()
    with pytest.raises(UnknownError, match="read"):
        scene.context.read_tensor(scene.a)
    monkeypatch.setattr("opdock.plugin.KernelProvider.compile", fail)
    with pytest.raises(OperationError, match="full"):
        scene.builder.build({"y": scene.y})


def test_a_refused_build_leaves_the_builder_usable():
    s = Scene()
    with pytest.raises(TypeError):
        s.builder.build({"y": s.x})
    assert dispatched(s.builder, s.context, {"y": s.y}, {"x": -ONES})["y"].tolist() == [0, 0]


def test_work_takes_effect_in_call_order_and_data_is_copied():
    s, data = Scene(), ONES.copy()
    zeros = s.context.read_tensor(s.b)
    s.context.write_tensor(s.a, data)
    data[:] = 9
    s.dispatch(s.a, s.b)
    s.dispatch(s.b, s.a)
    s.context.write_tensor(s.b, np.float32([5, 6]).tobytes())
    into = np.zeros(2, np.float32)
    assert s.context.read_tensor(s.a, into) is None
    assert (zeros.tolist(), into.tolist(), s.context.read_tensor(s.b).tolist()) == ([0, 0], [4, 4], [5, 6])


def test_an_output_is_no_view_of_an_input():
    s = Scene()
    graph = s.builder.build({"y": s.builder.identity(s.x)})
    s.context.dispatch(graph, {"x": s.a}, {"y": s.b})
    s.context.write_tensor(s.a, ONES)
    assert s.context.read_tensor(s.b).tolist() == [0, 0]


def test_constants_are_copied_and_their_tensor_may_go_after_the_build():
    s, data = Scene(), ONES.copy()
    tensor, constant = s.context.create_constant_tensor(data), s.builder.constant(data)
    data[:] = 9
    graph = s.builder.build({"y": s.builder.add(s.builder.constant(tensor), constant)})
    tensor.destroy()
    s.context.dispatch(graph, {}, {"y": s.b})  # the unused input is not the graph's
    assert (tensor.constant, s.context.read_tensor(s.b).tolist()) == (True, [2, 2])


def test_destroying_may_be_repeated_and_resolves_lost():
    s = Scene()
    assert not s.context.lost.done()
    for item in (s.a, s.graph, s.context) * 2:
        item.destroy()
    assert "destroyed" in s.context.lost.result(0)["message"]


def test_tensors_stay_on_the_back_ends_device(monkeypatch):
    device = CountingDevice()
    install(monkeypatch, plugin({"card": claiming({"Add"}, device)}))
    s, data = Scene(["card"]), numbers(2)
    s.context.write_tensor(s.a, data)
    device.uploads.clear()
    s.dispatch(s.a, s.b)
    s.dispatch(s.b, s.a)
    assert (device.uploads, device.downloads) == ([], [])
    assert s.context.read_tensor(s.a).tolist() == (4 * data).tolist()


def test_the_environment_does_not_make_webnn_its_own_back_end(monkeypatch):
    monkeypatch.setenv("OPDOCK_PROVIDERS", "webnn")
    s = Scene(None)
    s.context.write_tensor(s.a, ONES)
    s.dispatch()
    assert s.context.read_tensor(s.b).tolist() == [2, 2]
