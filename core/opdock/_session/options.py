"""The settings of a session and of a run. docs/moving-from-onnxruntime.md lists those that have no effect."""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from opdock._contract.executable import RunContext
from opdock._load.model import Overrides
from opdock._load.source import ModelLike, Source
from opdock.errors import InvalidArgument, NotImplemented, RuntimeException

_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False, kw_only=True)
class SessionOptions:
    """A session's settings. It takes a copy, so later changes do not reach it."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str | os.PathLike[str] = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    log_severity_level: int = -1

    # These have no effect.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _overrides: Overrides = field(default_factory=Overrides, init=False, repr=False)
    _files: dict[str, bytes] = field(default_factory=dict, init=False, repr=False)
    _providers: list[tuple[str, dict[str, str]]] = field(default_factory=list, init=False, repr=False)
    _load_cancelled: bool = field(default=False, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._config[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry(self._config, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Fix the inputs' dimensions of this name, so that what follows from them is computed at load."""
        self._overrides.sizes_by_name[name] = _size(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        self._overrides.sizes_by_denotation[denotation.lower()] = _size(denotation, size)

    def add_initializer(self, name: str, value: Any, /) -> None:
        """Use an OrtValue or an array in place of the model's initializer of this name."""
        self._overrides.initializers[name] = np.asarray(value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any], /) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int], /
    ) -> None:
        """Give the contents of external data files, by the names that the model knows them by."""
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[name] = bytes(memoryview(buffer).cast("B")[:length])

    def add_provider(self, name: str, options: dict[str, str], /) -> None:
        """Add to the priority list that a session uses when it is given none."""
        self._providers.append((name, dict(options)))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def set_load_cancellation_flag(self, cancelled: bool, /) -> None:
        """Make a session that is loading with these options stop after its present stage."""
        self._load_cancelled = cancelled

    def set_provider_selection_policy(self, policy: Any, /) -> None:
        """No effect: the priority list alone chooses providers."""

    def set_provider_selection_policy_delegate(self, delegate: Any, /) -> None:
        """No effect: the priority list alone chooses providers."""

    def set_ep_context_data_read_func(self, read_func: Any) -> None:
        """No effect: no provider reads onnxruntime's precompiled contexts."""

    def clear_ep_context_data_read_func(self) -> None:
        """No effect."""

    def add_provider_for_devices(self, devices: Any, options: Any, /) -> None:
        raise NotImplemented("opdock chooses providers by name. Use add_provider, or the session's providers.")

    def register_custom_ops_library(self, path: str, /) -> None:
        raise NotImplemented(f"opdock cannot load onnxruntime's native library {path}. Offer its kernels in a plugin.")


def session_options(given: SessionOptions | None) -> SessionOptions:
    if not isinstance(given, SessionOptions | None):
        raise InvalidArgument(f"sess_options must be a SessionOptions, not {type(given).__name__}.")
    return SessionOptions() if given is None else given


def open_source(model: ModelLike | None, options: SessionOptions) -> Source:
    """The model, with its external data where the options say that it is."""
    return Source(model, options._config.get(_FOLDER_ENTRY), options._files)


class RunOptions:
    """A run's settings. Only `terminate` has an effect."""

    __slots__ = (
        "_config",
        "_context",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    def __init__(self) -> None:
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._config: dict[str, str] = {}
        self._context = RunContext()

    @property
    def terminate(self) -> bool:
        """Set it from any thread to stop the runs that use these options. They raise `Fail` until it is cleared."""
        return self._context.cancelled

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._context.cancelled = value

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._config[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self._config, key)

    def add_active_adapter(self, adapter: Any, /) -> None:
        raise NotImplemented("opdock does not read LoRA adapter files. Feed the adapter's weights by their names.")


NEVER_CANCELLED = RunContext()


def run_context(options: RunOptions | None) -> RunContext:
    """The context for a run that is about to start."""
    if options is None:
        return NEVER_CANCELLED
    if not isinstance(options, RunOptions):
        raise InvalidArgument(f"run_options must be a RunOptions, not {type(options).__name__}.")
    options._context.check()
    return options._context


def _entry(config: dict[str, str], key: str) -> str:
    if key not in config:
        raise RuntimeException(f"There is no configuration entry {key!r}.")
    return config[key]


def _size(dimension: str, size: int) -> int:
    if not 0 <= operator.index(size) < 2**63:
        raise InvalidArgument(f"The dimension {dimension!r} cannot have the size {size}.")
    return operator.index(size)
