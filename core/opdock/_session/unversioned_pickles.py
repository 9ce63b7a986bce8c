"""Reading the pickles of opdock 0.1.0, which hold private attributes and no version.

They name these classes, which must therefore stay importable from where they were: `InferenceSession`, `SessionOptions`
and its three enums, `Overrides`, `Source`, `ExternalData`, and `Contents`, which is called with bytes. Pickle fills
instances of `Overrides`, `Source` and `ExternalData` with the old attributes, which only this file reads.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opdock._load.files import private_array
from opdock._load.source import Source
from opdock._session.options import SETTINGS, SessionOptions, settled
from opdock._session.recipe import Recipe

_SESSION_ATTRIBUTES = (
    "_planner",
    "_asked_providers",
    "_provider_options",
    "_profiler",
    "_profiling_start_time_ns",
    "_model_path",
    "_model_bytes",
)


def migrate_options(options: SessionOptions, slots: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in `options`, and return the slots that are a subclass's."""
    rest = dict(slots)
    SessionOptions.__init__(options, **{name: rest.pop(name) for name in SETTINGS & slots.keys()})
    overrides = vars(rest.pop("_overrides"))
    options._overrides.initializers.update({name: private_array(a) for name, a in overrides["initializers"].items()})
    options._overrides.sizes_by_name.update(overrides["sizes_by_name"])
    options._overrides.sizes_by_denotation.update(overrides["sizes_by_denotation"])
    for name, data in rest.pop("_files").items():
        options._files[name] = private_array(np.frombuffer(data, np.uint8))
    options._config.update(rest.pop("_config"))
    options._providers.extend(rest.pop("_providers"))
    options._load_cancelled = rest.pop("_load_cancelled")
    return rest


def migrate_session(session: Any, state: Mapping[str, Any]) -> dict[str, Any]:
    """Open `session`, and return the attributes that it takes as they are."""
    old_source, old_options, providers, provider_options, fallback = state["_planner"]
    old = vars(old_source)
    files = {name: private_array(contents.array()) for name, contents in vars(old["external"])["_files"].items()}
    options = settled(old_options)
    options._files = {}
    recipe = Recipe(Source(old["_model"].array().data, None, files), options, providers, provider_options, fallback)
    session._start(recipe, state["_model_path"], state["_model_bytes"] is not None)
    return {name: value for name, value in state.items() if name not in _SESSION_ATTRIBUTES}
