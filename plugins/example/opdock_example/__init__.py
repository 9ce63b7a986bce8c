"""The hooks. opdock imports this module in every process, so the kernels are imported only when asked for."""

from collections.abc import Iterable

from opdock.plugin import Kernel, KernelProvider, ProviderSpec, Schema, hookimpl

OPDOCK_API = 2


@hookimpl
def opdock_providers() -> Iterable[ProviderSpec]:
    return [ProviderSpec("example", KernelProvider, "A few elementwise operators")]


@hookimpl
def opdock_kernels(provider: str) -> Iterable[Kernel] | None:
    if provider == "example":
        from opdock_example.kernels import KERNELS

        return KERNELS.discover("opdock_example.kernels")
    if provider == "cpu-numpy":
        from opdock_example import snake

        return snake.KERNELS
    return None


@hookimpl
def opdock_schemas() -> Iterable[Schema]:
    from opdock_example import snake

    return [snake.SCHEMA]
