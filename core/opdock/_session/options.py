"""The settings of a session and of a run. docs/moving-from-onnxruntime.md lists those that have no effect."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any, Self, TypeVar

import numpy as np

from opdock._contract.executable import RunContext
from opdock._ir.types import Array
from opdock._load.files import private_array
from opdock._load.overrides import Overrides
from opdock._session.arguments import flag, instance, integer, items, rows, wrong_type
from opdock._session.hardware import OrtEpDevice
from opdock._session.ort_value import host_tensor
from opdock._session.pickling import reduced, with_state_of
from opdock.errors import InvalidArgument, NotImplemented, RuntimeException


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
    _files: dict[str, Array] = field(default_factory=dict, init=False, repr=False)
    _providers: list[tuple[str, dict[str, str]]] = field(default_factory=list, init=False, repr=False)
    _load_cancelled: bool = field(default=False, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._config[instance(key, str, "The key")] = _entry_value(value)

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry(self._config, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Fix the inputs' dimensions of this name, so that what follows from them is computed at load."""
        self._overrides.sizes_by_name[name] = _size(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        size = _size(denotation, size)
        self._overrides.sizes_by_denotation[denotation.lower()] = size

    def add_initializer(self, name: str, value: Any, /) -> None:
        """Use a copy of an OrtValue or an array in place of the model's initializer of this name."""
        self.add_external_initializers([name], [value])

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any], /) -> None:
        given = {
            instance(name, str, "An initializer's name"): private_array(host_tensor(value, f"The value for {name!r}"))
            for name, value in rows(names=names, values=values)
        }
        self._overrides.initializers.update(given)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int], /
    ) -> None:
        """Give the contents of external data files, by the names that the model knows them by. They are copied."""
        given = {
            instance(name, str, "A file's name"): private_array(_file_contents(name, buffer, length))
            for name, buffer, length in rows(names=names, buffers=buffers, lengths=lengths)
        }
        self._files.update(given)

    def add_provider(self, name: str, options: dict[str, str], /) -> None:
        """Add to the priority list that a session uses when it is given none."""
        if not isinstance(options, Mapping):
            raise wrong_type("A provider's options", "a dict", options)
        self._providers.append((instance(name, str, "A provider's name"), dict(options)))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def set_load_cancellation_flag(self, cancelled: bool, /) -> None:
        """Make a session that is loading with these options stop after its present stage."""
        self._load_cancelled = flag(cancelled, "The flag")

    def set_provider_selection_policy(self, policy: Any, /) -> None:
        """No effect: the priority list alone chooses providers."""

    def set_provider_selection_policy_delegate(self, delegate: Any, /) -> None:
        """No effect: the priority list alone chooses providers."""

    def set_ep_context_data_read_func(self, read_func: Any) -> None:
        """No effect: no provider reads onnxruntime's precompiled contexts."""

    def clear_ep_context_data_read_func(self) -> None:
        """No effect."""

    def add_provider_for_devices(self, devices: Any, options: Any, /) -> None:
        for device in items(devices, "devices"):
            self.add_provider(instance(device, OrtEpDevice, "Each of devices").ep_name, options)

    def register_custom_ops_library(self, path: str, /) -> None:
        raise NotImplemented(f"opdock cannot load onnxruntime's native library {path}. Offer its kernels in a plugin.")

    def __reduce__(self) -> tuple[Any, ...]:
        from opdock._session.records import options_record

        return reduced(self, SessionOptions, options_record(self))

    def __copy__(self) -> Self:
        return with_state_of(self, _fill(self, type(self).__new__(type(self))), None)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return with_state_of(self, _fill(self, type(self).__new__(type(self))), memo)

    def __getstate__(self) -> tuple[dict[str, Any] | None, dict[str, Any]]:
        """What a subclass has added, in its `__dict__` and in its slots."""
        state: Any = object.__getstate__(self)
        own = {each.name for each in fields(SessionOptions)}
        return state[0], {name: value for name, value in state[1].items() if name not in own}

    def __setstate__(self, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        attributes, slots = state
        if "_overrides" in slots:
            from opdock._session.unversioned_pickles import migrate_options

            slots = migrate_options(self, slots)
        for name, value in {**(attributes or {}), **slots}.items():
            setattr(self, name, value)


_DEFAULTS = {each.name: each.default for each in fields(SessionOptions) if each.init}
SETTINGS = _DEFAULTS.keys()
_Options = TypeVar("_Options", bound=SessionOptions)


def session_options(given: SessionOptions | None) -> SessionOptions:
    if given is None or (isinstance(given, Sized) and not len(given)):
        return SessionOptions()
    if not isinstance(given, SessionOptions):
        raise wrong_type("sess_options", "a SessionOptions", given)
    return given


def settled(given: SessionOptions) -> SessionOptions:
    """A session's own copy, in which every setting is valid."""
    options = _fill(given, SessionOptions())
    for name, default in _DEFAULTS.items():
        value = plain_setting(options, name)
        if not isinstance(default, IntEnum) or getattr(options, name) is None:
            setattr(options, name, value)
    if options.graph_optimization_level not in list(GraphOptimizationLevel):
        raise InvalidArgument(f"{options.graph_optimization_level} is not a GraphOptimizationLevel.")
    options.intra_op_num_threads = max(0, options.intra_op_num_threads)  # as onnxruntime reads a negative count
    return options


def plain_setting(options: SessionOptions, name: str) -> bool | int | str:
    """A setting as the built-in type of its default. None stands for that default."""
    default: Any = _DEFAULTS[name]
    value = default if getattr(options, name) is None else getattr(options, name)
    if isinstance(default, bool):
        return flag(value, name)
    if isinstance(default, int):
        return int(integer(value, name))
    return _text(os.fspath(value) if isinstance(value, os.PathLike) else value, name)


def _fill(given: SessionOptions, twin: _Options) -> _Options:
    """The arrays are read-only, so the two share them."""
    SessionOptions.__init__(twin, **{name: getattr(given, name) for name in SETTINGS})
    twin._config, twin._files, twin._providers = dict(given._config), dict(given._files), list(given._providers)
    twin._overrides = Overrides(**{name: dict(entries) for name, entries in vars(given._overrides).items()})
    twin._load_cancelled = given._load_cancelled
    return twin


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
        self._context.cancelled = flag(value, "terminate")

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._config[instance(key, str, "The key")] = _entry_value(value)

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
    if instance(key, str, "The key") not in config:
        raise RuntimeException(f"There is no configuration entry {key!r}.")
    return config[key]


def _entry_value(value: object) -> str:
    """Entries are text. A number or a path is written out, so that True and 1 do what "1" does."""
    if not isinstance(value, str | int | float | np.number | os.PathLike):
        raise wrong_type("The value of an entry", "a str", value)
    text = os.fsdecode(value) if isinstance(value, os.PathLike) else str(+value if isinstance(value, bool) else value)
    return _text(text, "The value of an entry")


def _text(value: object, name: str) -> str:
    if "\0" in (text := instance(value, str, name)):
        raise InvalidArgument(f"{name} cannot have a null character.")
    return text


def _size(dimension: str, size: int) -> int:
    instance(dimension, str, "A dimension's name")
    if not 0 <= (size := integer(size, f"The size of {dimension!r}")) < 2**63:
        raise InvalidArgument(f"The dimension {dimension!r} cannot have the size {size}.")
    return size


def _file_contents(name: str, buffer: Any, length: int) -> Array:
    try:
        data = np.frombuffer(buffer, np.uint8)
    except (TypeError, ValueError, BufferError):
        raise wrong_type(f"The buffer for {name!r}", "contiguous bytes", buffer) from None
    if not 0 <= integer(length, f"The length of {name!r}") <= data.size:
        raise InvalidArgument(f"The length of {name!r} is given as {length:,}, but its buffer has {data.size:,} bytes.")
    return data[:length]
