"""Declaring kernels, and finding the one for a node."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np

from opdock._contract.slips import check_type_names
from opdock._interrupts import lazy_property
from opdock._ir.graph import Node
from opdock._ir.schema import Schema, typed_parameters
from opdock.errors import InvalidGraph, OpdockError, PluginError

if TYPE_CHECKING:
    from opdock._ir.catalog import Catalog

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernel:
    """A function, and the nodes that it can run. `KernelSet.kernel` describes the fields."""

    function: Callable[..., Any]
    op_type: str
    domain: str = ""
    since: int = 1
    until: int
    types: Mapping[str, Collection[str]] = field(default_factory=dict)
    where: Callable[[Node], str | None] | None = None
    host_inputs: Collection[int] = ()
    widen: bool = False
    uses_blas: bool = False
    replace: bool = False

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", self.op_type)

    def __str__(self) -> str:
        module = getattr(self.function, "__module__", "?")
        return f"{module}.{self.name} ({self.op_type} {self.since} to {self.until})"

    def bind(self, node: Node) -> Callable[..., Any]:
        """The function with the node's attributes applied. A class is constructed from them instead.

        It gets those attributes that it names as keyword-only (all, with `**`), and the node if it names `node`.
        """
        names, takes_all = _keywords(self.function)
        keywords = {name: value for name, value in node.attributes.items() if takes_all or name in names}
        if "node" in names:
            keywords["node"] = node
        if not inspect.isclass(self.function):
            return partial(self.function, **keywords)
        try:
            return cast("Callable[..., Any]", self.function(**keywords))
        except OpdockError:
            raise
        except (ValueError, LookupError, ArithmeticError) as error:
            raise InvalidGraph(f"The {node} is invalid: {error}.") from error

    def covers(self, version: int) -> bool:
        return self.since <= version <= self.until

    def allowed(self, schema: Schema, constraint: str) -> frozenset[str]:
        """The type names that the kernel takes for a constraint, at one version of the operator."""
        allowed = frozenset(schema.allowed(constraint))
        return allowed.intersection(self.types.get(constraint, allowed))


class KernelSet:
    """Collects a plugin's kernels, to return from `opdock_kernels`.

    `opsets` gives, for each domain, the newest opset that the plugin was written against. It ends every
    open range, so that a later onnx never changes what a kernel means.
    """

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self.schemas: list[Schema] = []
        """For modules to add the schemas of their operators to, and to return from `opdock_schemas`."""
        self._opsets = dict(opsets)
        self._kernels: list[Kernel] = []

    def __iter__(self) -> Iterator[Kernel]:
        return iter(self._kernels)

    def discover(self, package: str) -> Self:
        """Import every module in and below a package, and with them the kernels and schemas that they declare."""
        import pkgutil

        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)
        return self

    def kernel(
        self,
        op_type: str,
        *,
        domain: str = "",
        since: int = 1,
        until: int | None = None,
        types: Mapping[str, Collection[str]] | None = None,
        where: Callable[[Node], str | None] | None = None,
        host_inputs: Collection[int] = (),
        widen: bool = False,
        uses_blas: bool = False,
        replace: bool = False,
    ) -> Callable[[_Function], _Function]:
        """Declare the decorated function a kernel, and return it unchanged.

        Args:
            since, until: a closed range, matched against the `since_version` of the node's schema.
            types: the type names taken for a constraint. One that is left out takes all that the schema allows.
            where: a further condition. It returns None to accept the node, or why not.
            host_inputs: the inputs to receive as NumPy arrays, beyond shape arguments, which always are.
            widen: receive host tensors of float16 and narrower floats as float32.
            uses_blas: it multiplies matrices, so cpu-numpy holds BLAS to the session's thread count.
            replace: take precedence over kernels that this one overlaps, which is otherwise an error.
        """
        if until is None and domain not in self._opsets:
            raise PluginError(f"A kernel for {op_type} needs `until`, or the domain {domain!r} in its set's opsets.")

        def declare(function: _Function) -> _Function:
            self._kernels.append(
                Kernel(
                    function=function,
                    op_type=op_type,
                    domain=domain,
                    since=since,
                    until=self._opsets[domain] if until is None else until,
                    types=types or {},
                    where=where,
                    host_inputs=host_inputs,
                    widen=widen,
                    uses_blas=uses_blas,
                    replace=replace,
                )
            )
            return function

        return declare


class KernelRegistry:
    """One provider's kernels, from all plugins. The core builds it."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._kernels: dict[tuple[str, str], tuple[Kernel, ...]] = {}

    def __iter__(self) -> Iterator[Kernel]:
        return (kernel for key in sorted(self._kernels) for kernel in self._kernels[key])

    def add(self, kernels: Iterable[Kernel]) -> None:
        """Register all of the kernels, or raise PluginError and register none."""
        updated = dict(self._kernels)
        for kernel in kernels:
            key = kernel.domain, kernel.op_type
            self._check_constraints(kernel)
            for other in updated.get(key, ()):
                if kernel.replace == other.replace and self._overlap(kernel, other):
                    raise PluginError(
                        f"Kernel {kernel} overlaps {other} in versions and types. "
                        "Narrow one of them, or declare exactly one with replace=True."
                    )
            updated[key] = tuple(sorted((*updated.get(key, ()), kernel), key=lambda each: not each.replace))
        self._kernels = updated

    def resolve(self, node: Node) -> Kernel | str:
        """The kernel for a node, or the reason why there is none."""
        kernels = self._kernels.get((node.domain, node.op_type), ())
        if not kernels:
            return f"no kernel for {node.operator}"
        reasons = []
        for kernel in kernels:
            if kernel.covers(node.version):
                reason = _type_mismatch(kernel, node) or (kernel.where(node) if kernel.where else None)
                if reason is None:
                    return kernel
                reasons.append(reason)
        ranges = ", ".join(dict.fromkeys(f"{kernel.since} to {kernel.until}" for kernel in kernels))
        return "; ".join(dict.fromkeys(reasons)) or f"its kernels cover versions {ranges}"

    def schemas(self, kernel: Kernel) -> list[Schema]:
        """The versions of its operator that a kernel covers."""
        history = self._catalog.history(kernel.domain, kernel.op_type)
        return [schema for schema in history if kernel.covers(schema.since_version)]

    def _check_constraints(self, kernel: Kernel) -> None:
        known = {name for schema in self.schemas(kernel) for name in schema.types}
        for name, type_names in kernel.types.items():
            check_type_names(type_names, f"Kernel {kernel}")
            if name not in known:
                raise PluginError(
                    f"Kernel {kernel} constrains {name!r}, but the schema of {kernel.op_type} has "
                    f"{', '.join(sorted(known)) or 'no constraints'} at those versions."
                )

    def _overlap(self, one: Kernel, other: Kernel) -> bool:
        if not self._catalog.history(one.domain, one.op_type):
            return one.since <= other.until and other.since <= one.until
        return any(
            all(one.allowed(schema, name) & other.allowed(schema, name) for name in schema.types)
            for schema in self.schemas(one)
            if other.covers(schema.since_version)
        )


