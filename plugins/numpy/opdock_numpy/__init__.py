"""cpu-numpy: every operator, on NumPy. It is the last resort of every session."""

from collections.abc import Iterable

from opdock.plugin import Kernel, Provider, ProviderContext, ProviderSpec, hookimpl

OPDOCK_API = 2


@hookimpl
def opdock_providers() -> Iterable[ProviderSpec]:
    return [ProviderSpec("cpu-numpy", _create, "Every operator and type, on NumPy")]


@hookimpl
def opdock_kernels(provider: str) -> Iterable[Kernel] | None:
    if provider != "cpu-numpy":
        return None
    from opdock_numpy.registry import KERNELS

    return KERNELS.discover(__name__)


def _create(context: ProviderContext) -> Provider:
    from opdock_numpy.provider import NumpyProvider

    return NumpyProvider(context)
