"""A model that is ready to run."""

import copy
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from opdock._contract.device import DeviceTensor
from opdock._load.source import ModelLike, Source
from opdock._plan.scheduler import Placement
from opdock._session.binding import IOBinding, copy_of
from opdock._session.logs import log, session_severity
from opdock._session.metadata import ModelMetadata, NodeArg, model_metadata, node_arg, node_args, type_string
from opdock._session.options import (
    NEVER_CANCELLED,
    RunOptions,
    SessionOptions,
    open_source,
    run_context,
    session_options,
)
from opdock._session.ort_value import OrtValue, element_dtype
from opdock._session.planner import Planner
from opdock._session.profiling import Profiler
from opdock._session.providers import Options, ProviderList, find_device, open_providers
from opdock._session.request import Feeds, Request
from opdock._session.results import owned
from opdock._session.saving import save_optimized
from opdock._session.stepping import SteppedRun
from opdock.errors import ModelLoadCanceled


class InferenceSession:
    """A loaded model. Many threads may run it at once, and it can be pickled and used after a fork.

    Args:
        model: a path, the bytes of a model, or a `ModelProto`. `path_or_bytes` is onnxruntime's name for it.
        providers: a priority list of names, or of names with their options.
        fallback: if False, only the listed providers may run nodes, and each of them must be usable.
        kwargs: onnxruntime's other keywords, which have no effect.
    """

    def __init__(
        self,
        model: ModelLike | None = None,
        sess_options: SessionOptions | None = None,
        providers: ProviderList | None = None,
        provider_options: Sequence[Options] | None = None,
        *,
        fallback: bool = True,
        path_or_bytes: ModelLike | None = None,
        **kwargs: Any,
    ) -> None:
        options = session_options(sess_options)
        model = path_or_bytes if model is None else model
        # Libraries built on onnxruntime read these three.
        self._model_path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
        self._model_bytes = model if isinstance(model, bytes) else None
        self._sess_options = options
        self._profiler = Profiler(options.profile_file_prefix) if options.enable_profiling else None
        self._profiling_start_time_ns = self._profiler.start_time_ns if self._profiler else 0
        source = open_source(model, options)
        self._open(source, copy.deepcopy(options), providers or options._providers, provider_options, fallback)
        if options.optimized_model_filepath:
            save_optimized(self._planner)
        if self._profiler:
            self._profiler.record_loading()

    def run(
        self,
        output_names: Sequence[str] | None,
        feeds: Feeds | None = None,
        run_options: RunOptions | None = None,
        *,
        input_feed: Feeds | None = None,
    ) -> list[Any]:
        """Compute the named values, or with None the model's outputs. `input_feed` is onnxruntime's name for `feeds`.

        Any value of the main graph can be named, and only what those need is computed.
        """
        given: Any = input_feed if feeds is None else feeds
        try:
            request = self._planner.recent[() if output_names is None else (*output_names,)]
            inputs = request.exact_inputs(given)
        except (KeyError, TypeError, AttributeError):
            inputs = None
        if inputs is None or type(output_names) is str:
            request = self._planner.request(output_names, given)
            inputs = request.inputs(given)
        return owned(self._execute(request, inputs, run_options), inputs)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, which then calls `callback(outputs, user_data, error)`. Without an error it is ""."""
        feeds = dict(input_feed)

        def work() -> None:
            try:
                outputs, problem = self.run(output_names, feeds, run_options), ""
            except Exception as error:
                outputs, problem = [], str(error)
            try:
                callback(outputs, user_data, problem)
            except Exception:
                log.exception("The callback of run_async failed.")

        _background(os.getpid()).submit(work)

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Feeds, run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        """Like `run`, but each output stays on the device that computed it."""
        request = self._planner.request(output_names, input_dict_ort_values)
        inputs = request.inputs(input_dict_ort_values)
        return self._ort_values(request.output_names, self._execute(request, inputs, run_options), inputs)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        request = iobinding._request(self)
        inputs = request.inputs(iobinding._feeds)
        iobinding._deliver(request.output_names, self._execute(request, inputs, run_options), inputs)

    def steps(
        self, feeds: Feeds | IOBinding, output_names: Sequence[str] | None = None, run_options: RunOptions | None = None
    ) -> SteppedRun:
        """A run to advance a slice at a time. Host arrays are copied, so the caller may reuse them meanwhile."""
        binding = feeds if isinstance(feeds, IOBinding) else None
        given = feeds._feeds if isinstance(feeds, IOBinding) else feeds
        request = binding._request(self) if binding else self._planner.request(output_names, given)
        inputs = [value.copy() if isinstance(value, np.ndarray) else value for value in request.inputs(given)]

        def finish(results: Sequence[Any]) -> list[OrtValue]:
            if binding is None:
                return self._ort_values(request.output_names, request.pick(results), inputs)
            binding._deliver(request.output_names, request.pick(results), inputs)
            return binding.get_outputs()

        self._planner.source.external.check()
        context = run_context(run_options)
        return SteppedRun(request.plan.executable.launches(inputs, context), context, finish)

    def placement(self) -> list[Placement]:
        """Where each node runs, and why not on a provider before that one."""
        return list(self._planner.main.placements)

    def get_inputs(self) -> list[NodeArg]:
        return node_args(self._planner.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(map(node_arg, self._planner.output_names, self._planner.output_types))

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The weights that a feed may replace. Before IR 4 a model had to list all as inputs, so none counts."""
        return node_args(self._planner.overridable) if self._planner.header.ir_version >= 4 else []

    def get_modelmeta(self) -> ModelMetadata:
        return model_metadata(self._planner.header)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The usable providers of the session's list, whether or not they got a node."""
        return list(self._provider_options)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return copy.deepcopy(self._provider_options)

    def set_providers(
        self, providers: ProviderList | None = None, provider_options: Sequence[Options] | None = None
    ) -> None:
        """Load the model again for another priority list. If that fails, the session stays as it was."""
        planner = self._planner
        self._open(planner.source, planner.options, providers, provider_options, planner.providers.fallback)

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """A tensor with any contents, on a device of this session's providers."""
        device = find_device(device_type, device_id, self._planner.providers.listed)
        return OrtValue(device.allocate(tuple(shape), element_dtype(element_type)))

    def end_profiling(self) -> str:
        """Write the trace that `enable_profiling` began, and return its path. Without one it is ""."""
        profiler, self._profiler = self._profiler, None
        return profiler.write() if profiler else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def disable_fallback(self) -> None:
        """No effect: a run that fails is never tried again on other providers."""

    def enable_fallback(self) -> None:
        """No effect."""

    def __getstate__(self) -> dict[str, Any]:
        planner = self._planner
        recipe = planner.source, planner.options, *self._asked_providers, planner.providers.fallback
        return {**vars(self), "_planner": recipe, "_profiler": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open(*state["_planner"])

    def _open(
        self,
        source: Source,
        options: SessionOptions,
        providers: ProviderList | None,
        provider_options: Sequence[Options] | None,
        fallback: bool,
    ) -> None:
        def checkpoint() -> None:
            if self._sess_options._load_cancelled:
                raise ModelLoadCanceled("Loading was cancelled through the session's options.")

        with session_severity(options.log_severity_level):
            opened, given = open_providers(providers, provider_options, options.intra_op_num_threads, fallback)
        self._planner = Planner(source, options, opened, checkpoint)
        self._provider_options = given
        self._asked_providers = copy.deepcopy((providers and list(providers), provider_options))

    def _execute(self, request: Request, inputs: Sequence[Any], run_options: RunOptions | None) -> Sequence[Any]:
        context = NEVER_CANCELLED if run_options is None else run_context(run_options)
        planner = self._planner
        if planner.source.external.mapped:
            planner.source.external.check()
        if self._profiler is None:
            results = request.plan.executable.run(inputs, context)
        else:
            launches = request.plan.executable.launches(inputs, context)
            results, _ = self._profiler.run(launches, context, planner.providers.everyone)
        return results if request.picks is None else request.pick(results)

    def _ort_values(self, names: Sequence[str], results: Sequence[Any], inputs: Sequence[Any]) -> list[OrtValue]:
        """The results as the caller's own, each left on its device."""
        types = dict(zip(self._planner.output_names, self._planner.output_types))
        on_host = iter(owned([result for result in results if not isinstance(result, DeviceTensor)], inputs))
        # A device's tensor may be a view of an input or a weight, and only its provider could tell.
        contents = [copy_of(result) if isinstance(result, DeviceTensor) else next(on_host) for result in results]
        kinds = map(types.get, names)
        return [OrtValue(item, type_string(kind) if kind else "") for item, kind in zip(contents, kinds)]


@cache
def _background(process: int) -> ThreadPoolExecutor:
    """A pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="opdock-run")
