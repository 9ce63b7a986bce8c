"""A beginner's mistake gets a message that names it."""

from types import SimpleNamespace

import numpy as np
import pytest

import opdock
from opdock.errors import RuntimeException
from opdock.plugin import KernelProvider, KernelSet, ProviderSpec, Schema, hookimpl
from support import model, python
from support.fake_providers import install, plugin

RELU = model("g (float[2] x) => (float[2] y) { y = Relu(x) }")
SPEC = ProviderSpec("mine", KernelProvider)


def with_kernel(function=abs, **declaration):
    kernels = KernelSet({"": 21})
    kernels.kernel("Relu", **declaration)(function)
    return plugin({"mine": KernelProvider}, {"mine": kernels})


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (SimpleNamespace(OPDOCK_API=2, opdock_providers=lambda: [SPEC]), "lacks the decorator @hookimpl"),
        (SimpleNamespace(OPDOCK_API=2, opdock_provider=hookimpl(lambda: [SPEC])), "Did you mean opdock_providers?"),
        (SimpleNamespace(OPDOCK_API=2, opdock_providers=hookimpl(lambda: SPEC)), "must return a list"),
        (with_kernel(types={"T": ["float"]}), "ONNX's spelling. Write 'float32'"),
        (with_kernel(types={"T": ["tensor(int8)"]}), "Write 'int8'"),
        (with_kernel(types={"T": "float32"}), "Give a list of names"),
        (with_kernel(types={"T": [np.float32]}), "by its name"),
        (plugin(schemas=[Schema("Op", ["X: double"], ["Y: int64"], domain="acme")]), "Write 'float64'"),
    ],
)
def test_a_faulty_declaration_is_named(monkeypatch, faulty, message):
    plugins = install(monkeypatch, faulty)
    plugins.kernels("mine")
    assert [message in failure.reason for failure in plugins.failures] == [True]


def test_a_kernel_that_returns_nothing_is_named(monkeypatch):
    def relu(x):
        np.maximum(x, 0)

    install(monkeypatch, with_kernel(relu))
    with pytest.raises(RuntimeException, match="its kernel relu returned nothing"):
        opdock.InferenceSession(RELU, providers=["mine"]).run(None, {"x": np.ones(2, np.float32)})


def test_the_command_shows_its_version():
    assert python("-m", "opdock", "--version").stdout == f"opdock {opdock.__version__}\n"
