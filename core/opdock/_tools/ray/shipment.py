"""All that a machine needs to open a session, though it shares no files with the driver."""

from collections.abc import Sequence

from opdock import _plugins
from opdock._load.model import load_model
from opdock._load.source import ModelLike
from opdock._session.description import ModelDescription
from opdock._session.options import SessionOptions, session_options, settled
from opdock._session.providers import Options, ProviderList, create_provider, provider_requests
from opdock._session.recipe import Recipe, take_recipe
from opdock._session.records import Record, read_recipe, session_record
from opdock._session.session import InferenceSession
from opdock.errors import InvalidArgument, ProviderUnavailable


def pack(
    model: ModelLike,
    sess_options: SessionOptions | None,
    providers: ProviderList | None,
    provider_options: Sequence[Options] | None,
    fallback: bool,
    threads: int,
) -> tuple[Record, ModelDescription]:
    """The shipment, and the model in it. This raises whatever it can foresee that opening it would."""
    recipe = take_recipe(model, _for_actors(sess_options, threads), providers, provider_options, fallback)
    if _usable_here(recipe):
        _session(recipe)
    loaded = load_model(recipe.source, _plugins.installed().catalog, overrides=recipe.options._overrides)
    return session_record(recipe, as_arrays=True), ModelDescription.of(loaded)


def unpack(shipment: Record) -> InferenceSession:
    """The actors of a node all read the model from one copy, in Ray's shared memory."""
    return _session(read_recipe(shipment, lasting=True))


def _session(recipe: Recipe) -> InferenceSession:
    session = InferenceSession.__new__(InferenceSession)
    session._start(recipe)
    return session


def _for_actors(given: SessionOptions | None, threads: int) -> SessionOptions:
    options = settled(session_options(given))
    for name in ("enable_profiling", "optimized_model_filepath"):
        if getattr(options, name):
            raise InvalidArgument(f"{name} would write a file on each worker. Use it in a local session.")
    options.intra_op_num_threads = options.intra_op_num_threads or threads
    return options


def _usable_here(recipe: Recipe) -> bool:
    """A wrong name or option raises. A missing device does not, since the workers may have it."""
    usable = True
    for name, (options, asked_by_name) in provider_requests(recipe.providers, recipe.provider_options, ()).items():
        try:
            create_provider(name, options)
        except ProviderUnavailable:
            usable &= not asked_by_name
    return usable
