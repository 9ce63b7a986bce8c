"""Finding a session's model and plans in the cache."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opdock import _plugins
from opdock._cache.entries import PLAN, Entry
from opdock._cache.folder import size_limit
from opdock._load.files import Origin, digest_of, open_file
from opdock._load.saved_sources import find_source
from opdock._load.source import ModelLike, Source, folders_of, in_memory
from opdock._plan.plan import Providers
from opdock._session.logs import log
from opdock._session.options import SessionOptions
from opdock._session.thrift import is_worth_finding
from opdock.errors import InvalidArgument, StaleModel

CACHE_ENTRY = "opdock.cache"
_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"
_IRRELEVANT_VARIABLES = "OPDOCK_CACHE_", "OPDOCK_COPY_DIR", "OPDOCK_PROVIDERS"


class Shelf:
    """A model's place in the cache. A new model has no `entry` until it is first saved."""

    def __init__(self, source: Source, path: Path | None, entry: Entry | None = None) -> None:
        self.source, self.path, self.entry = source, path, entry

    def read(self, name: str) -> Any:
        """None if there is no such plan."""
        try:
            return self.entry and self.entry.read(name)
        except OSError as error:
            log.debug("There is no saved plan: %s", error)
            return None


def model_path(model: ModelLike) -> Path | None:
    return Path(os.fsdecode(model)).absolute() if isinstance(model, str | os.PathLike) else None


def open_model(model: ModelLike, options: SessionOptions, files: Mapping[str, Any]) -> tuple[Source, Shelf | None]:
    """There is no shelf if the model must stay off the disk."""
    path, folder = model_path(model), options._config.get(_FOLDER_ENTRY)
    if files or not _may_be_saved(path, options) or (path and not is_worth_finding(path)):
        return Source(model, folder, files), None
    model = path or in_memory(model)
    try:
        if path is None:
            found = find_source(Origin(model), folders_of(None, folder))
        else:
            with open_file(path, "The model") as file:
                found = find_source(file, folders_of(path, folder))
    except StaleModel:
        raise
    except Exception as error:  # if the model is at fault, reading it says how
        log.debug("There is no saved copy of the model: %s", error)
        found = None
    source, entry = found or (Source(model, folder), None)
    if entry and path:
        entry.note_origin(path)
    return source, Shelf(source, path, entry)


def plan_key(options: SessionOptions, providers: Providers, given: Mapping[str, Any], threads: int) -> str | None:
    """All but the model that a session's plans depend on, or None if some of it cannot be written down."""
    plugins, overrides = _plugins.installed(), options._overrides
    variables = {name: text for name, text in os.environ.items() if name.startswith("OPDOCK_")}
    facts = [
        plugins.fingerprint,
        plugins.defined_domains,
        [(each.name, each.identity, each.device.name, given.get(each.name)) for each in providers.in_order],
        (providers.fallback, threads, options.graph_optimization_level),
        (overrides.sizes_by_name, overrides.sizes_by_denotation, overrides.shapes_by_input),
        {key: text for key, text in options._config.items() if key not in (CACHE_ENTRY, _FOLDER_ENTRY)},
        {name: text for name, text in variables.items() if not name.startswith(_IRRELEVANT_VARIABLES)},
    ]
    try:
        return plugins.fingerprint and json.dumps(facts, sort_keys=True)
    except (TypeError, ValueError):
        return None


def plan_name(key: str, request: Any) -> str:
    return digest_of([json.dumps([key, request]).encode()])[:40] + PLAN


def _may_be_saved(path: Path | None, options: SessionOptions) -> bool:
    """What came from memory may have been decrypted there."""
    wish = options._config.get(CACHE_ENTRY)
    if wish not in (None, "0", "1"):
        raise InvalidArgument(f'The entry {CACHE_ENTRY} is {wish!r}. It must be "0" or "1".')
    is_wanted = wish == "1" or (wish is None and path is not None and os.environ.get("OPDOCK_COPY_DIR") != "none")
    return bool(size_limit()) and is_wanted and not options._overrides.initializers
