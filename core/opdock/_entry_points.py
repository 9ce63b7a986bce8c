"""Finding the entry points of the group `opdock`, whatever state other packages' metadata is in.

`importlib.metadata.entry_points` parses that of every package, and fails whole at the first that is damaged.
"""

import contextlib
import logging
import re
import sys
from collections.abc import Iterator
from importlib.metadata import Distribution, DistributionFinder, EntryPoint

log = logging.getLogger("opdock")

GROUP = "opdock"


def plugin_entry_points() -> Iterator[EntryPoint]:
    """Of a package that is installed twice, the first on the path counts."""
    seen = set()
    for points in filter(None, map(_own_entry_points, _distributions())):
        name = re.sub(r"[-_.]+", "-", package_of(points[0]).partition(" ")[0]).lower()
        if name not in seen:
            seen.add(name)
            yield from points


def package_of(point: EntryPoint) -> str:
    return _name_and_version(point.dist) or point.value or point.name


def _distributions() -> Iterator[Distribution]:
    for finder in [each for each in sys.meta_path if hasattr(each, "find_distributions")]:
        for folder in list(sys.path):
            try:
                yield from finder.find_distributions(DistributionFinder.Context(path=[folder]))
            except Exception as error:
                log.info("The packages in %r cannot be listed: %r", folder, error)


def _own_entry_points(distribution: Distribution) -> list[EntryPoint]:
    text = ""
    try:
        text = distribution.read_text("entry_points.txt") or ""
        return list(distribution.entry_points.select(group=GROUP)) if f"[{GROUP}]" in text else []
    except Exception as error:
        name = _name_and_version(distribution) or "a package"
        log.log(logging.WARNING if text else logging.INFO, "The entry points of %s cannot be read: %r", name, error)
        return []


def _name_and_version(distribution: Distribution | None) -> str | None:
    with contextlib.suppress(Exception):
        if distribution and "Name" in (metadata := distribution.metadata):
            return " ".join(metadata[key] for key in ("Name", "Version") if key in metadata)
    return None
