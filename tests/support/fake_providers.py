"""Providers for testing the core. They compute with cpu-numpy's kernels, and check that the core keeps its promises."""

from importlib.metadata import entry_points
from types import SimpleNamespace

import numpy as np

from opdock import _plugins
from opdock._plan.partitions import host_function
from opdock._session.providers import create_provider
from opdock.plugin import HOST, Device, DeviceTensor, Executable, Launch, Provider, ProviderSpec, hookimpl


def install(monkeypatch, *plugins):
    """Leave only these plugins, cpu-numpy and com.microsoft. An exception stands for one that raises it on import."""
    installed = _plugins.Plugins(
        point for point in entry_points(group="opdock") if point.name in ("numpy", "microsoft")
    )
    for index, item in enumerate(plugins):
        installed.add(f"plugin{index}", f"package{index} 1.0", lambda item=item: _imported(item))
    monkeypatch.setattr(_plugins, "installed", lambda: installed)
    monkeypatch.delenv("OPDOCK_PROVIDERS", raising=False)
    return installed


def _imported(item):
    if isinstance(item, BaseException):
        raise item
    return item


def plugin(providers=None, kernels=None, schemas=(), api=1):
    """A plugin. `providers` maps names to what creates them, and `kernels` maps providers' names to kernels."""
    specs = [ProviderSpec(name, create) for name, create in (providers or {}).items()]
    return SimpleNamespace(
        OPDOCK_API=api,
        opdock_providers=hookimpl(lambda: specs),
        opdock_kernels=hookimpl(lambda provider: (kernels or {}).get(provider)),
        opdock_schemas=hookimpl(lambda: schemas),
    )


class Box(DeviceTensor):
    def __init__(self, device, array):
        super().__init__(device, array.shape, array.dtype)
        self.array = array


class CountingDevice(Device):
    """Keeps every array that it uploads and every tensor that it downloads."""

    def __init__(self, name="counting"):
        self.name, self.uploads, self.downloads = name, [], []

    def allocate(self, shape, dtype):
        return Box(self, np.empty(shape, dtype))

    def upload(self, array):
        self.uploads.append(array)
        return Box(self, np.array(array))

    def download(self, tensor):
        assert tensor.device is self
        self.downloads.append(tensor)
        return tensor.array.copy()

    def copy(self, source, target):
        target.array[...] = source.array.reshape(target.shape)


def claiming(claims, device=HOST, inlines=False, on_host=lambda node: (), compiled=None):
    """A provider class that takes the nodes that `claims` accepts, or the operators that it lists.

    `on_host` gives further inputs to ask for on the host, and the list `compiled` receives each partition.
    """

    class Claiming(Provider):
        inlines_shape_arithmetic = inlines

        def __init__(self, context):
            super().__init__(context)
            self.device, self.host = device, create_provider("cpu-numpy")

        def check(self, node):
            return (
                self.host.check(node) if (claims(node) if callable(claims) else node.op_type in claims) else "not mine"
            )

        def host_inputs(self, node):
            return {*super().host_inputs(node), *on_host(node)}

        def compile(self, graph):
            if compiled is not None:
                compiled.append(graph)
            return Interpreter(self, graph)

    return Claiming


class Interpreter(Executable):
    def __init__(self, provider, graph):
        assert provider.inlines_shape_arithmetic or not graph.host_nodes
        self.device, self.graph = provider.device, graph
        self.constants = {value: value.const for value in graph.constants()}
        self.functions = {
            node: graph.host_nodes.get(node) or host_function(node, provider.host, provider) for node in graph.nodes
        }
        defined = {*graph.inputs, *self.constants}
        for node in graph.nodes:
            assert defined.issuperset(node.operands), f"{node} reads a value that the partition does not have yet"
            defined.update(node.results)
            if node in graph.host_nodes:
                on_host = [] if node.op_type in ("Shape", "Size") else node.operands
            else:
                assert provider.check(node) is None
                on_host = filter(None, map(node.input, provider.host_inputs(node)))
            assert all(value in graph.host_values or value in self.constants for value in on_host)

    def launches(self, inputs, context):
        arrays = {None: None, **self.constants}
        for value, given in zip(self.graph.inputs, inputs, strict=True):
            if self._is_boxed(value):
                assert given.device is self.device
            arrays[value] = given.array if self._is_boxed(value) else given
            assert isinstance(arrays[value], np.ndarray)
        for node, function in self.functions.items():
            results = function([arrays[value] for value in node.inputs])
            arrays.update((value, result) for value, result in zip(node.outputs, results) if value)
            yield Launch(node.op_type, (node,))
        return [
            Box(self.device, arrays[value]) if self._is_boxed(value) else arrays[value] for value in self.graph.outputs
        ]

    def _is_boxed(self, value):
        return self.device is not HOST and value not in self.graph.host_values
