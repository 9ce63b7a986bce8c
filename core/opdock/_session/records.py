"""Sessions and their options as plain, versioned records, which is how they are pickled.

A record holds only dicts, lists, tuples, strings, bytes, numbers and None. Every later release must read it. So a key
may be added if its reader has a default. Any other change needs a new `FORMAT_VERSION`, and keeps a reader for the old.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

import numpy as np

from opdock._ir.types import Array, dtype_from_onnx, dtype_to_onnx
from opdock._load.external import Place
from opdock._load.files import private_array
from opdock._load.private_copy import drop_pages
from opdock._load.source import Source
from opdock._session.options import SETTINGS, SessionOptions, plain_setting
from opdock._session.recipe import Recipe
from opdock.errors import InvalidArgument

FORMAT_VERSION = 1

Record = dict[str, Any]


def check_version(record: Mapping[str, Any]) -> None:
    if record["format_version"] > FORMAT_VERSION:
        raise InvalidArgument(
            f"This pickle has the format {record['format_version']}, from a newer opdock. "
            f"This one reads up to format {FORMAT_VERSION}, so upgrade it."
        )


def options_record(options: SessionOptions) -> Record:
    overrides = options._overrides
    return {
        "format_version": FORMAT_VERSION,
        "kind": "options",
        "settings": {name: plain_setting(options, name) for name in SETTINGS},
        "config": dict(options._config),
        "initializers": {name: _tensor_record(array) for name, array in overrides.initializers.items()},
        "sizes_by_name": dict(overrides.sizes_by_name),
        "sizes_by_denotation": dict(overrides.sizes_by_denotation),
        "files": {name: data.tobytes() for name, data in options._files.items()},
        "providers": list(options._providers),
        "load_cancelled": options._load_cancelled,
    }


def read_options(record: Mapping[str, Any], options: SessionOptions) -> SessionOptions:
    """Fill in `options`, whose constructor need not have run. A setting that the record lacks gets its default."""
    SessionOptions.__init__(options)
    for name in SETTINGS & record["settings"].keys():
        default, value = getattr(options, name), record["settings"][name]
        members = {int(member): member for member in type(default)} if isinstance(default, IntEnum) else {}
        setattr(options, name, members.get(value, value))
    options._config.update(record["config"])
    options._overrides.initializers.update({name: _tensor(each) for name, each in record["initializers"].items()})
    options._overrides.sizes_by_name.update(record["sizes_by_name"])
    options._overrides.sizes_by_denotation.update(record["sizes_by_denotation"])
    options._files.update(
        {name: private_array(np.frombuffer(data, np.uint8)) for name, data in record["files"].items()}
    )
    options._providers.extend(record["providers"])
    options._load_cancelled = record["load_cancelled"]
    return options


def session_record(recipe: Recipe, *, as_arrays: bool = False) -> Record:
    """With `as_arrays` the model and its data are arrays of bytes, which Ray can put in shared memory."""
    source, model, external_data = recipe.source, recipe.source.serialized(), []
    for (location, offset, _), contents in source.external.taken.items():
        data = contents.array() if as_arrays else contents.array().tobytes()
        external_data.append({"location": location, "offset": offset, "data": data})
    drop_pages(source.external.mappings)
    return {
        "format_version": FORMAT_VERSION,
        "kind": "session",
        "model": np.frombuffer(model, np.uint8) if as_arrays else model,
        "external_data": external_data,
        "options": options_record(recipe.options),
        "providers": recipe.providers,
        "provider_options": recipe.provider_options,
        "fallback": recipe.fallback,
    }


def read_recipe(record: Mapping[str, Any], *, lasting: bool = False) -> Recipe:
    """With `lasting`, the model and its data are read where they are."""
    check_version(record)
    parts = {
        Place(each["location"], each["offset"], len(each["data"])): each["data"] for each in record["external_data"]
    }
    source = Source.of_parts(record["model"], parts, lasting=lasting)
    options = read_options(record["options"], SessionOptions())
    return Recipe(source, options, record["providers"], record["provider_options"], record["fallback"])


def _tensor_record(array: Array) -> Record:
    """Each element takes a whole number of bytes, with the lowest first."""
    stored = array if np.little_endian else array.byteswap()
    data = array.ravel().tolist() if array.dtype.hasobject else stored.tobytes()
    return {"element_type": dtype_to_onnx(array.dtype), "shape": list(array.shape), "data": data}


def _tensor(record: Mapping[str, Any]) -> Array:
    dtype = dtype_from_onnx(record["element_type"])
    stored = np.array(record["data"], object) if dtype.hasobject else np.frombuffer(record["data"], dtype)
    return private_array((stored if np.little_endian else stored.byteswap()).reshape(record["shape"]))
