"""`opdock providers`."""

import json
from argparse import ArgumentParser, Namespace

from opdock._tools.cli.text import table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON list")


def main(arguments: Namespace) -> int:
    records = _records()
    if arguments.json:
        print(json.dumps(records, indent=2))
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
    return 0


def _records() -> list[dict[str, object]]:
    """The providers, the default list first, and then each plugin that is broken."""
    from opdock import _plugins
    from opdock._session.providers import DEFAULT_PROVIDERS, create_provider
    from opdock.errors import OpdockError

    plugins, records = _plugins.installed(), []
    for name in dict.fromkeys([*DEFAULT_PROVIDERS, *sorted(plugins.providers)]):
        if offer := plugins.providers.get(name):
            try:
                device, reason = create_provider(name).device.name, None
            except OpdockError as error:
                device, reason = None, str(error)
            records.append(_record(name, offer.package, offer.spec.description, device, reason))
    return records + [_record(item.plugin, item.package, "", None, item.reason) for item in plugins.failures]


def _record(name: str, package: str, description: str, device: str | None, reason: str | None) -> dict[str, object]:
    return {
        "name": name,
        "package": package,
        "description": description,
        "device": device,
        "usable": reason is None,
        "reason": reason,
    }
