"""The names that set up onnxruntime's native library. They have little or nothing to do here."""

from typing import Any

import opdock
from opdock._session.environment import API_VERSION
from opdock._session.logs import log
from opdock.errors import NotImplemented

Session = opdock.InferenceSession
SessionIOBinding = opdock.IOBinding
get_default_session_options = opdock.SessionOptions


def get_version_string() -> str:
    return API_VERSION


def has_collective_ops() -> bool:
    return False


def print_debug_info() -> None:
    print(opdock.get_build_info())
    print("Providers:", ", ".join(opdock.get_available_providers()))


def set_seed(seed: int, /) -> None:
    log.warning("set_seed has no effect in opdock. Give a random operator the attribute `seed`.")


def _no_effect(*args: Any, **kwargs: Any) -> None:
    """No effect: providers manage their own memory and threads, and messages go to the logger "opdock"."""


create_and_register_allocator = create_and_register_allocator_v2 = _no_effect
set_default_logger_callback = set_global_thread_pool_sizes = unregister_execution_provider_library = _no_effect


class OrtArenaCfg:
    """No effect."""

    __init__ = _no_effect


def register_execution_provider_library(name: str, path: str, /) -> None:
    raise NotImplemented(f"opdock cannot load onnxruntime's native library {path}. Install a provider's plugin.")


def _unavailable(name: str, advice: str, *constructors: str) -> type:
    """A class that programs can name, as in an annotation, and cannot make."""

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise NotImplemented(f"opdock has no {name}. {advice}")

    return type(name, (), dict.fromkeys(("__init__", *constructors), refuse))


_FEED_WEIGHTS = "Feed the adapter's weights by their names."
AdapterFormat = _unavailable("AdapterFormat", _FEED_WEIGHTS, "read_adapter")
LoraAdapter = _unavailable("LoraAdapter", _FEED_WEIGHTS)
ModelCompiler = _unavailable("ModelCompiler", "A session saves what it has compiled in opdock's cache.")
SparseTensor = _unavailable("SparseTensor", "Feed a dense array.", "sparse_coo_from_numpy", "sparse_csr_from_numpy")
