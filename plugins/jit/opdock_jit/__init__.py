"""cpu-jit: vector code that is generated through llvmlite, on all cores."""

from collections.abc import Iterable
from functools import cache

from opdock.plugin import Kernel, Provider, ProviderContext, ProviderSpec, ProviderUnavailable, hookimpl
from opdock_jit.options import Options

OPDOCK_API = 2


@hookimpl
def opdock_providers() -> Iterable[ProviderSpec]:
    return [ProviderSpec("cpu-jit", _create, "Generated vector code on all cores", Options)]


@hookimpl
def opdock_kernels(provider: str) -> Iterable[Kernel] | None:
    if provider != "cpu-jit" or _why_unusable():
        return None
    from opdock_jit.operators.registry import OPERATORS

    return OPERATORS.discover("opdock_jit.operators")


def _create(context: ProviderContext) -> Provider:
    if reason := _why_unusable():
        raise ProviderUnavailable(reason)
    from opdock_jit.provider import JitProvider

    return JitProvider(context)


@cache
def _why_unusable() -> str | None:
    try:
        from opdock_jit.runtime.services import was_compiled_before

        if not was_compiled_before():
            import llvmlite.binding  # noqa: F401
    except (ImportError, OSError) as error:
        return f"it needs llvmlite, which cannot be imported ({error})"
    return None
