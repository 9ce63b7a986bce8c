"""Finding plugins, and collecting what they offer. One that is broken is reported, and the others work."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import EntryPoint
from typing import TYPE_CHECKING, Any

import pluggy

from opdock._cache.environment import code_digest, interpreter, processor
from opdock._contract import hooks
from opdock._contract.kernels import Kernel, KernelRegistry
from opdock._contract.options import checked_options, declared_options
from opdock._contract.provider import Provider, ProviderContext, ProviderSpec
from opdock._contract.slips import check_hooks, check_type_names
from opdock._entry_points import package_of, plugin_entry_points
from opdock._interrupts import lazy_property, uninterrupted
from opdock._ir.schema import Schema
from opdock.errors import PluginError

if TYPE_CHECKING:
    from opdock._ir.catalog import Catalog

log = logging.getLogger("opdock")


@dataclass(frozen=True)
class Offer:
    spec: ProviderSpec
    package: str


@dataclass(frozen=True)
class Failure:
    plugin: str
    package: str
    reason: str


@dataclass(frozen=True)
class _Definition:
    schema: Schema
    provider: str
    kernel: Kernel


class Plugins:
    """A set of plugins. Each hook is called when its answer is first needed.

    Plugins are never interrupted: a module that is imported again after Ctrl-C would declare its first kernels twice.
    """

    def __init__(self, points: Iterable[EntryPoint] = ()) -> None:
        self.failures: list[Failure] = []
        self._manager = pluggy.PluginManager("opdock")
        self._manager.add_hookspecs(hooks)
        self._packages: dict[str, str] = {}
        self._modules: dict[str, str] = {}
        self._registries: dict[str, KernelRegistry] = {}
        self._defined: dict[tuple[str, str, int], _Definition] = {}
        self._providers: dict[str, Offer] | None = None
        self._catalog: Catalog | None = None
        for point in points:
            self._modules[point.value] = point.value.partition(":")[0].strip()
            self.add(point.value, package_of(point), point.load)

    def add(self, name: str, package: str, load: Callable[[], Any]) -> None:
        """Load one plugin. Do it before anything is asked of the set."""
        self._packages[name] = package
        try:
            plugin = load()
            needed = getattr(plugin, "OPDOCK_API", None)
            if needed not in range(1, hooks.API_VERSION + 1):
                raise PluginError(f"it must set OPDOCK_API to at most {hooks.API_VERSION}, but has {needed}")
            check_hooks(self._manager, plugin)
            self._manager.register(plugin, name)
        except (Exception, SystemExit) as error:
            if self._manager.has_plugin(name):
                self._manager.unregister(name=name)
            self._report(name, error)

    def define(self, schema: Schema, provider: str, kernel: Kernel) -> None:
        """Add an operator that belongs to no package, in place of an earlier definition of the same version."""
        operator = schema.domain, schema.op_type
        with uninterrupted():
            if any((*operator, known.since_version) not in self._defined for known in self.catalog.history(*operator)):
                raise PluginError(f"{schema.op_type} is already an operator of the domain {schema.domain!r}.")
            self._catalog = None  # both are built again when they are next needed
            self._registries.pop(provider, None)
            self._defined[*operator, schema.since_version] = _Definition(_checked(schema), provider, kernel)

    @property
    def defined_domains(self) -> list[str]:
        """Those with an operator of the program's own, whose code no fingerprint covers."""
        return sorted({domain for domain, _, _ in self._defined})

    @lazy_property
    def fingerprint(self) -> str | None:
        """Of the core's and the plugins' code, and of what they run on. It is None if some code is in no file."""
        if self._packages.keys() != self._modules.keys():
            return None
        try:
            code = code_digest(["opdock", *(self._modules[name] for name, _ in self._manager.list_name_plugin())])
        except OSError:
            return None
        return code and f"{code} {sorted(self._packages.items())} {interpreter()} {processor()}"

    @property
    def providers(self) -> dict[str, Offer]:
        offers: dict[str, Offer] = {}

        def accept(specs: Iterable[ProviderSpec], package: str) -> None:
            if isinstance(specs, ProviderSpec):
                raise PluginError("opdock_providers must return a list, even of one ProviderSpec")
            for spec in specs:
                if spec.name in offers:
                    raise PluginError(f"{offers[spec.name].package} already offers a provider {spec.name!r}")
                offers[spec.name] = Offer(_checking_options(spec), package)

        with uninterrupted():
            if self._providers is None:
                self._collect("opdock_providers", accept)
                self._providers = offers
            return self._providers

    @property
    def catalog(self) -> Catalog:
        with uninterrupted():
            if self._catalog is None:
                from opdock._ir.catalog import Catalog

                catalog = Catalog()
                self._collect("opdock_schemas", lambda schemas, _: catalog.add(map(_checked, schemas)))
                catalog.add(each.schema for each in self._defined.values())
                self._catalog = catalog
            return self._catalog

    def kernels(self, provider: str) -> KernelRegistry:
        with uninterrupted():
            if provider not in self._registries:
                registry = KernelRegistry(self.catalog)
                owner = self.providers[provider].package if provider in self.providers else None
                self._collect("opdock_kernels", lambda kernels, _: registry.add(kernels), owner, provider=provider)
                registry.add(each.kernel for each in self._defined.values() if each.provider == provider)
                self._registries[provider] = registry
            return self._registries[provider]

    def _collect(
        self, hook: str, accept: Callable[[Any, str], object], first: str | None = None, **arguments: Any
    ) -> None:
        """Call each plugin on its own. In a conflict the later one loses, so the `first` package and ours lead."""

        def rank(implementation: pluggy.HookImpl) -> tuple[bool, bool, str]:
            package = self._packages[implementation.plugin_name]
            return package != first, package.partition(" ")[0] != "opdock", implementation.plugin_name

        for implementation in sorted(getattr(self._manager.hook, hook).get_hookimpls(), key=rank):
            name = implementation.plugin_name
            try:
                offered = implementation.function(*(arguments[key] for key in implementation.argnames))
                accept(offered or (), self._packages[name])
            except Exception as error:
                self._report(name, error)

    def _report(self, name: str, error: BaseException) -> None:
        reason = str(error) if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
        failure = Failure(name, self._packages[name], reason)
        if failure not in self.failures:
            self.failures.append(failure)
            log.warning("The plugin %s (%s) is broken: %s", name, self._packages[name], reason)


def _checking_options(spec: ProviderSpec) -> ProviderSpec:
    if spec.options is None:
        return spec
    declared_options(spec.options)  # a faulty declaration is the plugin's failure, and not a session's
    return replace(spec, create=partial(_create, spec.create, spec.options))


def _create(create: Callable[[ProviderContext], Provider], declaration: type, context: ProviderContext) -> Provider:
    return create(replace(context, options=checked_options(context.name, declaration, context.options)))


def _checked(schema: Schema) -> Schema:
    named = [each.constraint for each in (*schema.input_parameters, *schema.output_parameters)]
    for names in (*schema.types.values(), [name for name in named if name not in schema.types]):
        check_type_names(names, f"The schema of {schema.op_type}")
    return schema


@cache
def installed() -> Plugins:
    """The plugins of the entry-point group `opdock`."""
    with uninterrupted():
        return Plugins(plugin_entry_points())
