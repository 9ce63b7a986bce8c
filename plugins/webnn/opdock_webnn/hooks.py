"""What opdock finds through the entry point."""

from collections.abc import Iterable

from opdock.plugin import Kernel, Provider, ProviderContext, ProviderSpec, hookimpl
from opdock_webnn.options import Options

OPDOCK_API = 2


@hookimpl
def opdock_providers() -> Iterable[ProviderSpec]:
    return [ProviderSpec("webnn", _create, "The W3C WebNN API, with a browser's limits if you like", Options)]


@hookimpl
def opdock_kernels(provider: str) -> Iterable[Kernel] | None:
    if provider != "webnn":
        return None
    from opdock_webnn.provider.kernels.registry import KERNELS

    return KERNELS.discover("opdock_webnn.provider.kernels")


def _create(context: ProviderContext) -> Provider:
    from opdock_webnn.provider.provider import WebNNProvider

    return WebNNProvider(context)
