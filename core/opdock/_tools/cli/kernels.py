"""`opdock kernels`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from opdock._tools.cli.arguments import Once
from opdock._tools.cli.text import show, table
from opdock.errors import InvalidArgument, NoSuchFile

if TYPE_CHECKING:
    from opdock._tools.cli.definitions import Definition, Types

FORMAT_VERSION = 1


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--provider", help="only this provider's kernels")
    parser.add_argument("--op", help="only this operator, with or without its domain")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--json", action="store_true", help="print JSON, which --check can read later")
    mode.add_argument(
        "--check", action=Once, metavar="SAVED.json", type=Path, help="name what a saved list covers and this does not"
    )


def main(arguments: Namespace) -> int:
    if arguments.check:
        return _check(_selected(_read(arguments.check), arguments), _installed())
    definitions = _selected(_installed(arguments.provider), arguments)
    if arguments.json:
        kernels = [asdict(item) for item in definitions if item.provider]
        bodies = [asdict(item) for item in definitions if not item.provider]
        print(json.dumps({"format_version": FORMAT_VERSION, "kernels": kernels, "bodies": bodies}, indent=2))
    else:
        print(table([("provider", "operator", "versions", "kernel", "fingerprint", "types"), *map(_row, definitions)]))
    return 0


def _installed(provider: str | None = None) -> list[Definition]:
    from opdock import _plugins
    from opdock._tools.cli.definitions import body_definitions, kernel_definitions

    plugins = _plugins.installed()
    names = sorted(plugins.providers)
    if provider is None:
        return [item for name in names for item in kernel_definitions(plugins, name)] + body_definitions(plugins)
    if provider not in names:
        raise InvalidArgument(f"There is no provider {provider!r}. Those installed are {', '.join(names)}.")
    return kernel_definitions(plugins, provider)


def _selected(definitions: list[Definition], arguments: Namespace) -> list[Definition]:
    selected = [
        item
        for item in definitions
        if arguments.provider in (None, item.provider) and arguments.op in (None, item.op_type, item.operator)
    ]
    if not selected and (arguments.op or arguments.check):
        raise InvalidArgument(f"The list has no kernel for {arguments.op or arguments.provider or 'any operator'}.")
    return selected


def _read(path: Path) -> list[Definition]:
    from opdock._tools.cli.definitions import Definition, losses

    try:
        saved = json.loads(path.read_bytes())
        if saved["format_version"] != FORMAT_VERSION:
            raise ValueError(f"its format is {saved['format_version']}, and this opdock reads {FORMAT_VERSION}")
        definitions = [Definition(**record) for record in saved["kernels"] + saved["bodies"]]
        for item in definitions:  # a field of the wrong type fails here, and not later
            [_described(types) for _, types in losses(item, ())]
    except OSError as error:
        raise NoSuchFile(f"Cannot read {str(path)!r}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        reason = f"{type(error).__name__}: {error}"
        raise InvalidArgument(f"{path} is not a list from `opdock kernels --json`: {reason}.") from error
    return definitions


def _check(saved: list[Definition], installed: list[Definition]) -> int:
    from opdock._tools.cli.definitions import losses

    lines = [
        f"{item.provider or 'every provider'} has lost {item.operator} at version {version} {_described(types)}"
        for item in saved
        for version, types in losses(item, installed)
    ]
    show([line.rstrip() for line in lines] or [f"All {len(saved)} saved definitions are covered."])
    return 1 if lines else 0


def _row(item: Definition) -> tuple[str, ...]:
    """The types are those of the newest version."""
    types = _described(next(reversed(list(item.types.values())), {})) + " (conditional)" * item.conditional
    return item.provider or "any", item.operator, f"{item.since}-{item.until}", item.name, item.fingerprint, types


def _described(types: Types) -> str:
    return " ".join(f"{constraint}={','.join(names)}" for constraint, names in types.items())
