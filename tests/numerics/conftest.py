import pytest

import opdock
from support import node_model, run


@pytest.fixture(params=["cpu-numpy", "cpu-jit", "opencl-gpu"])
def provider(request):
    if request.param not in opdock.get_available_providers():
        pytest.skip(f"{request.param} is not available")
    return request.param


@pytest.fixture
def run_node(provider):
    """The first output of one node on the provider. `constant` lists the inputs that are initializers."""

    def run_node(op_type, *inputs, **options):
        proto, feeds = node_model(op_type, inputs, **options)
        try:
            return run(proto, feeds, provider)[0]
        except opdock.errors.NotImplemented:
            if provider == "cpu-numpy":
                raise
            pytest.skip(f"{provider} leaves this node to cpu-numpy")

    return run_node
