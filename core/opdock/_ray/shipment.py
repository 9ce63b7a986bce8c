"""All that a machine needs to open a session, though it shares no files with the driver."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from opdock import _plugins
from opdock._ir.types import Array
from opdock._load.model import Model, load_model
from opdock._load.source import ModelLike
from opdock._session.options import SessionOptions, open_source, session_options
from opdock._session.providers import Options, ProviderList, create_provider, provider_requests
from opdock._session.session import InferenceSession
from opdock.errors import InvalidArgument, ProviderUnavailable


class _Views(dict[str, Any]):
    """Read-only files. A session copies its options, but need not copy these."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self


@dataclass(frozen=True)
class Shipment:
    """The files are arrays, because the actors of a node read those from one copy in shared memory."""

    model: Array
    external_data: Mapping[str, Array]
    options: SessionOptions
    providers: ProviderList | None
    provider_options: Sequence[Options] | None
    fallback: bool

    def open(self) -> InferenceSession:
        options = copy.copy(self.options)
        options._files = _Views({name: data.data for name, data in self.external_data.items()})
        return InferenceSession(self.model.data, options, self.providers, self.provider_options, fallback=self.fallback)


def pack(
    model: ModelLike,
    sess_options: SessionOptions | None,
    providers: ProviderList | None,
    provider_options: Sequence[Options] | None,
    fallback: bool,
    threads: int,
) -> tuple[Shipment, Model]:
    """The shipment, and the model in it. This raises whatever it can foresee that opening it would."""
    options = _for_actors(sess_options, threads)
    if _usable_here(providers or options._providers, provider_options):
        InferenceSession(model, options, providers, provider_options, fallback=fallback)
    source = open_source(model, options)
    loaded = load_model(source, _plugins.installed().catalog, overrides=options._overrides)
    external_data = {name: contents.array() for name, contents in source.external._files.items()}
    options._files = {}
    return Shipment(source._model.array(), external_data, options, providers, provider_options, fallback), loaded


def _for_actors(given: SessionOptions | None, threads: int) -> SessionOptions:
    options = copy.copy(session_options(given))
    for name in ("enable_profiling", "optimized_model_filepath"):
        if getattr(options, name):
            raise InvalidArgument(f"{name} would write a file on each worker. Use it in a local session.")
    options.intra_op_num_threads = options.intra_op_num_threads or threads
    return options


def _usable_here(providers: ProviderList | None, provider_options: Sequence[Options] | None) -> bool:
    """A wrong name or option raises. A missing device does not, since the workers may have it."""
    usable = True
    for name, (options, asked_by_name) in provider_requests(providers, provider_options, ()).items():
        try:
            create_provider(name, options)
        except ProviderUnavailable:
            usable &= not asked_by_name
    return usable