class DeferredRegistry(KernelRegistry):
    """It is built when it is first asked anything. A saved plan asks nothing, and so imports no kernel."""

    def __init__(self, build: Callable[[], KernelRegistry]) -> None:
        self._build = build

    @lazy_property
    def _catalog(self) -> Catalog:
        return self._build()._catalog

    @lazy_property
    def _kernels(self) -> dict[tuple[str, str], tuple[Kernel, ...]]:
        return self._build()._kernels


@cache
def _keywords(function: Callable[..., Any]) -> tuple[frozenset[str], bool]:
    """The keyword-only parameters of a kernel, and whether it takes any others."""
    if isinstance(function, np.ufunc):
        return frozenset(), False
    parameters = inspect.signature(function).parameters.values()
    names = frozenset(item.name for item in parameters if item.kind is item.KEYWORD_ONLY)
    return names, any(item.kind is item.VAR_KEYWORD for item in parameters)


def _type_mismatch(kernel: Kernel, node: Node) -> str | None:
    if node.schema is None:
        return f"{node.operator} has no schema at version {node.version}" if kernel.types or not node.domain else None
    for parameter, value in typed_parameters(node):
        name = parameter.constraint
        if value.type is None:
            if name in kernel.types:
                return f"the type of {value.name!r} is unknown"
        elif value.type.name not in node.schema.allowed(name):
            return f"the standard does not allow {value.type.name} for {parameter.name} at version {node.version}"
        elif name in kernel.types and value.type.name not in kernel.types[name]:
            return f"its kernel takes {name} in {{{', '.join(sorted(kernel.allowed(node.schema, name)))}}}"
    return None
