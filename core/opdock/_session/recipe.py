"""All that a session is made from."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opdock._interrupts import uninterrupted
from opdock._load.source import ModelLike, Source
from opdock._session.arguments import flag, items
from opdock._session.keeper import flush_saves
from opdock._session.logs import log
from opdock._session.options import SessionOptions, settled
from opdock._session.providers import Options, ProviderList
from opdock._session.request import check_names
from opdock._session.shelf import Shelf, model_path, open_model
from opdock.errors import InvalidArgument

_NO_FALLBACK_ENTRY = "session.disable_cpu_ep_fallback"


@dataclass(frozen=True)
class Recipe:
    """Nothing in it is the caller's, and none of it changes, so sessions may share it."""

    source: Source
    options: SessionOptions
    providers: ProviderList | None
    provider_options: Sequence[Options] | None
    fallback: bool
    shelf: Shelf | None = None


def take_recipe(
    model: ModelLike,
    sess_options: SessionOptions,
    providers: ProviderList | None,
    provider_options: Sequence[Options] | None,
    fallback: bool,
) -> Recipe:
    options = settled(sess_options)
    files, options._files = options._files, {}  # the source keeps the parts that are read
    providers, provider_options = take_providers(providers, provider_options)
    if path := model_path(model):
        flush_saves(path)
    source, shelf = open_model(model, options, files)
    _check_option_names(source, options, list(files))
    fallback = allows_fallback(fallback, options)
    return Recipe(source, options, providers or options._providers, provider_options, fallback, shelf)


def allows_fallback(fallback: bool, options: SessionOptions) -> bool:
    return flag(fallback, "fallback") and options._config.get(_NO_FALLBACK_ENTRY) != "1"


def take_providers(providers: Any, provider_options: Any) -> tuple[ProviderList | None, Sequence[Options] | None]:
    listed = None if providers is None else list(items(providers, "providers"))
    options = None if provider_options is None else list(items(provider_options, "provider_options"))
    try:
        return copy.deepcopy((listed, options))
    except TypeError as error:
        raise InvalidArgument(f"The providers' options must be plain data: {error}.") from None


def _check_option_names(source: Source, options: SessionOptions, files: Sequence[str]) -> None:
    """A weight that is given under a wrong name would leave the model's own in use."""
    overrides = options._overrides
    if files or overrides.initializers:
        with uninterrupted():
            from opdock._load.tensors import external_locations, stored_tensors

        outline = source.outline()
        initializers = stored_tensors(outline.graph)
        check_names(overrides.initializers, initializers, "initializer", initializers)
        locations = external_locations(outline) if files else set()
        check_names(map(os.path.normpath, files), locations, "external data file", sorted(locations))
    # Programs give one set of sizes to all the models of a pipeline, and a size that is not fixed changes no result.
    names, denotations = source.dimensions() if overrides.sizes_by_name or overrides.sizes_by_denotation else ((), ())
    for name in sorted(overrides.sizes_by_name.keys() - names):
        log.warning("The options fix the dimension %r, but no input has one of that name.", name)
    for name in sorted(overrides.sizes_by_denotation.keys() - denotations):
        log.warning("The options fix the dimension %r, but no input has one of that denotation.", name)
