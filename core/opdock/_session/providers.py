"""From the user's priority list to providers that are ready to use."""

import contextlib
import difflib
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from opdock import _plugins
from opdock._contract.device import HOST, Device
from opdock._contract.kernel_provider import KernelProvider
from opdock._contract.kernels import DeferredRegistry
from opdock._contract.provider import Provider, ProviderContext
from opdock._interrupts import uninterrupted
from opdock._plan.plan import Providers
from opdock._session.arguments import instance, integer, items
from opdock._session.cores import usable_cores
from opdock.errors import EPFail, InvalidArgument, OpdockError, ProviderUnavailable

log = logging.getLogger("opdock")

HOST_PROVIDER = "cpu-numpy"
DEFAULT_PROVIDERS = ("cpu-jit", HOST_PROVIDER)
CPU_ALIAS = "CPUExecutionProvider"

Options = Mapping[str, Any]
_Signal = Callable[[], None]
ProviderList = Sequence[str | tuple[str, Options]]


def get_available_providers() -> list[str]:
    """The providers that work here: the default list, its alias "CPUExecutionProvider", then the others."""
    usable = [name for name, _ in _usable_providers(is_listing=True)]
    default = [name for name in DEFAULT_PROVIDERS if name in usable]
    return [*default, CPU_ALIAS, *sorted(set(usable) - set(default))]


def get_all_providers() -> list[str]:
    """The installed providers, whether or not they work here."""
    return [*_plugins.installed().providers, CPU_ALIAS]


def find_device(name: str, index: int = 0, preferred: Sequence[Provider] = ()) -> Device:
    """The device that is called `name`, or whose provider is. An `index` is that provider's option "device_id"."""
    index = integer(index, "device_id")
    if instance(name, str, "device_type").lower() in ("cpu", HOST.name):
        return HOST
    for provider in preferred:
        if name in (provider.name, provider.device.name):
            return provider.device
    options = {"device_id": index} if index else None
    if name in _plugins.installed().providers:
        return create_provider(name, options).device
    known = {"cpu": HOST}
    for each, provider in _usable_providers(options):
        if (device := provider.device) is not HOST:
            known.update({each: device, device.name: device})
    if name not in known:
        raise InvalidArgument(f"There is no device {name!r}. Use one of: {', '.join(known)}.")
    return known[name]


def _usable_providers(options: Options | None = None, is_listing: bool = False) -> Iterator[tuple[str, Provider]]:
    for name in _plugins.installed().providers:
        with contextlib.suppress(ProviderUnavailable):
            yield name, create_provider(name, options, is_listing=is_listing)


def create_provider(
    name: str,
    options: Options | None = None,
    threads: int = 0,
    save_again: _Signal = lambda: None,
    is_listing: bool = False,
) -> Provider:
    plugins = _plugins.installed()
    if name not in plugins.providers:
        raise ProviderUnavailable("opdock has no such provider")
    context = ProviderContext(
        name=name,
        options=options or {},
        threads=max(0, integer(threads, "threads")) or usable_cores(),
        kernels=DeferredRegistry(partial(plugins.kernels, name)),
        save_again=save_again,
        is_listing=is_listing,
    )
    try:
        with uninterrupted():  # it may import modules and load a driver
            return plugins.providers[name].spec.create(context)
    except OpdockError:
        raise
    except Exception as error:
        raise ProviderUnavailable(f"{type(error).__name__}: {error}") from error


def open_providers(
    providers: ProviderList | None,
    provider_options: Sequence[Options] | None,
    threads: int,
    fallback: bool,
    save_again: _Signal = lambda: None,
) -> tuple[Providers, dict[str, dict[str, Any]]]:
    """The usable providers of the list, and the options that each was given."""
    in_front = [name.strip() for name in os.environ.get("OPDOCK_PROVIDERS", "").split(",") if name.strip()]
    requests = provider_requests(providers, provider_options, in_front)
    opened = _open(requests, threads, fallback, save_again)
    if not opened:
        return open_providers(None, None, threads, fallback, save_again) if providers else _no_host()
    log.info("Providers: %s", ", ".join(opened))
    return _with_host(opened, threads, fallback), {name: dict(requests[name][0]) for name in opened}


def open_exactly(providers: ProviderList | None, threads: int) -> Providers:
    """The providers of the list and no others, whatever the environment says."""
    return _with_host(_open(provider_requests(providers, None, ()), threads, False) or _no_host(), threads, False)


def _open(
    requests: Mapping[str, tuple[Options, bool]], threads: int, fallback: bool, save_again: _Signal = lambda: None
) -> dict[str, Provider]:
    opened: dict[str, Provider] = {}
    for name, (options, asked_by_name) in requests.items():
        try:
            opened[name] = create_provider(name, options, threads, save_again)
        except ProviderUnavailable as error:
            if asked_by_name and not fallback:
                raise ProviderUnavailable(f"The provider {name} cannot be used: {error}.") from error
            log.log(logging.WARNING if asked_by_name else logging.INFO, "Skipping the provider %s: %s.", name, error)
    return opened


def _with_host(opened: Mapping[str, Provider], threads: int, fallback: bool) -> Providers:
    host = opened.get(HOST_PROVIDER) or create_provider(HOST_PROVIDER, None, threads)
    if not isinstance(host, KernelProvider):
        return _no_host()
    return Providers(list(opened.values()), host, fallback)


def _no_host() -> NoReturn:
    raise EPFail(f"{HOST_PROVIDER}, which every session needs, is missing or broken. Reinstall opdock.")


def provider_requests(
    providers: ProviderList | None, provider_options: Sequence[Options] | None, in_front: Sequence[str]
) -> dict[str, tuple[Options, bool]]:
    """Each provider's options, in priority order, and whether it was asked for by its own name."""
    listed = () if providers is None else items(providers, "providers")
    entries: list[Any] = [(entry, {}) if isinstance(entry, str) else entry for entry in listed or [CPU_ALIAS]]
    if not all(
        isinstance(entry, tuple | list)
        and len(entry) == 2
        and isinstance(entry[0], str)
        and isinstance(entry[1], Mapping)
        for entry in entries
    ):
        raise InvalidArgument("Each of providers must be a name, or a name and a dict of options.")
    if provider_options and listed:
        if len(provider_options) != len(entries) or not all(isinstance(each, Mapping) for each in provider_options):
            raise InvalidArgument("provider_options must have one dict for each of providers.")
        entries = [(name, {**own, **given}) for (name, own), given in zip(entries, provider_options)]
    requests: dict[str, tuple[Options, bool]] = {}
    for name, options in [*((name, dict(entries).get(name, {})) for name in in_front), *entries]:
        if name == CPU_ALIAS:  # its options are onnxruntime's, and mean nothing here
            for default in DEFAULT_PROVIDERS:
                requests.setdefault(default, ({}, False))
        else:
            _check_spelling(name)
            requests.setdefault(name, (options, True))
    return requests


def _check_spelling(name: str) -> None:
    plugins = _plugins.installed()
    if name in plugins.providers or name in DEFAULT_PROVIDERS or str(name).endswith("ExecutionProvider"):
        return
    known = [*plugins.providers, CPU_ALIAS]
    nearest = difflib.get_close_matches(str(name), known, 1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"The installed ones are {', '.join(known)}."
    broken = (f"The plugin {item.plugin} is broken: {item.reason}" for item in plugins.failures)
    raise InvalidArgument(f"There is no provider {name!r}. {hint}", *broken)
