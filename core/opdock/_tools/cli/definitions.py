"""What the installed kernels cover, as plain data that can be saved and compared."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opdock._contract.kernels import Kernel
from opdock._ir.graph import operator_name
from opdock._ir.schema import Schema
from opdock._plugins import Plugins

Types = Mapping[str, Sequence[str]]
"""Type names for each constraint. It stands for every combination of them."""


@dataclass(frozen=True, kw_only=True)
class Definition:
    provider: str | None
    """None for the body of a plugin's schema, which any provider may run."""
    domain: str
    op_type: str
    name: str
    since: int
    until: int
    types: Mapping[str, Types]
    """For each version of the operator in the range. Empty if the operator has no schema."""
    conditional: bool
    """Whether it may also decline a node for its attributes or shapes."""
    fingerprint: str

    @property
    def operator(self) -> str:
        return operator_name(self.domain, self.op_type)


def kernel_definitions(plugins: Plugins, provider: str) -> list[Definition]:
    registry = plugins.kernels(provider)
    return [_from_kernel(provider, kernel, registry.schemas(kernel)) for kernel in registry]


def body_definitions(plugins: Plugins) -> list[Definition]:
    return [
        Definition(
            provider=None,
            domain=schema.domain,
            op_type=schema.op_type,
            name="body",
            since=schema.since_version,
            until=schema.since_version,
            types={str(schema.since_version): _sorted(schema.types)},
            conditional=False,
            fingerprint=_fingerprint(None, schema.domain, schema.op_type, schema.since_version, _sorted(schema.types)),
        )
        for schema in plugins.catalog
        if schema.body is not None
    ]


def losses(saved: Definition, installed: Sequence[Definition]) -> Iterator[tuple[int, Types]]:
    """The versions and types of `saved` that no installed definition takes, however they are now divided."""
    heirs = [
        other
        for other in installed
        if (other.provider, other.operator) == (saved.provider, saved.operator)
        and (saved.conditional or not other.conditional)
    ]
    for version, types in saved.types.items():
        offered = [heir.types[version] for heir in heirs if version in heir.types]
        yield from ((int(version), rest) for rest in uncovered(types, offered))
    if not saved.types:  # a gap in a range starts at its beginning, or just after the end of another
        for start in sorted({saved.since, *(heir.until + 1 for heir in heirs)}):
            if saved.since <= start <= saved.until and not any(heir.since <= start <= heir.until for heir in heirs):
                yield start, {}


def uncovered(wanted: Types, offered: Sequence[Types]) -> Iterator[Types]:
    """The combinations of types that are wanted, and in none of those offered."""
    if not all(wanted.values()):
        return
    if not offered:
        yield wanted
        return
    shared = dict(wanted)
    for constraint, names in wanted.items():
        taken = offered[0].get(constraint, names)
        yield from uncovered({**shared, constraint: [name for name in names if name not in taken]}, offered[1:])
        shared[constraint] = [name for name in names if name in taken]


def _from_kernel(provider: str, kernel: Kernel, schemas: Sequence[Schema]) -> Definition:
    declared = provider, kernel.domain, kernel.op_type, kernel.since, _sorted(kernel.types), kernel.replace
    return Definition(
        provider=provider,
        domain=kernel.domain,
        op_type=kernel.op_type,
        name=kernel.name,
        since=schemas[0].since_version if schemas else kernel.since,
        until=kernel.until,
        types={
            str(schema.since_version): _sorted({name: kernel.allowed(schema, name) for name in schema.types})
            for schema in schemas
        },
        conditional=kernel.where is not None,
        # Only what was declared counts, so that neither the range's end nor a later onnx's new types move it.
        fingerprint=_fingerprint(*declared),
    )


def _sorted(types: Mapping[str, Collection[str]]) -> Types:
    return {constraint: sorted(set(names)) for constraint, names in types.items()}


def _fingerprint(*identity: object) -> str:
    return hashlib.blake2b(json.dumps(identity, sort_keys=True).encode(), digest_size=8).hexdigest()
