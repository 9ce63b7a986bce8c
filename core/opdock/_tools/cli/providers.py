"""`opdock providers`."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from opdock._tools.cli.text import table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON list")


def main(arguments: Namespace) -> int:
    records = _records()
    if arguments.json:
        print(json.dumps(records, indent=2, default=str))
        return 0
    rows = [
        (
            record["name"],
            record["package"],
            record["device"] or "-",
            record["description"] if record["usable"] else f"unusable: {record['reason']}",
        )
        for record in records
    ]
    print(table([("provider", "package", "device", "notes"), *rows]))
    options = [
        (record["name"], each["name"], each["takes"], _shown(each["default"]), each["description"])
        for record in records
        for each in record["options"]
    ]
    if options:
        print(f"\n{table([('provider', 'option', 'takes', 'default', 'meaning'), *options])}")
    return 0


def _shown(default: object) -> str:
    return "-" if default in (None, "") else str(default).lower() if isinstance(default, bool) else str(default)


def _records() -> list[dict[str, Any]]:
    """The providers, the default list first, and then each plugin that is broken."""
    from opdock import _plugins
    from opdock._contract.options import public_options
    from opdock._session.providers import DEFAULT_PROVIDERS, create_provider
    from opdock.errors import OpdockError

    plugins, records = _plugins.installed(), []
    for name in dict.fromkeys([*DEFAULT_PROVIDERS, *sorted(plugins.providers)]):
        if offer := plugins.providers.get(name):
            try:
                device, reason = create_provider(name).device.name, None
            except OpdockError as error:
                device, reason = None, str(error)
            records.append(record := _record(name, offer.package, offer.spec.description, device, reason))
            record["options"] = [
                {"name": key, "takes": each.takes, "default": each.default, "description": each.description}
                for key, each in (public_options(offer.spec.options) if offer.spec.options else {}).items()
            ]
    return records + [_record(item.plugin, item.package, "", None, item.reason) for item in plugins.failures]


def _record(name: str, package: str, description: str, device: str | None, reason: str | None) -> dict[str, Any]:
    return {
        "name": name,
        "package": package,
        "description": description,
        "device": device,
        "usable": reason is None,
        "reason": reason,
        "options": [],
    }
