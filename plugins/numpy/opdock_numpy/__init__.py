"""cpu-numpy: every operator, on NumPy. It is the last resort of every session."""

from collections.abc import Iterable

from opdock.plugin import Kernel, KernelProvider, ProviderSpec, hookimpl

OPDOCK_API = 1


@hookimpl
def opdock_providers() -> Iterable[ProviderSpec]:
    return [ProviderSpec("cpu-numpy", KernelProvider, "Every operator and type, on NumPy")]


@hookimpl
def opdock_kernels(provider: str) -> Iterable[Kernel] | None:
    if provider != "cpu-numpy":
        return None
    from opdock_numpy.registry import all_kernels

    return all_kernels()
