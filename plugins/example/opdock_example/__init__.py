"""The hooks. opdock imports this module in every process, so the kernels are imported only when asked for."""

from collections.abc import Iterable

from opdock.plugin import Kernel, KernelProvider, ProviderSpec, Schema, hookimpl

OPDOCK_API = 1


@hookimpl
def opdock_providers() -> Iterable[ProviderSpec]:
    return [ProviderSpec("example", KernelProvider, "A few elementwise operators")]


@hookimpl
def opdock_kernels(provider: str) -> Iterable[Kernel] | None:
    if provider == "example":
        from opdock_example import elementwise

        return elementwise.KERNELS
    if provider == "cpu-numpy":
        from opdock_example import snake

        return snake.KERNELS
    return None


@hookimpl
def opdock_schemas() -> Iterable[Schema]:
    from opdock_example import snake

    return [snake.SCHEMA]
