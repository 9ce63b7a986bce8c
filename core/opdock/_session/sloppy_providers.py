"""Provider lists that onnxruntime gets over by running on the CPU. Programs ship with them unnoticed."""

from collections.abc import Callable, Sequence
from typing import Any

from opdock import _plugins
from opdock._session.logs import log
from opdock._session.providers import CPU_ALIAS, Options, ProviderList, provider_requests
from opdock._session.recipe import take_providers
from opdock.errors import InvalidArgument


def mended(
    providers: Any, provider_options: Any, forgives: Callable[[set[str]], bool]
) -> tuple[ProviderList | None, Sequence[Options] | None]:
    """The list, or the default one if it is malformed and `forgives` accepts the names in it."""
    try:
        providers, provider_options = take_providers(providers, provider_options)
        provider_requests(providers, provider_options, ())
    except InvalidArgument as error:
        if not forgives(names_in(providers)):
            raise
        log.warning("Falling back to %s, as onnxruntime does. %s", CPU_ALIAS, error)
        return [CPU_ALIAS], None
    return providers, provider_options


def are_all_onnxruntimes(names: set[str]) -> bool:
    return bool(names) and all(name.lower().endswith("executionprovider") for name in names)


def are_none_of_opdocks(names: set[str]) -> bool:
    return names.isdisjoint(_plugins.installed().providers)


def names_in(providers: Any, depth: int = 3) -> set[str]:
    """Whatever the form of the list."""
    if depth and isinstance(providers, list | tuple):
        return {name for entry in providers for name in names_in(entry, depth - 1)}
    return {providers} if isinstance(providers, str) else set()
