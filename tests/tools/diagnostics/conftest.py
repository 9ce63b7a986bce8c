import pytest

from support.fake_providers import CountingDevice, claiming, install, plugin


@pytest.fixture
def offer(monkeypatch):
    """Installs a provider "fake" beside cpu-numpy, and gives the list that names it."""

    def offer(provider):
        install(monkeypatch, plugin({"fake": provider}))
        return ["fake"]

    return offer


@pytest.fixture
def on_gpu(offer):
    """The list for a provider with a device of its own, which takes only MatMul and Relu."""
    return offer(claiming({"MatMul", "Relu"}, CountingDevice("gpu")))
